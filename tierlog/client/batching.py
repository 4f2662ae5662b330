"""Sends one partition's records in order and in shared batches. A retry stores nothing twice."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import NamedTuple

from tierlog.api.limits import (
    BATCH_BYTES_MAX,
    BATCH_OVERHEAD_BYTES,
    FORGOTTEN,
    RECORD_OVERHEAD_BYTES,
)
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    NewRecord,
    Position,
    Produce,
    Produced,
    Producer,
    ProducerId,
    from_data,
)
from tierlog.client.session import Session
from tierlog.errors import Invalid, NotFound, OutcomeUnknown

_HEADER_OVERHEAD_BYTES = 10


class Chunk(NamedTuple):
    """Records of one caller, which are stored together or not at all."""

    records: list[NewRecord]
    size_bytes: int


class _Waiting(NamedTuple):
    chunk: Chunk
    stored: asyncio.Future[list[Position]]


def chunks_of(records: Iterable[NewRecord], bytes_max: int) -> Iterator[Chunk]:
    gathered: list[NewRecord] = []
    total_bytes = 0
    for record in records:
        size_bytes = _size_bytes(record)
        if gathered and not _fits(len(gathered) + 1, total_bytes + size_bytes, bytes_max):
            yield Chunk(gathered, total_bytes)
            gathered, total_bytes = [], 0
        gathered.append(record)
        total_bytes += size_bytes
    if gathered:
        yield Chunk(gathered, total_bytes)


async def new_producer_id(session: Session) -> int:
    """An id that is lost on the way is never used, so for the caller this only reads."""
    try:
        return (
            await session.retrying(lambda: session.call("POST", "/v1/producers", ProducerId))
        ).id
    except OutcomeUnknown as error:
        raise session.brokers.unreachable(str(error)) from error


class Lane:
    """One request is under way at a time. The chunks that come meanwhile make up the next."""

    def __init__(
        self,
        session: Session,
        turns: asyncio.Semaphore,
        path: str,
        partition: int,
        first_id: Callable[[], Awaitable[int]],
    ) -> None:
        """`first_id` gives a producer id that this partition has not seen."""
        self.sending: asyncio.Task[None] | None = None
        self._session = session
        self._turns = turns
        self._path = path
        self._partition = partition
        self._unseen_id = first_id
        self._next: Producer | None = None
        self._waiting: deque[_Waiting] = deque()
        self._bytes_max = BATCH_BYTES_MAX

    def send(self, chunk: Chunk, bytes_max: int) -> asyncio.Future[list[Position]]:
        self._bytes_max = bytes_max
        self._waiting.append(_Waiting(chunk, asyncio.get_running_loop().create_future()))
        if self.sending is None:
            self.sending = asyncio.create_task(self._drain())
        return self._waiting[-1].stored

    async def _drain(self) -> None:
        try:
            while self._waiting:
                async with self._turns:
                    await self._store(self._next_batch())
        finally:
            self.sending = None

    def _next_batch(self) -> list[_Waiting]:
        batch: list[_Waiting] = []
        count = size_bytes = 0
        while self._waiting:
            chunk, stored = self._waiting[0]
            if stored.cancelled():
                self._waiting.popleft()
                continue
            count, size_bytes = count + len(chunk.records), size_bytes + chunk.size_bytes
            if batch and not _fits(count, size_bytes, self._bytes_max):
                break
            batch.append(self._waiting.popleft())
        return batch

    async def _store(self, batch: list[_Waiting]) -> None:
        if not batch:
            return
        try:
            positions = await self._post([new for each in batch for new in each.chunk.records])
        except Exception as error:
            if len(batch) > 1 and isinstance(error, Invalid) and not isinstance(error, NotFound):
                # One caller's bad record must not fail the others.
                await self._store(batch[: len(batch) // 2])
                await self._store(batch[len(batch) // 2 :])
                return
            for each in batch:
                if not each.stored.done():
                    each.stored.set_exception(error)
            return
        start = 0
        for chunk, stored in batch:
            if not stored.done():
                stored.set_result(positions[start : start + len(chunk.records)])
            start += len(chunk.records)

    async def _post(self, records: list[NewRecord]) -> list[Position]:
        try:
            return await self._post_once(records)
        except Invalid as error:
            if error.code not in FORGOTTEN:
                raise
        self._next = None
        return await self._post_once(records)

    async def _post_once(self, records: list[NewRecord]) -> list[Position]:
        session = self._session
        if self._next is None:
            self._next = Producer(id=await self._unseen_id(), sequence=0)
            self._unseen_id = lambda: new_producer_id(session)
        # Should this batch stay in doubt, the next one must not pass for its retry.
        producer, self._next = self._next, None
        body = Produce(records=records, partition=self._partition, producer=producer)
        try:
            done = await session.retrying(
                lambda: session.call("POST", self._path, Produced, body=body)
            )
        except Invalid:
            self._next = producer
            raise
        self._next = Producer(id=producer.id, sequence=(producer.sequence + len(records)) % 2**31)
        return done.records


def _fits(count: int, size_bytes: int, bytes_max: int) -> bool:
    return count <= RECORDS_PER_REQUEST_MAX and BATCH_OVERHEAD_BYTES + size_bytes <= bytes_max


def _size_bytes(record: NewRecord) -> int:
    size_bytes = len(from_data(record.key) or b"") + len(from_data(record.value) or b"")
    for header in record.headers:
        name_bytes = len(header.key.encode(errors="replace"))
        size_bytes += _HEADER_OVERHEAD_BYTES + name_bytes + len(from_data(header.value) or b"")
    return RECORD_OVERHEAD_BYTES + size_bytes
