"""A connection's writes to this broker's partitions, each with an outcome of its own.

A batch for a partition that is already owned is appended without a task.
"""

import asyncio
import contextlib
import math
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

INLINE_COMPRESSED_BYTES_MAX = 64 << 10
INLINE_INFLATED_BYTES_MAX = 256 << 10
INLINE_SECONDS_MAX = 0.005
"""For one request. Its later compressed batches go to a thread."""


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


class PublishSession:
    """The order of the calls is the order within each partition."""

    def __init__(self, admission: Admission, number: int, pause: Callable[[float], None]) -> None:
        self._admission = admission
        self._number = number
        self._pause = pause
        self._lanes = Lanes(admission.tasks)
        self._open: dict[_Request, None] = {}
        self._timer: asyncio.TimerHandle | None = None
        """One for all requests, since a timer costs as much as a tenth of a small append."""
        self._timer_at = math.inf

    @property
    def full(self) -> bool:
        """So many batches wait for their turn that no more should come."""
        return self._lanes.full

    def publish(
        self, caller: Caller, writes: Sequence[Write], seconds: float, done: Callable[[float], None]
    ) -> None:
        """Calls `done` once, when all have an outcome or `seconds` have passed, perhaps at once.

        It gets the seconds for which the connection is paused.
        """
        namespace = caller.namespace
        request = _Request(
            self._admission, self._number, self._lanes, self._open, namespace, seconds, done
        )
        if request.deadline < self._timer_at:
            self._expire_at(request.deadline)
        accepted_bytes = sum([request.begin(caller, write) for write in writes])
        if accepted_bytes or caller.may(Needs.PRODUCE, namespace):
            request.pause_seconds = self._admission.tenants.produced(namespace, accepted_bytes)
        if request.pause_seconds:
            self._pause(request.pause_seconds)
        request.count_done()

    def _expire_at(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer_at = deadline
        self._timer = asyncio.get_running_loop().call_at(deadline, self._expire)

    def _expire(self) -> None:
        for request in [each for each in self._open if each.deadline <= self._timer_at]:
            request.end()
        self._timer, self._timer_at = None, math.inf
        if self._open:
            self._expire_at(min(each.deadline for each in self._open))

    def close(self) -> None:
        """Once no request is open."""
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf


class _Request:
    def __init__(
        self,
        admission: Admission,
        connection: int,
        lanes: Lanes,
        unfinished: dict["_Request", None],
        namespace: str,
        seconds: float,
        done: Callable[[float], None],
    ) -> None:
        self._began = asyncio.get_running_loop().time()
        self.deadline = self._began + seconds
        self.pause_seconds = 0.0
        self._admission = admission
        self._connection = connection
        self._lanes = lanes
        self._unfinished = unfinished
        self._namespace = namespace
        self._done = done
        self._left = 1
        unfinished[self] = None

    def begin(self, caller: Caller, write: Write) -> int:
        """Returns the bytes that count against the quota."""
        self._left += 1
        accepted_bytes = 0
        try:
            caller.require(Needs.PRODUCE, self._namespace, write.topic)
        except TierlogError as error:
            self._refuse(write, error)
            return 0
        try:
            self._admission.tenants.check_write(self._namespace)
            accepted_bytes = len(write.data)
            self._admit(write)
        except TierlogError as error:
            self._refuse_unless_stored(write, error)
        return accepted_bytes

    def count_done(self) -> None:
        self._left -= 1
        if not self._left:
            self.end()

    def end(self) -> None:
        if self in self._unfinished:
            del self._unfinished[self]
            self._done(self.pause_seconds)

    def _admit(self, write: Write) -> None:
        admission, lane = self._admission, (write.topic, write.number)
        batch = self._validate_inline(write.data)
        topic = admission.topics.get(self._namespace, write.topic)
        partition = topic and admission.owners.owned(topic.partition(write.number))
        checks_keys = batch and batch.header.codec and partition and partition.keys
        checks_more = checks_keys or (topic and topic.settings.validates_values)
        if batch and partition and not checks_more and self._lanes.is_clear(lane):
            self._append(write, partition, batch)
        else:
            self._lanes.enqueue(lane, partial(self._append_later, write, batch))

    def _validate_inline(self, data: memoryview) -> Batch | None:
        if not is_compressed(data):
            return validate(data)
        in_time = asyncio.get_running_loop().time() < self._began + INLINE_SECONDS_MAX
        if in_time and len(data) <= INLINE_COMPRESSED_BYTES_MAX:
            with contextlib.suppress(InflatesTooFar):
                return validate(data, INLINE_INFLATED_BYTES_MAX)
        return None

    async def _append_later(self, write: Write, batch: Batch | None) -> None:
        admission, blocking = self._admission, self._admission.runtime.blocking
        try:
            async with asyncio.timeout_at(self.deadline):
                topic = await admission.topics.find(self._namespace, write.topic)
                partition = await admission.owners.take(topic, write.number)
                with admission.budget.for_request(self._namespace) as memory:
                    if batch is None:
                        batch = await inspect(blocking, memory, validate, write.data)
                    if partition.keys and batch.header.codec:
                        batch = await inspect(blocking, memory, partition.check_keys, batch)
                    await admission.check(topic, batch, memory)
            if self in self._unfinished:
                self._append(write, partition, batch)
        except TimeoutError:
            late = f"partition {write.number} of {write.topic!r} is not ready"
            self._refuse(write, NotOwner(late))
        except TierlogError as error:
            self._refuse_unless_stored(write, error)

    def _refuse_unless_stored(self, write: Write, error: TierlogError) -> None:
        """A limit may have changed since a first try whose acknowledgement was lost."""
        admission = self._admission

        async def first_try(header: BatchHeader) -> Appended:
            topic = await admission.topics.find(self._namespace, write.topic)
            partition = await admission.owners.take(topic, write.number)
            if found := await partition.find_first_try(header):
                return found
            raise error

        with contextlib.suppress(TierlogError):
            if is_refusal(error) and (header := read_header(write.data)).producer_id >= 0:
                found = admission.tasks.attempt(first_try(header))
                found.add_done_callback(partial(self._appended, write))
                return
        self._refuse(write, error)

    def _append(self, write: Write, partition: Partition, batch: Batch) -> None:
        if batch.header.transactional:
            appended = self._admission.append_in_transaction(partition, batch)
        else:
            appended = partition.append(batch, connection=self._connection)
        write.start_offset = partition.owned_record.record.start_offset
        write.is_first = batch.header.base_sequence == 0
        appended.add_done_callback(partial(self._appended, write))

    def _appended(self, write: Write, appended: asyncio.Future[Appended]) -> None:
        try:
            write.offset, write.append_time_ms = appended.result()
        except asyncio.CancelledError:
            write.error = OutcomeUnknown("the broker is stopping")
        except TierlogError as error:
            write.error = error
        self.count_done()

    def _refuse(self, write: Write, error: TierlogError) -> None:
        write.error = error
        self.count_done()
