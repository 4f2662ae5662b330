"""A connection's writes to this broker's partitions, each with an outcome of its own.

A batch for a partition that is already owned is appended without a task or a future.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import msgspec

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.admission import Admission, is_refusal
from brokers.core.lanes import Lanes
from brokers.log.partition import Appended, Partition
from brokers.memory.decoding import inspect
from tierlog.errors import NotOwner, OutcomeUnknown, TierlogError
from tierlog.records.batch import Batch, BatchHeader, is_compressed, read_header
from tierlog.records.errors import InflatesTooFar
from tierlog.records.validate import validate
from tierlog.runtime.deadlines import Deadlines
from tierlog.runtime.outcome import pass_on

INLINE_COMPRESSED_BYTES_MAX = 64 << 10
INLINE_INFLATED_BYTES_MAX = 256 << 10
INLINE_SECONDS_MAX = 0.005
"""For one request. Its later compressed batches go to a thread."""
_PRODUCE = Needs.PRODUCE


class _Request(msgspec.Struct, eq=False):
    namespace: str
    began: float
    deadline: float
    deadlines: Deadlines["_Request"]
    done: Callable[[float], None] | None
    is_single: bool
    """Only after such a request does the same partition's next batch follow closely."""
    left: int
    joins: str | None
    pause_seconds: float = 0

    def count_done(self) -> None:
        self.left -= 1
        if not self.left:
            self.end()

    def end(self) -> None:
        done, self.done = self.done, None  # It refers to the writes, and they to this.
        if done:
            self.deadlines.discard(self)
            done(self.pause_seconds)


class Write(msgspec.Struct):
    """A batch as it came, and what became of it. With no offset and no error, that is unknown."""

    topic: str
    number: int
    data: memoryview
    offset: int = -1
    append_time_ms: int = -1
    start_offset: int = -1
    """Of the partition."""
    error: TierlogError | None = None
    is_first: bool = False
    """Of its producer's epoch."""
    request: _Request | None = None

    def done(self) -> bool:
        return self.request is None

    def set_result(self, appended: Appended) -> None:
        self.offset, self.append_time_ms = appended
        request, self.request = self.request, None
        if request:
            request.count_done()

    def set_exception(self, error: Exception) -> None:
        self.error = error if isinstance(error, TierlogError) else OutcomeUnknown(str(error))
        self.set_result(Appended(-1, -1))


class PublishSession:
    """The order of the calls is the order within each partition."""

    def __init__(self, admission: Admission, number: int, pause: Callable[[float], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._admission = admission
        self._number = number
        self._pause = pause
        self._lanes = Lanes(admission.tasks)
        self._deadlines = Deadlines(_Request.end)

    @property
    def full(self) -> bool:
        """So many batches wait for their turn that no more should come."""
        return self._lanes.full

    def publish(
        self,
        caller: Caller,
        writes: Sequence[Write],
        seconds: float,
        done: Callable[[float], None],
        joins: str | None = None,
    ) -> None:
        """Calls `done` once, when all have an outcome or `seconds` have passed, perhaps at once.

        It gets the seconds for which the connection is paused. `joins` is a transactional id, if
        the writes add their partitions to its transaction.
        """
        namespace, tenants, now = caller.namespace, self._admission.tenants, self.loop.time()
        deadline, accepted_bytes = now + seconds, 0
        count = len(writes)
        request = _Request(
            namespace, now, deadline, self._deadlines, done, count == 1, count + 1, joins
        )
        self._deadlines.add(request, deadline)
        for write in writes:
            write.request = request
            try:
                caller.require(_PRODUCE, namespace, write.topic)
            except TierlogError as error:
                write.set_exception(error)
                continue
            try:
                tenants.check_write(namespace)
                accepted_bytes += len(write.data)
                self._admit(request, write)
            except TierlogError as error:
                self._refuse_unless_stored(namespace, write, error)
        metered = accepted_bytes or caller.may(_PRODUCE, namespace)
        if metered and (pause_seconds := tenants.produced(namespace, accepted_bytes)):
            request.pause_seconds = pause_seconds
            self._pause(pause_seconds)
        request.count_done()

    def close(self) -> None:
        """Once no request is open."""
        self._deadlines.clear()

    def _admit(self, request: _Request, write: Write) -> None:
        admission, lane, data = self._admission, (write.topic, write.number), write.data
        batch = self._validate_inline(request, data) if is_compressed(data) else validate(data)
        topic = admission.topics.get(request.namespace, write.topic)
        partition = topic and admission.owners.owned(topic.partition(write.number))
        checks_keys = partition and partition.keys and batch and batch.header.codec
        checks_more = checks_keys or (partition and partition.settings.validates_values)
        if batch and partition and not checks_more and self._lanes.is_clear(lane):
            self._append(request, write, partition, batch)
        else:
            self._lanes.enqueue(lane, partial(self._append_later, request, write, batch))

    def _validate_inline(self, request: _Request, data: memoryview) -> Batch | None:
        in_time = self.loop.time() < request.began + INLINE_SECONDS_MAX
        if in_time and len(data) <= INLINE_COMPRESSED_BYTES_MAX:
            with contextlib.suppress(InflatesTooFar):
                return validate(data, INLINE_INFLATED_BYTES_MAX)
        return None

    async def _append_later(self, request: _Request, write: Write, batch: Batch | None) -> None:
        admission, blocking = self._admission, self._admission.runtime.blocking
        try:
            async with asyncio.timeout_at(request.deadline):
                topic = await admission.topics.find(request.namespace, write.topic)
                partition = await admission.owners.take(topic, write.number)
                with admission.budget.for_request(request.namespace) as memory:
                    if batch is None:
                        batch = await inspect(blocking, memory, validate, write.data)
                    if partition.keys and batch.header.codec:
                        batch = await inspect(blocking, memory, partition.check_keys, batch)
                    await admission.check(topic, batch, memory)
            if request.done:
                self._append(request, write, partition, batch)
        except TimeoutError:
            late = f"partition {write.number} of {write.topic!r} is not ready"
            write.set_exception(NotOwner(late))
        except TierlogError as error:
            self._refuse_unless_stored(request.namespace, write, error)

    def _refuse_unless_stored(self, namespace: str, write: Write, error: TierlogError) -> None:
        """A limit may have changed since a first try whose acknowledgement was lost."""
        admission = self._admission

        async def first_try(header: BatchHeader) -> Appended:
            topic = await admission.topics.find(namespace, write.topic)
            partition = await admission.owners.take(topic, write.number)
            if found := await partition.find_first_try(header):
                return found
            raise error

        with contextlib.suppress(TierlogError):
            if is_refusal(error) and (header := read_header(write.data)).producer_id >= 0:
                admission.tasks.attempt(first_try(header)).add_done_callback(
                    partial(pass_on, write)
                )
                return
        write.set_exception(error)

    def _append(self, request: _Request, write: Write, partition: Partition, batch: Batch) -> None:
        write.start_offset = partition.owned_record.record.start_offset
        write.is_first = batch.header.base_sequence == 0
        if batch.header.transactional:
            appended = self._admission.append_in_transaction(partition, batch, request.joins)
            appended.add_done_callback(partial(pass_on, write))
        else:
            partition.write(batch, write, b"", self._number, request.is_single)
