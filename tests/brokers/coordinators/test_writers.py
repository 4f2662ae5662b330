import pytest

from brokers.state.frames import encode_frames
from brokers.transactions import writer_steps
from brokers.transactions.errors import ProducerFenced
from brokers.transactions.machine import Phase, Target
from brokers.transactions.seeds import seed_transactions
from brokers.transactions.shard import TRANSACTION_FRAMES
from brokers.transactions.writers import (
    LASTING_MS,
    PASSING_MS,
    WAITING_BYTES_MAX,
    Attempt,
    Writer,
    WriterExpired,
    WriterKey,
    Writers,
)
from metadata.topics.coordinator_logs import log_of
from tests.harness.waiting import soon
from tierlog.api import writers as api
from tierlog.api.writers import PART_SECONDS, AttemptId, OtherRows, Progress, TaskResult, Turn
from tierlog.records.plain import Record, encode_batch

KEY = WriterKey("a/b", "id/w")
FIRST, RESTART = Turn("first", 0), Turn("restart", 0)


class Table:
    def __init__(self, changes=()):
        self.changes = list(changes)
        self.writers = Writers(self.changes.append)
        for change in changes:
            self.writers.apply(change)
        self.writers.resume(0)

    @property
    def writer(self):
        return self.writers.by_key[KEY]

    def begin(self, turn=FIRST, batch="0", lasts=True):
        return self.writers.begin(KEY, turn, batch, lasts, 0)

    def open(self, task):
        return self.writers.open(
            self.writer, task, [Target("a/b", "t", "id")], len(self.changes), 0
        )

    def finish(self, attempt, task, rows=5, size_bytes=1, commit=False):
        step = api.FinishAttempt(
            attempt=attempt, progress=Progress(rows, 7), size_bytes=size_bytes, commit=commit
        )
        self.writers.finish(self.writer, step, 0)
        return TaskResult(task, step.progress, attempt)

    def run(self, task, **options):
        return self.finish(self.open(task), task, **options)

    def commit(self, *results):
        self.writers.commit(self.writer, results, 0)

    def phases(self, *results):
        found = (self.writers.transactions.of_producer(each.attempt.id) for each in results)
        return [each.phase for each in found]


@pytest.fixture
def table():
    table = Table()
    assert not table.begin()
    return table


def test_a_crash_at_any_change_of_a_commit_leaves_the_whole_batch_or_none(table):
    loser, *winners = table.run(0), table.run(0), table.run(1)
    before = len(table.changes)
    table.commit(*winners)
    outcomes = []
    for end in range(before, len(table.changes) + 1):
        successor = Table(table.changes[:end])
        outcomes.append(is_stored := successor.begin(RESTART))
        assert successor.phases(loser) == [Phase.ABORTING]
        assert successor.phases(*winners) == [Phase.COMMITTING if is_stored else Phase.ABORTING] * 2
    assert outcomes == [False, False, True, True, True]


def test_a_snapshot_has_all_that_the_changes_have(table):
    early, late = table.run(0, commit=True), table.run(1)
    successor = Table(list(table.writers.snapshot()))
    successor.commit(early, late)
    assert successor.phases(early, late) == [Phase.COMMITTING] * 2


def test_only_the_same_batch_counts_as_stored(table):
    table.commit(table.run(0))
    assert table.begin(RESTART)
    assert not table.begin(Turn("third", 0), batch="0, planned anew")


def test_a_restart_fences_the_earlier_run_and_a_batch_the_earlier_batch(table):
    result = table.run(0)
    assert not table.begin()  # A retry aborts nothing.
    assert table.phases(result) == [Phase.ONGOING]
    table.begin(RESTART)
    table.begin(Turn("restart", 1), "1")
    for late in (Turn("first", 1), RESTART):
        with pytest.raises(ProducerFenced):
            table.begin(late)
    with pytest.raises(ProducerFenced):
        table.writers.current(KEY, FIRST)


def test_a_batch_with_an_aborted_attempt_commits_nothing(table):
    results = table.run(0), table.run(1)
    table.writers.abort(KEY, results[1].attempt, 0)
    with pytest.raises(ProducerFenced):
        table.commit(*results)
    assert table.phases(*results) == [Phase.ONGOING, Phase.ABORTING]


def test_an_attempt_takes_the_producer_of_an_ended_one_under_a_later_epoch(table):
    first = table.run(0)
    table.commit(first)
    transactions = table.writers.transactions
    slot = transactions.of_producer(first.attempt.id).key
    assert log_of(*slot) == log_of(*KEY)
    transactions.complete(slot, 0)
    table.begin(Turn("first", 1), "1")
    second = table.run(0)
    assert second.attempt == AttemptId(first.attempt.id, first.attempt.epoch + 1)
    with pytest.raises(ProducerFenced):
        table.commit(first)


@pytest.mark.parametrize("cause", ["age", "size"])
def test_finished_attempts_are_committed_early_and_their_rivals_aborted(table, cause):
    rival, running = (TaskResult(task, Progress(), table.open(task)) for task in (0, 1))
    finished = table.run(0, size_bytes=WAITING_BYTES_MAX + (cause == "size"))
    if cause == "age":
        table.writers.commit_early(table.writer, PART_SECONDS * 1000 - 1)
        assert table.phases(finished) == [Phase.ONGOING]
        table.writers.commit_early(table.writer, PART_SECONDS * 1000)
    expected = [Phase.COMMITTING, Phase.ABORTING, Phase.ONGOING]
    assert table.phases(finished, rival, running) == expected
    assert not table.begin(RESTART)
    with pytest.raises(OtherRows):
        table.commit(table.run(1))
    table.commit(TaskResult(0, finished.progress))


