"""The manual's pages. A block that is marked `sh` or `python` is an example, and a test runs it."""

import ast
import asyncio
import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path
from unittest import mock

from tests.harness.processes import ROOT, TIERLOG, Process

PAGES = sorted(
    str(path.relative_to(ROOT)) for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md")]
)
_READY = r"is ready: Kafka at (\S+), HTTP at (\S+),.* cold tier in (.+)\n"
_SHELL_START = f"""set -euo pipefail
tierlog() {{ {shlex.join(TIERLOG)} "$@"; }}
curl() {{ command curl --silent --show-error --fail-with-body --noproxy '*' "$@"; }}
"""


def blocks(page):
    """Each one's language, which may be empty, and its text."""
    return re.findall(r"^ *```(\w*)\n(.*?)^ *```", (ROOT / page).read_text(), re.M | re.S)


def examples(page):
    return [block for block in blocks(page) if block[0] in ("sh", "python")]


class Reader:
    """Follows a page against a server. It fails at the end if an example was left out."""

    def __init__(self, page, server=None):
        self.names = {}
        """What the Python examples share."""
        self._left = examples(page)
        self._addresses = {}
        if server:
            self._point_at(server.http_url, server.kafka_address, server.store_url)

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        assert error or not self._left, "these examples were not run"

    def run(self, start, *changes):
        """The first example that starts so, with each (old, new) changed. A shell's output."""
        language, text = self.skip(start)
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        for pattern, address in self._addresses.items():
            text = re.sub(pattern, address, text)
        if language == "python":
            code = compile(text, start, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            if work := eval(code, self.names):
                asyncio.run(work)
            return None
        done = subprocess.run(
            ["bash", "-c", _SHELL_START + text], capture_output=True, text=True, env=os.environ
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    @contextlib.contextmanager
    def serve(self, start):
        """Runs an example that starts servers, on free ports. Yields its process."""
        words = shlex.split(self.skip(start)[1])[1:]
        command = [*TIERLOG, *words, "--kafka-port=0", "--http-port=0"]
        command += ["--pulsar-port=0"] if "--pulsar-port" in words else []
        with Process(command, Path("server.log").absolute()) as server:
            server.wait_until(lambda: re.search(_READY, server.log))
            kafka_addresses, http_urls, store = re.search(_READY, server.log).groups()
            self._point_at(http_urls, kafka_addresses, store)
            for url in re.findall(r"Pulsar at (\S+),", server.log):
                self._addresses[r"pulsar://127\.0\.0\.1:6650"] = url
            with mock.patch.dict(os.environ, TIERLOG_URL=http_urls):
                yield server
            assert server.stop() == 0

    def _point_at(self, http_urls, kafka_addresses, store):
        self._addresses = {
            r"(http://)?(localhost|127\.0\.0\.1|broker):8080(,\S+:8081)?": http_urls,
            r"127\.0\.0\.1:9092": kafka_addresses,
            r"s3://bucket/prefix|data/(standalone/)?cold": store,
        }

    def skip(self, start):
        block = next(block for block in self._left if block[1].startswith(start))
        self._left.remove(block)
        return block
