"""Child processes that cannot outlive this one."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from tierlog.errors import Unavailable

PYTHON = (sys.executable, "-P", "-m")
"""Without -P, a metadata.py in the current folder would take the place of ours."""
START_SECONDS_MAX = 120
STOP_SECONDS_MAX = 35
_POLL_SECONDS = 0.05


class Child:
    def __init__(
        self, name: str, process: "subprocess.Popen[bytes]", log: Path, start: int
    ) -> None:
        self.name, self.process, self.log = name, process, log
        self._log_start = start

    def lines(self) -> list[str]:
        """The whole lines that it has written since it started."""
        with self.log.open("rb") as file:
            file.seek(self._log_start)
            return file.read().decode(errors="replace").split("\n")[:-1]

    def wait_until(self, ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS_MAX
        while not ready():
            if self.process.poll() is not None:
                cause = _message((self.lines() or ["it exited"])[-1]).removeprefix("Error: ")
                raise Unavailable(f"{self.name} did not start: {cause}")
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} did not start in time: see {self.log}")
            time.sleep(_POLL_SECONDS)

    def ready_line(self) -> str:
        def find() -> str:
            return next((line for line in self.lines() if " is ready" in line), "")

        self.wait_until(find)
        return find()


class Children:
    """They share a process group with a shell that waits on a pipe from this process.

    However this process ends, the pipe closes and the shell kills the group. Being a group apart,
    they also miss the terminal's Ctrl-C, and can be stopped in order.
    """

    def __init__(self, logs: Path) -> None:
        logs.mkdir(parents=True, exist_ok=True)
        self.all: list[Child] = []
        self._logs = logs
        self._folders: list[str] = []
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", "read line; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
        )

    def __enter__(self) -> "Children":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop(self.all[::-1])
        finally:
            self._guard.communicate()
            for folder in self._folders:
                shutil.rmtree(folder, ignore_errors=True)

    def private_folder(self) -> Path:
        """Only this user can enter it, and its path is short enough for a Unix socket's."""
        self._folders.append(tempfile.mkdtemp(prefix="tierlog-", dir="/tmp"))
        return Path(self._folders[-1])

    def start(self, name: str, command: Sequence[object], cwd: Path | None = None) -> Child:
        log = self._logs / f"{name}.log"
        # The flags say it all. A variable meant for this process must not reach its children.
        inherited = {
            key: text
            for key, text in os.environ.items()
            if not key.startswith(("TIERLOG_", "ETCD_"))
        }
        with log.open("ab") as output:
            start = output.tell()
            process = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=inherited,
                cwd=cwd,
                process_group=self._guard.pid,
            )
        self.all.append(Child(name, process, log, start))
        return self.all[-1]

    def stop(self, children: Sequence[Child]) -> None:
        for child in children:
            child.process.terminate()
            try:
                child.process.wait(STOP_SECONDS_MAX)
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()


def _message(line: str) -> str:
    try:
        return str(json.loads(line)["message"])
    except (ValueError, LookupError, TypeError):
        return line


def free_ports(count: int) -> list[int]:
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
