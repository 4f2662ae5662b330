"""How an atomic append reaches its coordinator, and its parts the owners of their partitions."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from brokers.log.context import LogContext
from brokers.log.keyed import AtomicResult
from brokers.log.parts import AtomicPart
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from brokers.ownership.routing import keys_of
from brokers.transactions.appends import AppendKey
from brokers.transactions.calls import APPEND_ATOMICALLY, APPEND_PART, PartHead, Parts
from brokers.transactions.machine import Producer
from brokers.transactions.markers import Markers
from brokers.transactions.participants import PartitionParticipant
from brokers.transactions.shard import TransactionShard
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.records.batch import Batch, split
from tierlog.runtime.network import Buffer

_CALL_SECONDS = 30.0


class AtomicAppends:
    def __init__(
        self,
        context: LogContext,
        owners: Owners,
        router: Router,
        markers: Markers,
        shard_of: Callable[[AppendKey], Awaitable[TransactionShard]],
    ) -> None:
        self._context = context
        self._owners = owners
        self._router = router
        self._markers = markers
        self._shard_of = shard_of
        router.serve_bulk(APPEND_ATOMICALLY, self._coordinate)
        router.serve_bulk(APPEND_PART, self._append_part)

    async def append(self, topic: Topic, parts: Sequence[AtomicPart]) -> AtomicResult:
        """On any broker. The parts have one request id, and are sorted by partition."""
        self._check_format()
        if len(parts) == 1:
            return await self._send_part(topic, parts[0])
        return await self._ask_coordinator(topic, parts[0].request_id, parts)

    async def first_try(self, topic: Topic, request_id: bytes) -> AtomicResult:
        """Of an append with several parts. It stores nothing."""
        self._check_format()
        return await self._ask_coordinator(topic, request_id, [])

    def _check_format(self) -> None:
        formats.require(2, self._context.format.current, "an atomic append")

    def _ask_coordinator(
        self, topic: Topic, request_id: bytes, parts: Sequence[AtomicPart]
    ) -> Awaitable[AtomicResult]:
        request, data = pack(topic, request_id, parts)
        log = TRANSACTION_LOGS.partition(log_of(*append_key(request)))
        return self._router.ask_owner(log, APPEND_ATOMICALLY, request, _CALL_SECONDS, data)

    def _send_part(self, topic: Topic, part: AtomicPart) -> Awaitable[AtomicResult]:
        request, data = pack(topic, part.request_id, [part])
        partition = topic.partition(part.number)
        return self._router.ask_owner(partition, APPEND_PART, request, _CALL_SECONDS, data)

    async def _coordinate(self, request: Parts, data: Buffer) -> AtomicResult:
        key, parts = append_key(request), _unpack(request, data)
        with self._context.budget.for_request(key.namespace) as memory:
            memory.add(len(data))
            steps = (await self._shard_of(key)).append_steps
            return await steps.take(key, request.topic, parts, self._send_part)

    async def _append_part(self, request: Parts, data: Buffer) -> AtomicResult:
        [part] = _unpack(request, data)
        await self._context.budget.room_for_entry()
        partition = await self._owners.take(request.topic, part.number)
        header, admit = part.batch.header, None
        if header.transactional:
            producer = Producer(header.producer_id, header.producer_epoch)
            admit = partial(self._markers.admit, PartitionParticipant(partition), producer)
        return await keys_of(partition, request.topic).append_part(part, admit)


def append_key(request: Parts) -> AppendKey:
    """A topic that is made anew under the same name has none of the old one's appends."""
    return AppendKey(request.topic.namespace, f"{request.topic.id}/{request.request_id.hex()}")


def pack(topic: Topic, request_id: bytes, parts: Sequence[AtomicPart]) -> tuple[Parts, bytes]:
    heads = [
        PartHead(number, expected, batch.min_timestamp_ms, batch.max_timestamp_ms)
        for number, expected, batch, _ in parts
    ]
    return Parts(topic, request_id, heads), b"".join(each.batch.data for each in parts)


def _unpack(request: Parts, data: Buffer) -> list[AtomicPart]:
    parts = []
    for (number, expected, min_ms, max_ms), each in zip(request.heads, split(data), strict=True):
        batch = Batch(*each, max_ms, min_timestamp_ms=min_ms)
        parts.append(AtomicPart(number, expected, batch, request.request_id))
    return parts
