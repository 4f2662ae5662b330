"""The driver's part in a write: it begins each batch, runs the tasks, and commits the winners."""

import contextlib
import copy
import logging
import threading
import uuid
from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa
from msgspec.structs import replace
from pyspark import TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as sql

from spark_tiered_reader.broker import BrokerTopic, Target
from spark_tiered_reader.writing.checkpoint import MicroBatch
from spark_tiered_reader.writing.steps import DIGEST, Steps
from tierlog.api.writers import (
    LEASE_SECONDS,
    PART_BYTES,
    PART_SECONDS,
    TASKS_MAX,
    BeginBatch,
    CommitBatch,
    RenewLease,
    TaskResult,
    Turn,
    WriterNeedsUpgrade,
)
from tierlog.errors import Invalid, NotFound, TierlogError

RENEW_SECONDS = LEASE_SECONDS / 10
_log = logging.getLogger("spark_tiered_reader")


class Driver:
    """For one call of `write`."""

    def __init__(self, broker: BrokerTopic, exactly_once: bool) -> None:
        self._broker = broker
        self._exactly_once = exactly_once
        self._next_turn = Turn(uuid.uuid4().hex, 0)
        self._has_warned = False

    def write(self, rows: DataFrame, target: Target, stream: MicroBatch | None = None) -> None:
        turn = self._next_turn
        writer, batch = (stream.query_id, stream.name) if stream else (turn.run, turn.run)
        steps = Steps(self._broker, target, writer, turn)
        begin = BeginBatch(batch=batch, lasts=stream is not None)
        is_stored = self._begin(steps, begin, stream) if self._exactly_once else None
        if is_stored is None:
            _write_at_least_once(rows, self._broker, target)
        elif is_stored:
            # A query's state is saved only as its rows are computed.
            rows.write.format("noop").mode("append").save()
        else:
            _write_and_commit(rows, steps)

    def _begin(self, steps: Steps, begin: BeginBatch, stream: MicroBatch | None) -> bool | None:
        """Whether the batch is stored already. None if the brokers are too old to tell."""
        try:
            reply = steps.take(begin)
        except Invalid as error:
            if error.code not in (WriterNeedsUpgrade.code, NotFound.code):
                raise
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "Rows are written at least once, and may repeat, until every server is "
                    "upgraded and `tierlog upgrade` has run."
                )
            return None
        # A driver plans a batch before it begins it. So however long this one stalls, either the
        # checkpoint shows a later batch, or the turn is no longer the one that it names.
        if reply.held_by and stream and stream.is_latest():
            reply = steps.take(replace(begin, replaces=reply.held_by))
        if reply.held_by:
            raise Invalid("another driver has gone on with this stream's checkpoint")
        self._next_turn = Turn(steps.turn.run, steps.turn.number + 1)
        return reply.is_stored


def _write_at_least_once(rows: DataFrame, broker: BrokerTopic, target: Target) -> None:
    def run(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from spark_tiered_reader.writing.at_least_once import produce  # It loads the kernel.

        produce(broker, target, chunks)
        yield from ()

    rows.mapInArrow(run, "nothing int").collect()


def _write_and_commit(rows: DataFrame, steps: Steps) -> None:
    limits = PART_BYTES, PART_SECONDS

    def run(chunks: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from spark_tiered_reader.writing.task import TaskWriter  # It loads the kernel.

        if (context := TaskContext.get()) is None:
            raise Invalid("rows can be written only from a Spark task")
        result = TaskWriter(steps, context.partitionId(), *limits).write(chunks)
        yield pa.record_batch({"result": [msgspec.json.encode(result).decode()]})

    # The hash passes over nulls, and would take a key without a value for the reverse.
    digest = sql.expr("xxhash64(key IS NULL, key, value, headers, `partition`, `timestamp`)")
    tasks = rows.withColumn(DIGEST, digest).coalesce(TASKS_MAX).mapInArrow(run, "result string")
    try:
        with _renewing(steps):
            # Spark hands over the result of just one try of each task.
            results = [msgspec.json.decode(row.result, type=TaskResult) for row in tasks.collect()]
            steps.take(CommitBatch(results=tuple(results)))
    except BaseException:
        steps.try_to_abort()
        raise


@contextlib.contextmanager
def _renewing(steps: Steps) -> Iterator[None]:
    own, ended = copy.deepcopy(steps), threading.Event()  # A connection is for one thread.

    def renew() -> None:
        with own.broker.connection:
            while not ended.wait(RENEW_SECONDS):
                # If the lease runs out, the commit fails and says so.
                with contextlib.suppress(TierlogError):
                    own.take(RenewLease(), retry_seconds=RENEW_SECONDS)

    threading.Thread(target=renew, name="tierlog-lease", daemon=True).start()
    try:
        yield
    finally:
        ended.set()
