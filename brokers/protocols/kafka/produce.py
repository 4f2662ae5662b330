"""Produce. A batch for a partition that is already owned is appended without a task."""

import asyncio
import contextlib
from functools import partial

from brokers.log import errors as appends
from brokers.log.partition import Appended, Partition
from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.memory.decoding import inspect
from brokers.ownership.routing import is_refusal
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import CODES, Code, Codes, Refusal, error_code, error_message
from brokers.protocols.kafka.decoding import Malformed
from brokers.protocols.kafka.produce_response import Result, encode_response
from brokers.transactions import errors as transactions
from tierlog.errors import NotOwner, OutcomeUnknown, TierlogError, Unavailable
from tierlog.records.batch import Batch, BatchHeader, is_compressed, read_header
from tierlog.records.errors import InflatesTooFar
from tierlog.records.validate import validate
from tierlog.schemas.errors import RecordDoesNotFit

BATCHES_MAX = 10_000
TIMEOUT_SECONDS_MIN = 1
TIMEOUT_SECONDS_MAX = 120
INLINE_COMPRESSED_BYTES_MAX = 64 << 10
INLINE_INFLATED_BYTES_MAX = 256 << 10
INLINE_SECONDS_MAX = 0.005
"""For one request. Its later compressed batches go to a thread."""

PRODUCE_CODES: Codes = {
    **CODES,
    Unavailable: Code.NOT_ENOUGH_REPLICAS,
    RecordDoesNotFit: Code.INVALID_RECORD,
    appends.TooLarge: Code.MESSAGE_TOO_LARGE,
    appends.OutOfOrderSequence: Code.OUT_OF_ORDER_SEQUENCE_NUMBER,
    appends.StaleProducerEpoch: Code.INVALID_PRODUCER_EPOCH,
    appends.UnknownProducer: Code.UNKNOWN_PRODUCER_ID,
    appends.TransactionOpen: Code.INVALID_TXN_STATE,
    transactions.ProducerFenced: Code.INVALID_PRODUCER_EPOCH,
    transactions.UnknownTransaction: Code.INVALID_TXN_STATE,
    transactions.InvalidTransactionState: Code.INVALID_TXN_STATE,
}


def handle(call: Call, request: Message) -> asyncio.Future[Message]:
    return _Produce(call, request).response


