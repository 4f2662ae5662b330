"""A process that writes a journal in few, reused files, and prints what is synced."""

import asyncio
import itertools
import os
import sys

from bookies.journal import ring
from bookies.journal.disk import BLOCK_BYTES
from bookies.protocol import SegmentRef
from tests.bookies.building import NO_SYSTEM_CALL, entry_at, journal_in, read_all

FILE_BYTES = 32 * BLOCK_BYTES
SEGMENT_ENTRIES = 24
SEGMENTS_KEPT = 3


def segment_of(number):
    return SegmentRef(("topic", 0), f"{number:08}", 0)


def entries_of(number):
    """All segments have the same offsets and sizes, so that an old entry could pass for a new."""
    return [entry_at(offset, b"%08d" % number * 100 * offset) for offset in range(SEGMENT_ENTRIES)]


async def write(folder, first):
    async with journal_in(folder, FILE_BYTES) as journal:
        journal.trash.limit_spares(4)
        for number in itertools.count(first):
            segment, entries = segment_of(number), entries_of(number)
            for written in [journal.write([(segment, entry)]) for entry in entries[:12]]:
                assert await written
            for count, entry in enumerate(entries[12:], 13):
                # Reading ahead brings the old bytes into the cache while they are overwritten.
                reading = asyncio.create_task(read_all(journal, segment))
                assert await journal.write([(segment, entry)])
                os.write(1, b"%d %d\n" % (number, count))
                assert await reading in (entries[: count - 1], entries[:count])
            for dropped in sorted(journal.index)[:-SEGMENTS_KEPT]:
                del journal.index[dropped]
            journal.delete_files(list(journal.file_sizes)[:-1])


if __name__ == "__main__":
    folder, first, way = sys.argv[1:]
    if way == "thread":
        ring._SETUP = NO_SYSTEM_CALL
    asyncio.run(write(folder, int(first)))
