from brokers.groups.seeds import SEEDS, seed_positions
from brokers.state.frames import encode_frames
from brokers.state.seeds import seeded_logs
from cursor.groups.changes import Committed, CommittedOffset, Roster, Seat, Settled, Staged
from cursor.groups.members import Caller
from tests.brokers.coordinators.bench import GROUP
from tests.cursor.groups.flock import Flock
from tests.cursor.groups.script import KEY, profile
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


async def test_a_group_of_the_consumer_protocol_comes_back_with_positions_and_settings(bench):
    f, own = Flock(), {"consumer.session.timeout.ms": "90000"}
    f.create(bench.topic.name, 2, bench.topic.id)
    f.arrive("a", topics=(bench.topic.name,))
    f.group.commit(Caller("a", 1), bench.at(4), f.now)
    f.groups.configure(KEY, own, False, f.now)
    copy = encode_batch(Record(value=frame) for frame in encode_frames(f.stored)).data
    clamps = dict.fromkeys(bench.topic.partition_ids(), lambda offset: offset)
    assert await seed_positions(bench.broker.store, [copy], clamps, 0) == 1
    view = await bench.broker.groups.describe(KEY)
    assert (view.state, view.protocol_type) == ("Empty", "consumer")
    assert (view.positions[0].offset, await bench.broker.groups.settings(KEY)) == (4, own)