class _Produce:
    def __init__(self, call: Call, request: Message) -> None:
        self._call = call
        self._version = call.version
        self._acks = request.acks
        self._loop = loop = asyncio.get_running_loop()
        self.response: asyncio.Future[Message] = loop.create_future()
        self._left = sum(len(topic.partition_data) for topic in request.topic_data) + 1
        if self._left > BATCHES_MAX + 1:
            raise Malformed(f"a Produce request holds more than {BATCHES_MAX} batches")
        self._error: TierlogError | None = None
        self._topics: list[tuple[str, list[Result]]] = []
        self._accepted_bytes = 0
        seconds = min(max(request.timeout_ms / 1000, TIMEOUT_SECONDS_MIN), TIMEOUT_SECONDS_MAX)
        self._began = loop.time()
        self._deadline = self._began + seconds
        self._timer = loop.call_at(self._deadline, self._time_out)
        for topic in request.topic_data:
            results = []
            for data in topic.partition_data:
                results.append(result := Result(data.index))
                try:
                    self._begin(topic.name, data.records or memoryview(b""), result)
                except TierlogError as error:
                    self._refuse(result, error)
            self._topics.append((topic.name, results))
        owed = call.broker.tenants.produced(call.metered, self._accepted_bytes)
        self._throttle_ms = call.throttle(owed)
        self._count_done()

    def _begin(self, name: str, data: memoryview, result: Result) -> None:
        if self._acks not in (-1, 0, 1):
            raise Refusal(Code.INVALID_REQUIRED_ACKS, f"acks is 0, 1 or -1, not {self._acks}")
        namespace = self._call.namespace(name)
        try:
            self._admit(namespace, name, data, result)
        except TierlogError as error:
            self._refuse_unless_stored(namespace, name, data, result, error)

    def _admit(self, namespace: str, name: str, data: memoryview, result: Result) -> None:
        call, lane = self._call, (name, result.number)
        call.broker.tenants.check_write(namespace)
        self._accepted_bytes += len(data)
        batch = self._validate_inline(data)
        topic = call.broker.topics.get(namespace, name)
        partition = topic and call.broker.owners.owned(topic.partition(result.number))
        checks_keys = batch and batch.header.codec and partition and partition.keys
        checks_more = checks_keys or (topic and topic.settings.validates_values)
        if batch and partition and not checks_more and call.lanes.is_clear(lane):
            self._append(partition, batch, result)
        else:
            later = partial(self._append_later, namespace, name, data, batch, result)
            call.lanes.enqueue(lane, later)

    def _validate_inline(self, data: memoryview) -> Batch | None:
        if not is_compressed(data):
            return validate(data)
        in_time = self._loop.time() < self._began + INLINE_SECONDS_MAX
        if in_time and len(data) <= INLINE_COMPRESSED_BYTES_MAX:
            with contextlib.suppress(InflatesTooFar):
                return validate(data, INLINE_INFLATED_BYTES_MAX)
        return None

    async def _append_later(
        self, namespace: str, name: str, data: memoryview, batch: Batch | None, result: Result
    ) -> None:
        broker = self._call.broker
        try:
            async with asyncio.timeout_at(self._deadline):
                topic = await broker.topics.find(namespace, name)
                partition = await broker.owners.take(topic, result.number)
                blocking = broker.runtime.blocking
                with broker.budget.for_request(namespace) as memory:
                    if batch is None:
                        batch = await inspect(blocking, memory, validate, data)
                    if partition.keys and batch.header.codec:
                        batch = await inspect(blocking, memory, partition.check_keys, batch)
                    if topic.settings.validates_values:
                        await broker.schemas.check(topic, batch, memory)
            if not self.response.done():
                self._append(partition, batch, result)
        except TimeoutError:
            self._refuse(result, NotOwner(f"partition {result.number} of {name!r} is not ready"))
        except TierlogError as error:
            self._refuse_unless_stored(namespace, name, data, result, error)

    def _refuse_unless_stored(
        self, namespace: str, name: str, data: memoryview, result: Result, error: TierlogError
    ) -> None:
        """A limit may have changed since a first try whose acknowledgement was lost."""
        broker = self._call.broker

        async def first_try(header: BatchHeader) -> Appended:
            topic = await broker.topics.find(namespace, name)
            partition = await broker.owners.take(topic, result.number)
            if found := await partition.find_first_try(header):
                return found
            raise error

        with contextlib.suppress(TierlogError):
            if is_refusal(error) and (header := read_header(data)).producer_id >= 0:
                found = broker.tasks.attempt(first_try(header))
                found.add_done_callback(partial(self._appended, result))
                return
        self._refuse(result, error)

    def _append(self, partition: Partition, batch: Batch, result: Result) -> None:
        if batch.header.transactional:
            appended = self._call.broker.transactions.append(partition, batch)
        else:
            appended = partition.append(batch, surely_new=self._is_surely_new(batch))
        # Java's producer compares this with its last offset when it is told UNKNOWN_PRODUCER_ID.
        result.start_offset = partition.owned_record.record.start_offset
        appended.add_done_callback(partial(self._appended, result))

    def _is_surely_new(self, batch: Batch) -> bool:
        """A first try would still be remembered, even by a clock that is minutes off.

        Sequence 0 passes too: it is how a client starts over, so refusing it would stop that one.
        """
        age_ms = self._call.broker.runtime.clock.now_ms() - batch.max_timestamp_ms
        return batch.header.base_sequence == 0 or abs(age_ms) < REMEMBERED_SECONDS * 1000 // 2

    def _appended(self, result: Result, appended: asyncio.Future[Appended]) -> None:
        try:
            result.offset, result.append_time_ms = appended.result()
        except asyncio.CancelledError:
            self._refuse(result, OutcomeUnknown("the broker is stopping"))
        except TierlogError as error:
            self._refuse(result, error)
        else:
            result.error_code = Code.NONE
            self._count_done()

    def _refuse(self, result: Result, error: TierlogError) -> None:
        self._error = error
        self._call.broker.monitor.meters.failed("kafka", "Produce", error.code)
        result.error_code = error_code(error, PRODUCE_CODES)
        result.error_message = error_message(error)
        self._count_done()

    def _count_done(self) -> None:
        self._left -= 1
        if not self._left:
            self._timer.cancel()
            self._respond()

    def _time_out(self) -> None:
        self._error = OutcomeUnknown("a write was not acknowledged in time")
        self._respond()

    def _respond(self) -> None:
        if not self.response.done():
            # With acks=0, a closed connection is the only way to tell the client of an error.
            reply = [encode_response(self._version, self._topics, self._throttle_ms)]
            self.response.set_result(reply if self._acks else self._error)
