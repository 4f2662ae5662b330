"""Child processes that a test can kill, freeze and restart."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

from tests.harness.waiting import eventually

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
TIERLOG = [sys.executable, "-P", "-m", "tierlog_cli"]

# Below the range that the kernel gives to outgoing connections, so that a killed server finds its
# port free when it restarts. Each test process draws from a block of its own.
_BLOCK_PORTS = 200
_BLOCKS = range(12_000, 32_000, _BLOCK_PORTS)
_ports = None
_block_claim = socket.socket()


def free_port():
    global _ports
    if _ports is None:
        first = next(port for port in _BLOCKS if _binds(_block_claim, port))
        _ports = itertools.cycle(range(first + 1, first + _BLOCK_PORTS))
    for port in itertools.islice(_ports, _BLOCK_PORTS):
        with socket.socket() as probe:
            if _binds(probe, port):
                return port
    raise RuntimeError("no free port")


def _binds(probe, port):
    try:
        probe.bind(("127.0.0.1", port))
    except OSError:
        return False
    return True


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    """The path of a program that `make test` installs."""
    path = shutil.which(name) or shutil.which(name, path=TOOLS / "bin")
    if path is None:
        raise RuntimeError(f"{name} is not installed: run `make tools`")
    return path


def run_tierlog(*args, check=True, input=None, env=None, seconds=120, text=True, cwd=None):
    """Run the command to its end, and return the CompletedProcess."""
    done = subprocess.run(
        [*TIERLOG, *map(str, args)],
        input=input,
        stdin=subprocess.DEVNULL if input is None else None,
        capture_output=True,
        text=text,
        env={**os.environ, **(env or {})},
        timeout=seconds,
        cwd=cwd,
    )
    assert not check or done.returncode == 0, f"tierlog {args} failed:\n{done.stderr}"
    return done


class ProcessGroup:
    """Has `start` and `kill`. A start that fails halfway leaves nothing running."""

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.kill()


class Process:
    """Its output is appended to `log_path`. As a context manager it starts, and is killed."""

    def __init__(self, command, log_path, env=None):
        self.command = [str(part) for part in command]
        self.log_path = Path(log_path)
        self.env = env or {}
        self._child = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    @property
    def log(self):
        return self.log_path.read_text(errors="replace")

    def start(self):
        assert not self.running
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**os.environ, **self.env},
            )
        return self

    def wait_until(self, check, seconds=90):
        """Like `eventually`, but fails at once, with the log, if the process exits."""

        def holds():
            if not self.running:
                raise RuntimeError(f"{self.command} exited:\n{self.log[-4000:]}")
            return check()

        return eventually(holds, seconds, ignoring=(AssertionError, OSError))

    def wait(self, seconds=60):
        return self._child.wait(seconds)

    def stop(self, seconds=60):
        """SIGTERM. Returns the exit code."""
        self._child.terminate()
        self.resume()
        return self.wait(seconds)

    def kill(self):
        if self.running:
            self._child.kill()
            self._child.wait()

    def pause(self):
        self._child.send_signal(signal.SIGSTOP)

    def resume(self):
        self._child.send_signal(signal.SIGCONT)

    def restart(self):
        self.kill()
        return self.start()
