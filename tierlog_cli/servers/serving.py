"""The life of a server process: start, say so, and stop on a signal or a failure."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import sys
from collections.abc import Sequence
from typing import NamedTuple

from tierlog.errors import TierlogError
from tierlog.runtime.tasks import Tasks
from tierlog_cli.logs import Log
from tierlog_cli.options import run
from tierlog_cli.servers import memory

STOP_SECONDS_MAX = 30
OPEN_FILES_WANTED = 65_536
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
log = logging.getLogger(__name__)


class Running(NamedTuple):
    name: str
    ready_line: str
    tasks: Sequence[Tasks]


Node = contextlib.AbstractAsyncContextManager[Running]


def serve(node: Node, role: str, log_level: str, log_format: str) -> None:
    memory.prepare()
    output = Log(role, log_level, log_format)
    _raise_open_files_limit()
    try:
        run(_serve(node, output))
    except TierlogError as error:
        output.last_words(error)
        sys.exit(1)


async def _serve(node: Node, output: Log) -> None:
    loop = asyncio.get_running_loop()
    life = loop.create_task(_live(node, output))

    def stop() -> None:
        for number in _SIGNALS:
            loop.add_signal_handler(number, _die, output, "stopped by a second signal")
        loop.call_later(
            STOP_SECONDS_MAX, _die, output, f"could not stop within {STOP_SECONDS_MAX} s"
        )
        life.cancel()

    for number in _SIGNALS:
        loop.add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await life


async def _live(node: Node, output: Log) -> None:
    async with node as running:
        memory.settle()
        output.lines.node = running.name
        output.announce(running.ready_line)
        try:
            await asyncio.gather(*(tasks.failure() for tasks in running.tasks))
        except Exception as error:
            if not isinstance(error, TierlogError):
                log.critical("a task failed", exc_info=error)
            _die(output, error)


def _die(output: Log, cause: object) -> None:
    """As in a crash, which the cluster is built for. A clean stop would act on doubtful state."""
    try:
        output.last_words(cause)
    finally:
        os._exit(1)


def _raise_open_files_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES_WANTED)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
