from brokers.groups.seeds import SEEDS, seed_positions
from brokers.state.frames import encode_frames
from brokers.state.seeds import seeded_logs
from cursor.groups.changes import Committed, CommittedOffset, Roster, Seat, Settled, Staged
from tests.brokers.coordinators.bench import GROUP
from tests.cursor.groups.script import profile
from tierlog.records.plain import Record, encode_batch


async def test_committed_positions_come_back_clamped_and_only_once(bench):
    gone = CommittedOffset("gone", "other-id", 0, 1, 0)
    roster = Roster(generation=3, protocol_type="consumer", seats=(Seat("m", profile(), b""),))
    history = [
        Settled(GROUP, roster),
        Committed(GROUP, (*bench.at(4), *bench.at(90, number=1), gone)),
        Staged(GROUP, 7, 0, tuple(bench.at(6))),
    ]
    copy = encode_batch(Record(value=frame) for frame in encode_frames(history)).data
    clamps = dict.fromkeys(bench.topic.partition_ids(), lambda offset: min(offset, 10))
    for _ in range(2):
        assert (
            await seed_positions(bench.broker.store, [copy], clamps, bench.at(0)[0].committed_ms)
            == 1
        )

    shard = await bench.groups()
    view = await shard.describe(GROUP)
    assert (view.state, [each.offset for each in view.positions]) == ("Empty", [4, 10])
    assert (await shard.fetch(GROUP)).undecided == set()
    assert await seeded_logs(bench.broker.store, SEEDS) == []
    await bench.commit(5)
    shard.log.partition.close("")
    assert (await bench.committed(0), await bench.committed(1)) == (5, 10)
