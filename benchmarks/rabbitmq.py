"""One RabbitMQ node, from scripts/install-rabbitmq.sh, with all its ports on loopback."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tests.harness.processes import TOOLS, Process, free_port, is_listening

_LIBRARIES = TOOLS / "rabbitmq" / "usr" / "lib"


@contextlib.contextmanager
def rabbitmq(folder: Path) -> Iterator[tuple[int, int]]:
    """Yields its AMQP port and its process id."""
    if not _LIBRARIES.exists():
        raise RuntimeError("RabbitMQ is not there: run scripts/install-rabbitmq.sh")
    programs = next((_LIBRARIES / "erlang").glob("erts-*/bin"))
    port, names_port, config = free_port(), free_port(), folder / "rabbitmq.conf"
    folder.mkdir()
    config.write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\n")
    (folder / "plugins").write_text("[].\n")
    env = {
        "HOME": str(folder),
        "PATH": os.pathsep.join([str(_LIBRARIES / "erlang" / "bin"), os.environ["PATH"]]),
        "ERL_ROOTDIR": str(_LIBRARIES / "erlang"),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(names_port),
        "ERL_AFLAGS": "-kernel inet_dist_use_interface {127,0,0,1}",
        "RABBITMQ_NODENAME": "bench@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONFIG_FILE": str(config),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "no-env.conf"),
        "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "no-advanced.config"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_PID_FILE": str(folder / "pid"),
    }
    # Erlang would otherwise start its name server as a daemon, which outlives the run.
    with Process([programs / "epmd"], folder / "epmd.log", env) as names:
        names.wait_until(lambda: is_listening(names_port))
        server = Process([_LIBRARIES / "rabbitmq/bin/rabbitmq-server"], folder / "out.log", env)
        server.start()
        try:
            server.wait_until(lambda: is_listening(port), seconds=300)
            yield port, int((folder / "pid").read_text())
        finally:
            # The script passes SIGTERM on to Erlang. A kill would leave that running.
            server.stop(seconds=120)
