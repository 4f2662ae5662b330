"""Sends one partition's records in order and in shared batches. A retry stores nothing twice."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator
from typing import NamedTuple

from tierlog.api.limits import (
    BATCH_BYTES_MAX,
    BATCH_OVERHEAD_BYTES,
    RECORD_OVERHEAD_BYTES,
)
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    NewRecord,
    Position,
    Produce,
    Produced,
    Producer,
    from_data,
)
from tierlog.client.sequencing import Sequencer
from tierlog.client.session import Session
from tierlog.errors import Invalid, NotFound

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


class Lane:
    """One request is under way at a time. The chunks that come meanwhile make up the next."""

    def __init__(
        self,
        session: Session,
        turns: asyncio.Semaphore,
        path: str,
        partition: int,
        sequencer: Sequencer,
    ) -> None:
        self.sending: asyncio.Task[None] | None = None
        self._session = session
        self._turns = turns
        self._path = path
        self._partition = partition
        self._sequencer = sequencer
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
        def post(producer: Producer) -> Awaitable[Produced]:
            body = Produce(records=records, partition=self._partition, producer=producer)
            return self._session.call("POST", self._path, Produced, body=body)

        place = self._path, self._partition
        return (await self._sequencer.send(self._session, place, len(records), post)).records


def _fits(count: int, size_bytes: int, bytes_max: int) -> bool:
    return count <= RECORDS_PER_REQUEST_MAX and BATCH_OVERHEAD_BYTES + size_bytes <= bytes_max


def _size_bytes(record: NewRecord) -> int:
    size_bytes = len(from_data(record.key) or b"") + len(from_data(record.value) or b"")
    for header in record.headers:
        name_bytes = len(header.key.encode(errors="replace"))
        size_bytes += _HEADER_OVERHEAD_BYTES + name_bytes + len(from_data(header.value) or b"")
    return RECORD_OVERHEAD_BYTES + size_bytes
