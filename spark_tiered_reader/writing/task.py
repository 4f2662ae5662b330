"""A task that writes in a transaction, and leaves it open for the driver to commit."""

import threading
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from spark_tiered_reader.broker import RETRY_SECONDS
from spark_tiered_reader.writing.batches import Batches
from spark_tiered_reader.writing.steps import DIGEST, Steps
from tierlog.api.writers import (
    AddPartitions,
    AttemptId,
    FinishAttempt,
    OpenAttempt,
    OtherRows,
    Progress,
    TaskResult,
)
from tierlog.client.session import Session
from tierlog.errors import TierlogError
from tierlog.records.batch import TRANSACTIONAL, read_header
from tierlog.runtime.network import Buffer


@dataclass(slots=True)
class _Attempt:
    id: AttemptId
    partitions: set[int]
    sequences: Counter[int] = field(default_factory=Counter)
    size_bytes: int = 0
    ends_in_chunk: bool = False
    """It may hold rows that are not counted, and so must not be committed."""


class TaskWriter:
    """What has grown past `part_bytes` or `part_seconds` it commits by itself. A later try of the
    task then passes over as many rows, and requires them to be the same ones."""

    def __init__(self, steps: Steps, task: int, part_bytes: int, part_seconds: float) -> None:
        self._steps = steps
        self._task = task
        self._part_bytes = part_bytes
        self._part_seconds = part_seconds
        self._batches = Batches(steps.broker, steps.target)
        self._passed = Progress()
        self._stored = Progress()
        self._attempt: _Attempt | None = None
        self._lock = threading.Lock()
        """The next chunk may be long in coming, so a part's time is kept by another thread."""
        self._timer: threading.Timer | None = None
        self._failure: TierlogError | None = None

    def write(self, chunks: Iterable[pa.RecordBatch]) -> TaskResult:
        try:
            for chunk in chunks:
                with self._lock:
                    self._take(chunk)
            with self._lock:
                self._check()
                if self._passed.rows < self._stored.rows:
                    raise OtherRows.of(self._task)
                return TaskResult(self._task, self._passed, self._finish(commit=False))
        finally:
            with self._lock:
                if failed := self._close():
                    self._steps.try_to_abort(failed.id)

    def _take(self, chunk: pa.RecordBatch) -> None:
        self._check()
        while chunk := self._after_stored(chunk):
            batches = self._batches.of(chunk)
            if attempt := self._attempt or self._open(tuple(batches)):
                attempt.ends_in_chunk = True
                self._send(attempt, batches)
                self._passed, attempt.ends_in_chunk = _advanced(self._passed, chunk), False
                if attempt.size_bytes >= self._part_bytes:
                    self._finish(commit=True)
                return

    def _after_stored(self, chunk: pa.RecordBatch) -> pa.RecordBatch:
        if (count := self._stored.rows - self._passed.rows) <= 0:
            return chunk
        self._passed = _advanced(self._passed, chunk[:count])
        if self._passed.rows == self._stored.rows and self._passed != self._stored:
            raise OtherRows.of(self._task)
        return chunk[count:]

    def _open(self, partitions: tuple[int, ...]) -> _Attempt | None:
        """None if more of the task is stored than this try has known."""
        step = OpenAttempt(task=self._task, after=self._passed, partitions=partitions)
        reply = self._steps.take(step)
        self._stored = reply.stored
        if reply.attempt:
            self._attempt = _Attempt(reply.attempt, set(partitions))
            self._timer = threading.Timer(self._part_seconds, self._commit_late, [reply.attempt])
            self._timer.daemon = True
            self._timer.start()
        elif reply.stored.rows <= self._passed.rows:
            raise OtherRows.of(self._task)
        return self._attempt

    def _send(self, attempt: _Attempt, batches: dict[int, list[Buffer]]) -> None:
        if new := tuple(batches.keys() - attempt.partitions):
            self._steps.take(AddPartitions(attempt=attempt.id, partitions=new))
            attempt.partitions.update(new)

        async def send(session: Session) -> None:
            for number, in_order in batches.items():
                for batch in in_order:
                    header = {
                        "attributes": read_header(batch).attributes | TRANSACTIONAL,
                        "producer_id": attempt.id.id,
                        "producer_epoch": attempt.id.epoch,
                        "base_sequence": attempt.sequences[number],
                    }
                    await session.retrying(
                        partial(self._batches.post, session, number, batch, **header)
                    )
                    attempt.sequences[number] += read_header(batch).record_count
                    attempt.size_bytes += len(batch)

        self._steps.broker.connection.run(send, RETRY_SECONDS)

    def _finish(self, commit: bool) -> AttemptId | None:
        if (attempt := self._attempt) is None:
            return None
        self._steps.take(
            FinishAttempt(
                attempt=attempt.id,
                progress=self._passed,
                size_bytes=attempt.size_bytes,
                commit=commit,
            )
        )
        self._close()
        return attempt.id

    def _commit_late(self, which: AttemptId) -> None:
        with self._lock:
            if self._attempt and self._attempt.id == which and not self._attempt.ends_in_chunk:
                try:
                    self._finish(commit=True)
                except TierlogError as error:
                    self._failure = error

    def _check(self) -> None:
        if self._failure:
            raise self._failure

    def _close(self) -> _Attempt | None:
        if self._timer:
            self._timer.cancel()
        attempt, self._attempt = self._attempt, None
        return attempt


def _advanced(progress: Progress, rows: pa.RecordBatch) -> Progress:
    added = int(rows[DIGEST].to_numpy().sum())
    return Progress(progress.rows + len(rows), (progress.digest + added) % 2**63)
