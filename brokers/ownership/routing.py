"""Any partition from any broker: each operation goes to the partition's owner."""

import asyncio
import contextlib
from collections.abc import Awaitable
from typing import TypeVar

from brokers.log import calls
from brokers.log.calls import (
    About,
    At,
    Fetch,
    Fetched,
    FirstTry,
    OfKey,
    Recall,
    RecallBackwards,
    Write,
    WriteIf,
    WriteTogether,
)
from brokers.log.context import LogContext
from brokers.log.errors import KeyIndexNotReady, NoKeyIndex
from brokers.log.keyed import AppendResult, Condition, History, KeyedLog, Part
from brokers.log.partition import Appended, Offsets, Partition, Permit, Read
from brokers.log.salvage import salvage
from brokers.ownership.owners import Owners
from brokers.ownership.router import Router
from metadata.topics.topic import Topic
from tierlog import formats
from tierlog.api.events import check_key
from tierlog.api.partitioner import partition_for
from tierlog.errors import Fenced, Unavailable
from tierlog.records.batch import Batch, BatchHeader, read_header
from tierlog.records.entry import parse_entries
from tierlog.runtime.network import Buffer
from tierlog.runtime.rpc import Method

READ_BYTES_MAX = 16 << 20
_CALL_SECONDS = 30.0

Request = TypeVar("Request", bound=About)
Reply = TypeVar("Reply")


def partition_of(topic: Topic, key: bytes) -> int:
    """For the calls about one key."""
    check_indexed(topic)
    check_key(key)
    return partition_for(key, topic.partitions) if topic.partitions > 1 else 0


def check_indexed(topic: Topic) -> None:
    """Until the index is on, some of a key's records may lie in other partitions."""
    if (state := topic.key_index) in ("checking", "indexing"):
        raise KeyIndexNotReady(
            f"the key index of topic {topic.name!r} is not complete yet: see `tierlog topic index`"
        )
    if state == "refused":
        raise NoKeyIndex(
            f"topic {topic.name!r} has no key index, since some of its keys lie in wrong "
            "partitions: see `tierlog topic index`"
        )
    if state != "on":
        raise NoKeyIndex(f"topic {topic.name!r} has no key index: set key.index=true")


def keys_of(partition: Partition, topic: Topic) -> KeyedLog:
    """`topic` is as the broker knew it that chose the partition."""
    check_indexed(partition.topic)
    if partition.keys is None or partition.topic.partitions != topic.partitions:
        raise NoKeyIndex(f"the key index of topic {topic.name!r} was turned off")
    return partition.keys


