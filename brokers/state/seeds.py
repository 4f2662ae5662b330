"""The state of internal logs after a restore.

`tierlog restore` runs before there is a bookie to write to, so it leaves the state in the
metadata store. A log's first owner moves this seed into the log before it answers anybody.
"""

from collections.abc import Callable, Sequence

from brokers.state.frames import C, FrameReader, encode_frames
from brokers.state.state_log import StateLog
from metadata.store import Delete, Put, Store, scan


async def seeded_logs(store: Store, prefix: str) -> list[int]:
    keys = [item.key async for page in scan(store, prefix) for item in page.items]
    return sorted({int(key.removeprefix(prefix).partition("/")[0]) for key in keys})


async def plant_seed(store: Store, prefix: str, changes: Sequence[object]) -> None:
    for index, frame in enumerate(encode_frames(changes) if changes else ()):
        await store.transact([], [Put(f"{prefix}{index:08}", frame)])


async def adopt_seed(
    store: Store, prefix: str, reader: FrameReader[C], log: StateLog[C], apply: Callable[[C], None]
) -> None:
    """Serve nobody before this returns: a seed that is still there could undo a later change."""
    seed = [item async for page in scan(store, prefix) for item in page.items]
    for item in seed:
        for change in reader.read_frame(item.value, item.key):
            apply(change)
            log.add(change)
    if seed:
        await log.flush()
    for item in seed:
        await store.transact([], [Delete(item.key)])