def test_a_part_does_not_displace_the_attempt_that_has_finished_its_task(table):
    slow, whole = table.open(0), table.run(0, rows=9)
    with pytest.raises(ProducerFenced):
        table.finish(slow, 0, rows=3, commit=True)
    assert table.writer.stored == {0: whole.progress}


@pytest.mark.parametrize(("lasts", "kept_ms"), [(True, LASTING_MS), (False, PASSING_MS)])
def test_a_writer_is_forgotten_only_after_its_time_and_never_at_work(lasts, kept_ms):
    table = Table()
    table.begin(lasts=lasts)
    table.writers.expire(kept_ms - 1, [])
    table.writers.expire(kept_ms, [KEY])
    assert KEY in table.writers.by_key
    table.writers.expire(kept_ms, [])
    assert Table(table.changes).writers.by_key == {}


def test_golden_bytes():
    stored, committed = {3: Progress(4, 5)}, (AttemptId(6, 7),)
    common = {"key": KEY, "turn": Turn("r", 1), "batch": "b", "lasts": True, "changed_ms": 2}
    changes = [
        Writer(**common, stored=stored, committed=committed),
        Attempt(key=KEY, id=AttemptId(8, 9), task=3, finished=Progress(10, 11), size_bytes=12),
        WriterExpired(KEY),
    ]
    frame = (
        b'{"format":1,"changes":[{"type":"writer","key":["a/b","id/w"],'
        b'"turn":{"run":"r","number":1},"batch":"b","lasts":true,"changed_ms":2,"is_done":false,'
        b'"stored":{"3":{"rows":4,"digest":5}},"committed":[{"id":6,"epoch":7}]},'
        b'{"type":"attempt","key":["a/b","id/w"],"id":{"id":8,"epoch":9},"task":3,'
        b'"finished":{"rows":10,"digest":11},"size_bytes":12},'
        b'{"type":"writer_expired","key":["a/b","id/w"]}]}'
    )
    assert list(encode_frames(changes)) == [frame]
    assert TRANSACTION_FRAMES.read_frame(frame, "log") == changes


async def take(bench, step, turn=FIRST):
    request = api.WriterStep(writer="w", turn=turn, step=step)
    return await bench.broker.transactions.take_writer_step(bench.topic, request)


async def write(bench, task, value):
    opened = await take(bench, api.OpenAttempt(task=task, after=Progress(), partitions=(0,)))
    await bench.write(opened.attempt, value)
    result = TaskResult(task, Progress(1, 0), opened.attempt)
    await take(
        bench, api.FinishAttempt(attempt=result.attempt, progress=result.progress, size_bytes=1)
    )
    return result


async def test_a_write_goes_on_under_the_next_coordinator(bench):
    await take(bench, api.BeginBatch(batch="0"))
    results = [await write(bench, task, value) for task, value in ((0, b"x"), (0, b"a"), (1, b"b"))]
    for shard in bench.broker.transactions.loaded():
        await shard.log.compact(shard.writers.snapshot)
        shard.log.partition.close("")
    assert await bench.visible() == []
    for _ in range(2):
        await take(bench, api.CommitBatch(results=tuple(results[1:])))
        assert await bench.visible() == [b"a", b"b"]


async def test_a_silent_drivers_attempts_are_aborted(bench, monkeypatch):
    await take(bench, api.BeginBatch(batch="0"))
    result, partition = await write(bench, 0, b"a"), await bench.partition()
    assert partition.open_transactions()
    monkeypatch.setattr(writer_steps, "LEASE_SECONDS", 0)
    await soon(lambda: not partition.open_transactions())
    with pytest.raises(ProducerFenced, match="silent"):
        await take(bench, api.CommitBatch(results=(result,)))
    assert await bench.visible() == []


async def test_another_runs_batch_is_replaced_only_by_naming_its_latest_turn(bench):
    second = Turn("first", 1)
    await take(bench, api.BeginBatch(batch="0"))
    assert (await take(bench, api.BeginBatch(batch="anew"), RESTART)).held_by == FIRST
    await take(bench, api.BeginBatch(batch="1"), second)
    late = api.BeginBatch(batch="anew", replaces=FIRST)
    assert (await take(bench, late, RESTART)).held_by == second
    await take(bench, api.CommitBatch(results=()), second)
    in_time = api.BeginBatch(batch="anew", replaces=second)
    for _ in range(2):
        assert await take(bench, in_time, RESTART) == api.WriterReply(is_stored=False)
    with pytest.raises(ProducerFenced):
        await take(bench, api.RenewLease(), second)


async def test_a_restore_keeps_what_a_stream_has_stored(bench):
    key = WriterKey(bench.topic.namespace, f"{bench.topic.id}/w")
    now_ms = bench.broker.runtime.clock.now_ms()
    done = Writer(key=key, turn=FIRST, batch="7", lasts=True, changed_ms=now_ms, is_done=True)
    copy = encode_batch(Record(value=frame) for frame in encode_frames([done])).data
    await seed_transactions(bench.broker.store, [copy], now_ms)
    assert (await take(bench, api.BeginBatch(batch="7"), RESTART)).is_stored