class Logs:
    def __init__(self, context: LogContext, owners: Owners, router: Router) -> None:
        self._context = context
        self._owners = owners
        self._router = router
        router.serve_bulk(calls.APPEND, self._append)
        router.serve_bulk(calls.APPEND_IF, self._append_if)
        router.serve_bulk(calls.APPEND_TOGETHER, self._append_together)
        router.serve(calls.FIRST_TRY, self._first_try)
        router.serve(calls.VERSION, self._version)
        router.serve(calls.HISTORY, self._history)
        router.serve(calls.HISTORY_BACKWARDS, self._history_backwards)
        router.serve(calls.READ, self._read)
        router.serve(calls.OFFSETS, self._offsets)
        router.serve(calls.FIND_TIME, self._find_time)
        router.serve(calls.SEAL, self._seal)
        router.serve(calls.SEAL_AT_STAGE, self._seal_at_stage)
        router.serve(calls.PERMIT, self._permit)
        router.serve(calls.REVOKE_PERMITS, self._revoke_permits)
        router.serve(calls.SALVAGE, self._salvage)

    async def append(
        self,
        topic: Topic,
        number: int,
        batch: Batch,
        request_id: bytes = b"",
        permit: Permit | None = None,
    ) -> Appended:
        """After an unknown outcome it tries again only with a producer id or a request id."""
        request = Write(
            topic, number, batch.max_timestamp_ms, request_id, batch.min_timestamp_ms, permit
        )
        repeatable = batch.header.producer_id >= 0 or bool(request_id)
        method = calls.APPEND
        if batch.header.transactional:
            formats.require(2, self._context.format.current, "a transaction over HTTP")
            method = calls.APPEND_IN_TRANSACTION
        return await self._route(method, request, batch.data, repeatable)

    async def append_if(
        self, topic: Topic, number: int, condition: Condition, batch: Batch
    ) -> AppendResult:
        request = WriteIf(topic, number, batch.max_timestamp_ms, condition, batch.min_timestamp_ms)
        return await self._route(calls.APPEND_IF, request, batch.data)

    async def append_together(
        self, topic: Topic, number: int, parts: list[Part], batch: Batch
    ) -> dict[bytes, int]:
        """As `KeyedLog.append_together`. A repeat would pass over what the first try stored."""
        if self._context.format.current < 2:
            return {}
        request = WriteTogether(
            topic, number, batch.max_timestamp_ms, parts, batch.min_timestamp_ms
        )
        return await self._route(calls.APPEND_TOGETHER, request, batch.data, repeatable=False)

    async def first_try(
        self, topic: Topic, number: int, header: BatchHeader, request_id: bytes = b""
    ) -> Appended | None:
        """Where the same write is stored already. It stores nothing."""
        if header.producer_id < 0 and not request_id:
            return None
        request = FirstTry(topic, number, header, request_id)
        return next(iter(await self._route(calls.FIRST_TRY, request)), None)

    async def version(self, topic: Topic, key: bytes) -> int:
        """Raises KeyUndecided if a transaction that wrote the key stays open."""
        request = OfKey(topic, partition_of(topic, key), key)
        return await self._route(calls.VERSION, request)

    async def history(
        self, topic: Topic, key: bytes, from_version: int, limit: int, latest: bool = False
    ) -> History:
        request = Recall(topic, partition_of(topic, key), key, from_version, limit, latest)
        return await self._route(calls.HISTORY, request)

    async def history_backwards(
        self, topic: Topic, key: bytes, versions: range, limit: int
    ) -> History:
        formats.require(2, self._context.format.current, "reading a history backwards")
        number = partition_of(topic, key)
        request = RecallBackwards(topic, number, key, versions.start, versions.stop, limit)
        return await self._route(calls.HISTORY_BACKWARDS, request)

    async def read(
        self,
        topic: Topic,
        number: int,
        offset: int,
        bytes_max: int,
        committed_only: bool = False,
        wait_seconds: float = 0,
    ) -> Read:
        bytes_max = min(bytes_max, READ_BYTES_MAX)
        request = Fetch(topic, number, offset, bytes_max, committed_only, wait_seconds)
        found = await self._route(calls.READ, request, seconds=wait_seconds)
        if not found.hot:
            return Read(list(found.parts), found.offsets, found.aborted, [])
        entries = [entry for part in found.parts for entry in parse_entries(part)]
        return Read([entry.batches for entry in entries], found.offsets, found.aborted, entries)

    async def offsets(self, topic: Topic, number: int) -> Offsets:
        return await self._route(calls.OFFSETS, About(topic, number))

    async def find_time(
        self, topic: Topic, number: int, timestamp_ms: int
    ) -> tuple[int, int] | None:
        found = await self._route(calls.FIND_TIME, At(topic, number, timestamp_ms))
        return (found[0], found[1]) if found else None

    async def offset_at(self, topic: Topic, number: int, timestamp_ms: int) -> int:
        """Of the first record that is no older, or else the end, as it was before the search."""
        stable = (await self.offsets(topic, number)).stable
        found = await self.find_time(topic, number, timestamp_ms)
        return found[0] if found else stable

    async def seal(self, topic: Topic, number: int) -> int:
        return await self._route(calls.SEAL, About(topic, number))

    async def seal_at_stage(self, topic: Topic, number: int) -> int:
        """By an owner that knows how far the topic's key index is. Every later owner does too."""
        return await self._route(calls.SEAL_AT_STAGE, About(topic, number))

    async def permit(self, topic: Topic, number: int) -> Permit:
        return await self._route(calls.PERMIT, About(topic, number))

    async def revoke_permits(self, topic: Topic, number: int) -> None:
        await self._route(calls.REVOKE_PERMITS, About(topic, number))

    async def salvage(self, topic: Topic, number: int) -> list[tuple[int, int]]:
        """Give up what is lost. Returns the hot tier's gaps, as (first offset, end offset)."""
        return await self._route(calls.SALVAGE, About(topic, number))

    def _route(
        self,
        method: Method[Request, Reply],
        request: Request,
        payload: Buffer = b"",
        repeatable: bool = True,
        seconds: float = 0,
    ) -> Awaitable[Reply]:
        partition = request.topic.partition(request.number)
        return self._router.ask_owner(
            partition, method, request, _CALL_SECONDS + seconds, payload, repeatable=repeatable
        )

    async def _partition(self, request: About) -> Partition:
        return await self._owners.take(request.topic, request.number)

    async def _keys(self, request: About) -> KeyedLog:
        return keys_of(await self._partition(request), request.topic)

    async def _with_room(self, request: Write | WriteIf | WriteTogether, data: Buffer) -> Batch:
        await self._context.budget.room_for_entry()
        return Batch(
            read_header(data), data, request.value, min_timestamp_ms=request.min_timestamp_ms
        )

    async def _append(self, request: Write, data: Buffer) -> Appended:
        batch = await self._with_room(request, data)
        partition = await self._partition(request)
        if request.permit not in (None, partition.permit):
            raise Fenced("an erasure or a takeover has come between")
        return await partition.append(batch, request.request_id)

    async def _append_if(self, request: WriteIf, data: Buffer) -> AppendResult:
        batch = await self._with_room(request, data)
        return await (await self._keys(request)).append(request.condition, batch)

    async def _append_together(self, request: WriteTogether, data: Buffer) -> dict[bytes, int]:
        batch = await self._with_room(request, data)
        return await (await self._keys(request)).append_together(request.parts, batch)

    async def _first_try(self, request: FirstTry) -> list[Appended]:
        partition = await self._partition(request)
        found = await partition.find_first_try(request.header, request.request_id)
        return [found] if found else []

    async def _version(self, request: OfKey) -> int:
        return await (await self._keys(request)).version(request.key)

    async def _history(self, request: Recall) -> History:
        query = (request.key, request.from_version, request.limit, request.latest)
        return await (await self._keys(request)).history(*query)

    async def _history_backwards(self, request: RecallBackwards) -> History:
        query = (request.key, range(request.from_version, request.before_version), request.limit)
        return await (await self._keys(request)).history_backwards(*query)

    async def _read(self, request: Fetch) -> Fetched:
        partition = await self._partition(request)
        moved = asyncio.Event()
        partition.watch(moved.set)
        query = (request.value, request.bytes_max, request.committed_only)
        try:
            read = await partition.read(*query)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(request.wait_seconds):
                    while request.wait_seconds and not read.batches:
                        await moved.wait()
                        moved.clear()
                        read = await partition.read(*query)
        finally:
            partition.unwatch(moved.set)
        parts = [entry.encoded for entry in read.entries] or [memoryview(b) for b in read.batches]
        return Fetched(read.offsets, read.aborted, bool(read.entries), parts)

    async def _offsets(self, request: About) -> Offsets:
        return await (await self._partition(request)).confirmed_offsets()

    async def _find_time(self, request: At) -> list[int]:
        return list(await (await self._partition(request)).find_time(request.value) or ())

    async def _seal(self, request: About) -> int:
        return await (await self._partition(request)).seal()

    async def _seal_at_stage(self, request: About) -> int:
        partition = await self._partition(request)
        if partition.topic.key_indexing != request.topic.key_indexing:
            raise Unavailable(f"the owner of partition {request.number} has not seen the change")
        return await partition.seal()

    async def _permit(self, request: About) -> Permit:
        return (await self._partition(request)).permit

    async def _revoke_permits(self, request: About) -> Permit:
        partition = await self._partition(request)
        await partition.revoke_permits()
        return partition.permit

    async def _salvage(self, request: About) -> list[tuple[int, int]]:
        partition_id = request.topic.partition(request.number)
        if self._owners.is_here(partition_id) and not self._owners.owned(partition_id):
            raise Unavailable("a takeover of the partition is under way")
        partition = self._owners.owned(partition_id) or await asyncio.shield(
            self._owners.start_taking(request.topic, partition_id, salvage=True)
        )
        return await salvage(self._context, partition)
