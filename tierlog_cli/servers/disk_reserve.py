"""A file that holds a little of `standalone`'s disk, and gives it back when the disk is full.

A start, the first read of a partition and a purge all write a few blocks before they can help.
"""

import asyncio
import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path

from tierlog.runtime.threads import Threads

RESERVE_FILE = "ballast"
RESERVE_BYTES = 8 << 20
NEEDED_BYTES = 1 << 20
_KEPT_FOR_STARTS_BYTES = RESERVE_BYTES // 2
"""Whatever has filled the disk may take at once all that a running server gives back."""
_LOOK_SECONDS = 1.0
log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def keeping_reserve(folder: Path) -> AsyncIterator[None]:
    blocking = Threads(1)

    async def keep() -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            await blocking(adjust_reserve, folder, _KEPT_FOR_STARTS_BYTES)

    await blocking(adjust_reserve, folder, 0)
    task = asyncio.create_task(keep())
    try:
        yield
    finally:
        task.cancel()


def adjust_reserve(folder: Path, kept_bytes: int) -> None:
    """A failure changes nothing for the worse, and the server's own writes will name its cause."""
    with contextlib.suppress(OSError), (folder / RESERVE_FILE).open("ab") as file:
        size_bytes, free_bytes = file.tell(), shutil.disk_usage(folder).free
        if free_bytes < NEEDED_BYTES // 2 and size_bytes > kept_bytes:
            file.truncate(max(size_bytes - NEEDED_BYTES, kept_bytes))
            log.warning("the disk of %s is full: free some space, or purge a deleted topic", folder)
        elif size_bytes < RESERVE_BYTES and free_bytes > 2 * RESERVE_BYTES:
            # Zeros would take no room on a file system that compresses.
            file.write(os.urandom(RESERVE_BYTES - size_bytes))
