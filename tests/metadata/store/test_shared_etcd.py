import contextlib

import pytest

from metadata.connect import open_metadata
from metadata.store import Delete, HistoryCompacted, Put
from tierlog.runtime.system import system_runtime


async def test_only_an_etcd_that_holds_nobody_elses_keys_is_compacted(lone_etcd):
    async with contextlib.AsyncExitStack() as stack:

        async def connect(root):
            store = await open_metadata(f"{lone_etcd}/{root}", system_runtime())
            stack.push_async_callback(store.close)
            return store

        async def write_and_compact(ours):
            revision = await ours.transact([], [Put("key", b"")])
            await ours.compact(revision)
            await ours.range("key", revision=revision - 1)

        # The roots sort before ours, just after it, and well after it.
        for root in ("apps", "tierlog2", "zoo"):
            ours, other = await connect("tierlog"), await connect(root)
            with pytest.raises(HistoryCompacted):
                await write_and_compact(ours)
            await other.transact([], [Put("theirs", b"")])
            await write_and_compact(ours)
            await other.transact([], [Delete("theirs")])
            await write_and_compact(ours)
