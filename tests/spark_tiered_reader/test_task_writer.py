"""Several tries of one task against a real broker, in an order that the test chooses."""

import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.writing.steps import DIGEST, Steps
from spark_tiered_reader.writing.task import TaskWriter
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic
from tests.spark_tiered_reader.test_write import ROWS
from tierlog.api.writers import BeginBatch, CommitBatch, OtherRows, Turn
from tierlog.client.session import Session
from tierlog.errors import Invalid, OutcomeUnknown
from tierlog.names import DEFAULT_NAMESPACE


class Job:
    def __init__(self, topic):
        self.topic, self.turn = topic, Turn(uuid.uuid4().hex, 0)
        self.is_stored = self.steps().take(BeginBatch(batch="0")).is_stored

    def steps(self):
        broker = BrokerTopic.of(self.topic.url, DEFAULT_NAMESPACE, self.topic.name, None, None)
        return Steps(broker, broker.target(), "writer", self.turn)

    def run(self, chunks, task=0, part_bytes=1 << 30, part_seconds=600):
        """Each chunk is a list of numbers."""
        schema = ROWS.append(pa.field(DIGEST, pa.int64()))
        rows = ([{"value": b"%d" % n, DIGEST: hash((n,))} for n in each] for each in chunks)
        writer = TaskWriter(self.steps(), task, part_bytes, part_seconds)
        return writer.write(pa.RecordBatch.from_pylist(each, schema) for each in rows)

    def commit(self, *results):
        self.steps().take(CommitBatch(results=results))
        return self.topic.committed()


def crashing(*chunks):
    yield from chunks
    raise RuntimeError("the task fails")


@pytest.fixture
def job(server):
    return Job(LiveTopic(server, partitions=2))


@pytest.mark.parametrize("slow_one_wins", [True, False])
def test_of_two_tries_that_run_at_once_one_is_stored(job, slow_one_wins):
    started, go_on = threading.Event(), threading.Event()

    def slowly():
        yield [3, 2]
        started.set()
        assert go_on.wait(60)
        yield [1]

    with ThreadPoolExecutor() as pool:
        slow = pool.submit(job.run, slowly())
        assert started.wait(60)
        quick = job.run([[1], [2], [3]])
        assert job.topic.committed() == []
        if slow_one_wins:
            go_on.set()
        assert job.commit(slow.result() if slow_one_wins else quick) == [1, 2, 3]
        go_on.set()
        assert slow_one_wins or isinstance(slow.exception(), Invalid)
    assert job.topic.committed() == [1, 2, 3]


def test_a_lost_reply_to_any_request_changes_nothing(server, monkeypatch):
    topic, request, sent = LiveTopic(server, partitions=2), Session.request, []

    async def lose_every_other_reply(self, method, *args, **options):
        reply = await request(self, method, *args, **options)
        if method == "POST":
            sent.append(args)
            if len(sent) % 2:
                raise OutcomeUnknown("no reply")
        return reply

    monkeypatch.setattr(Session, "request", lose_every_other_reply)
    job = Job(topic)
    assert job.commit(job.run([[1], [2]]), job.run([[3]], task=1, part_bytes=1)) == [1, 2, 3]
    assert Job(topic).is_stored


def test_a_failed_try_holds_up_no_reader(job):
    with pytest.raises(RuntimeError):
        job.run(crashing([1], [2]))
    job.topic.produce([9])
    assert eventually(job.topic.committed) == [9]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_large_task_goes_on_after_the_part_that_it_has_committed(job, restarts):
    with pytest.raises(RuntimeError):
        job.run(crashing([1, 2], [3]), part_bytes=1)
    eventually(lambda: job.topic.committed() == [1, 2, 3])
    job = Job(job.topic) if restarts else job
    for other_rows in ([[1, 2, 4, 3]], [[1, 2]]):
        with pytest.raises(OtherRows, match="rows of task 0 are not those"):
            job.run(other_rows)
    assert job.commit(job.run([[3], [1, 2, 4], [5]])) == [1, 2, 3, 4, 5]


def test_a_task_that_waits_for_rows_commits_those_that_it_has(job):
    def slowly():
        yield [1]
        eventually(lambda: job.topic.committed() == [1])
        yield [2]

    assert job.commit(job.run(slowly(), part_seconds=0.05)) == [1, 2]


def test_a_part_that_is_due_when_a_chunk_fails_halfway_is_not_committed(job, monkeypatch):
    take, send = TaskWriter._take, TaskWriter._send

    def send_and_fail(self, *args):
        send(self, *args)
        raise RuntimeError("the last reply is lost")

    def let_the_timer_come_first(self, chunk):
        try:
            take(self, chunk)
        finally:
            self._lock.release()
            self._timer.join(60)
            self._lock.acquire()

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(TaskWriter, "_send", send_and_fail)
        patch.setattr(TaskWriter, "_take", let_the_timer_come_first)
        job.run([[1]], part_seconds=0)
    assert job.commit(job.run([[1]])) == [1]


def test_a_partition_that_the_topic_lacks_is_refused(job):
    step = {"type": "open", "task": 0, "after": {}, "partitions": [2]}
    body = {"writer": "writer", "turn": {"run": job.turn.run, "number": 0}, "step": step}
    with pytest.raises(Invalid, match="no partition 2"):
        job.topic.request("POST", f"/v1/topics/{job.topic.name}/writers", body)
