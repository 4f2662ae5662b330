"""The life of a server process: start, say so, and stop on a signal or a failure."""

import asyncio
import contextlib
import gc
import logging
import os
import resource
import signal
from collections.abc import Sequence
from typing import NamedTuple

import click

from tierlog.errors import TierlogError
from tierlog.runtime.tasks import Tasks
from tierlog_cli.options import run
from tierlog_cli.output import printable

STOP_SECONDS_MAX = 30
OPEN_FILES_WANTED = 65_536
_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_NOISY_LIBRARIES = ("asyncio", "boto3", "botocore", "grpc", "kafka", "pyiceberg", "urllib3")
log = logging.getLogger(__name__)


class Running(NamedTuple):
    ready_line: str
    tasks: Sequence[Tasks]


def serve(node: contextlib.AbstractAsyncContextManager[Running], log_level: str) -> None:
    logging.basicConfig(
        level=log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    for library in _NOISY_LIBRARIES:
        logging.getLogger(library).setLevel(logging.WARNING)
    _raise_open_files_limit()
    run(_serve(node))


async def _serve(node: contextlib.AbstractAsyncContextManager[Running]) -> None:
    loop = asyncio.get_running_loop()
    life = loop.create_task(_live(node))

    def stop() -> None:
        for number in _SIGNALS:
            loop.add_signal_handler(number, _die, "stopped by a second signal")
        loop.call_later(STOP_SECONDS_MAX, _die, f"could not stop within {STOP_SECONDS_MAX} s")
        life.cancel()

    for number in _SIGNALS:
        loop.add_signal_handler(number, stop)
    with contextlib.suppress(asyncio.CancelledError):
        await life


async def _live(node: contextlib.AbstractAsyncContextManager[Running]) -> None:
    async with node as running:
        # What start-up built lives for good, and full collections need not walk it again.
        gc.collect()
        gc.freeze()
        click.echo(running.ready_line)
        try:
            await asyncio.gather(*(tasks.failure() for tasks in running.tasks))
        except Exception as error:
            if not isinstance(error, TierlogError):
                log.critical("a task failed", exc_info=error)
            _die(printable(error))


def _die(cause: str) -> None:
    """As in a crash, which the cluster is built for. A clean stop would act on doubtful state."""
    try:
        click.echo(f"Error: {cause}", err=True)
    finally:
        os._exit(1)


def _raise_open_files_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES_WANTED if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES_WANTED)
    if 0 <= soft < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
