"""Steers each client in a process of its own, so that one test serves them all.

An agent reads one JSON request a line: a `verb`, the handle that it is `of`, and its options. It
answers with a `result` or an `error`. Whatever a request does not set is at the client's default.
"""

import functools
import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.clients.jvm import QUICK_START
from tests.harness.jars import classpath
from tests.harness.processes import ROOT, TOOLS, program

CLIENTS = ["java-4", "java-5", "python", "go"]
JARS = {"java-4": "pulsar", "java-5": "pulsar5"}
ARRIVAL_MS = 20_000
SILENCE_MS = 500
_ANSWER_SECONDS_MAX = 90


class Refused(Exception):
    """The client reported an error."""


@functools.cache
def _compiled(jar_set, main):
    folder = tempfile.TemporaryDirectory(prefix="tierlog-java-")
    options = [*(f"-J{flag}" for flag in QUICK_START), "-proc:none", "-nowarn", "-d", folder.name]
    source = Path(__file__).parent / "java" / f"{main}.java"
    subprocess.run([program("javac"), *options, "-cp", classpath(jar_set), source], check=True)
    return folder


def java(jar_set, main, *args):
    path = os.pathsep.join([_compiled(jar_set, main).name, classpath(jar_set)])
    return [program("java"), *QUICK_START, "-cp", path, main, *args]


def _command(client):
    if client in JARS:
        return java(JARS[client], "Agent")
    if client == "go":
        if not (built := TOOLS / "clients" / "pulsar-go").exists():
            raise RuntimeError("the Go client is missing: run `make clients`")
        return [built]
    return [sys.executable, "-m", "tests.pulsar_clients.python_agent"]


class Agent:
    def __init__(self, client, folder):
        self.name = client
        with (folder / f"{client}.log").open("ab") as log:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
            self._child = subprocess.Popen(_command(client), cwd=ROOT, encoding="utf-8", **pipes)

    @property
    def running(self):
        return self._child.poll() is None

    def kill(self):
        self._child.kill()
        self._child.communicate()

    def connect(self, url, **options):
        return Client(self, self.call("connect", url=url, **options))

    def call(self, verb, **options):
        print(json.dumps({"verb": verb, **options}), file=self._child.stdin, flush=True)
        if not select.select([self._child.stdout], [], [], _ANSWER_SECONDS_MAX)[0]:
            self.kill()
            raise TimeoutError(f"{self.name} hangs in `{verb}`")
        reply = json.loads(self._child.stdout.readline())
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]


class Remote:
    """Something that an agent holds. Any other method is sent as a verb."""

    def __init__(self, agent, handle):
        self.agent, self._handle = agent, handle

    def __getattr__(self, verb):
        return functools.partial(self.call, verb)

    def call(self, verb, message=None, **options):
        about = {"message": message.handle} if message else {}
        return self.agent.call(verb, of=self._handle, **about, **options)


class Client(Remote):
    def producer(self, topic, **options):
        """`batch` is the number of messages in each batch, or 0 for none."""
        return Producer(self.agent, self.call("producer", topic=topic, **options))

    def subscribe(self, topic, type="Exclusive", name="readers", earliest=True, **options):
        options |= {"topic": topic} if topic else {}
        handle = self.call("subscribe", type=type, name=name, earliest=earliest, **options)
        return Receiver(self.agent, handle)

    def reader(self, topic, start="earliest", **options):
        return Receiver(self.agent, self.call("reader", topic=topic, start=start, **options))

    def table(self, topic):
        return Remote(self.agent, self.call("table", topic=topic))


class Producer(Remote):
    def send(self, messages):
        """Each is a text, or a dict with `value`. Returns their ids once all are stored."""
        messages = [each if isinstance(each, dict) else {"value": each} for each in messages]
        return [Id(**each) for each in self.call("send", messages=messages)]


class Receiver(Remote):
    def poll(self, wait_ms=SILENCE_MS):
        found = self.call("receive", wait_ms=wait_ms)
        return found and SimpleNamespace(**found | {"id": Id(**found["id"])})

    def take(self, count):
        messages = []
        while len(messages) < count and (message := self.poll(ARRIVAL_MS)):
            messages.append(message)
        assert len(messages) == count, f"only these came: {str(values(messages))[:500]}"
        return messages

    def take_all(self, count):
        """That many, after which there is silence."""
        messages = self.take(count)
        assert self.poll() is None
        return messages


class Id(SimpleNamespace):
    """`stored` is the serialised form, which a program would keep."""

    @property
    def place(self):
        return self.ledger, self.entry, self.index


def values(messages):
    return [message.value for message in messages]


def numbered(count, first=0):
    return [f"m{number}" for number in range(first, first + count)]


def only(*clients):
    """Marks a test of something that the other clients do not offer."""
    return pytest.mark.parametrize("agent", clients, indirect=True)
