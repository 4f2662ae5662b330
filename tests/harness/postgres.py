"""A PostgreSQL server on loopback, to compare with."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

from tests.harness.processes import TOOLS, Process, free_port


class Postgres(Process):
    """It keeps its defaults, among them `fsync` and `synchronous_commit`."""

    def __init__(self, folder):
        self.port = free_port()
        self.url = f"postgresql://bench@127.0.0.1:{self.port}/postgres"
        self._data = folder / "postgres"
        self._data.mkdir(mode=0o700)
        self._as_user = []
        if os.getuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self._data, "nobody")
            folder.chmod(0o711)
            self._as_user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        server = [
            postgres_program("postgres"),
            "-D",
            self._data,
            "-h",
            "127.0.0.1",
            "-p",
            self.port,
        ]
        super().__init__([*self._as_user, *server, "-k", ""], folder / "postgres.log")

    def start(self):
        create = [
            postgres_program("initdb"),
            "-D",
            self._data,
            "-U",
            "bench",
            "--auth=trust",
            "--no-sync",
        ]
        subprocess.run([*self._as_user, *create], check=True, stdout=subprocess.DEVNULL, cwd="/")
        super().start()
        self.wait_until(lambda: "ready to accept connections" in self.log)
        return self

    def __exit__(self, *_):
        """Its children would outlive a kill."""
        if self.running:
            os.kill(self.pid, signal.SIGQUIT)
            self.wait()


def postgres_program(name):
    """Debian keeps the servers' programs off the PATH."""
    folders = [*Path("/usr/lib/postgresql").glob("*/bin"), *TOOLS.glob("postgres/**/bin")]
    path = shutil.which(name, path=os.pathsep.join(map(str, folders))) or shutil.which(name)
    if path is None:
        raise RuntimeError("PostgreSQL is not installed: run `scripts/install-tools.sh postgres`")
    return path
