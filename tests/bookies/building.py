"""A journal on a real folder."""

import contextlib

from bookies.journal.disk import FolderDisk
from bookies.journal.journal import Journal
from bookies.journal.scan import scan
from bookies.journal.state import State, StateFile
from bookies.protocol import SegmentRef
from tierlog.records.entry import build_entry
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

SEGMENT = SegmentRef(("topic", 3), "segment", 0)
NEW_STATE = State(bookie="bookie", cluster="cluster")
NO_SYSTEM_CALL = -1
"""In the place of io_uring's, it is refused as in a container."""


def entry_at(offset, filling=b""):
    """To a bookie a batch is opaque, so this one has only the fields that an entry sets."""
    batch = bytes(16) + filling
    return build_entry([(batch, 1)], first_offset=offset, arrival_ms=1, max_timestamp_ms=offset)


@contextlib.asynccontextmanager
async def journal_in(folder, file_bytes_max=1 << 20, clean_stop=True, format=2):
    with contextlib.closing(FolderDisk(folder)) as disk:
        state_file, tasks = StateFile(disk), Tasks()
        scanned = scan(disk, state_file.load() or NEW_STATE)
        journal = Journal(
            system_runtime(), disk, state_file, scanned, file_bytes_max, lambda: format
        )
        await journal.boot()
        running = tasks.spawn(journal.run())
        tasks.spawn(journal.trash.run())
        try:
            yield journal
            if clean_stop:
                journal.finish()
                await running
        finally:
            await tasks.cancel()


async def read_all(journal, segment=SEGMENT):
    """The replica's readable prefix."""
    places = journal.index.of(segment).run(segment.first_offset, 2**62, 2**62)
    return await journal.read(segment, places) if places else []
