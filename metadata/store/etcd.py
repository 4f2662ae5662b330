"""The metadata store on etcd."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from typing import Any

import grpc
from aetcd import rpc

from metadata.store import (
    PAGE_ITEMS_MAX,
    Condition,
    Event,
    HistoryCompacted,
    Item,
    KeyRange,
    LeaseExpired,
    Operation,
    Put,
    Unchanged,
    WentBack,
)
from metadata.store.etcd_channel import Member
from metadata.store.etcd_members import NEEDS_LEADER, Call, FutureRevision, Members
from metadata.store.limits import check_key_count, check_transaction
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime

DEFAULT_ROOT = "tierlog"
_WATCH_RETRY_SECONDS = 0.1
_DELETE_EVENT = 1
log = logging.getLogger(__name__)


class EtcdStore:
    """Keeps its keys under /`root`/, so that several clusters can share one etcd."""

    def __init__(
        self, runtime: Runtime, addresses: Sequence[str], root: str = DEFAULT_ROOT
    ) -> None:
        self._root = f"/{root}/".encode()
        self._seen_shared = False
        self._members = Members(runtime.clock, addresses, self._root, runtime.tls)
        self._revision = 0
        """The latest that etcd has confirmed to this process."""
        self._etcd_id = 0
        self._went_back = ""

    async def get(self, key: str) -> Item | None:
        reply = await self._range(rpc.RangeRequest(key=self._key(key)))
        return self._only_item(reply)

    async def get_many(self, keys: Sequence[str]) -> list[Item | None]:
        check_key_count(keys)
        request = rpc.TxnRequest(
            success=[
                rpc.RequestOp(request_range=rpc.RangeRequest(key=self._key(key))) for key in keys
            ]
        )
        reply = await self._in_order(
            self._members.read, lambda to: to.kv.Txn(request, metadata=NEEDS_LEADER)
        )
        return [self._only_item(part.response_range) for part in reply.responses]

    async def range(
        self, prefix: str, *, after: str = "", limit: int = PAGE_ITEMS_MAX, revision: int = 0
    ) -> KeyRange:
        start = self._key(max(prefix, after + "\0") if after else prefix)
        reply = await self._range(
            rpc.RangeRequest(key=start, range_end=self._end(prefix), limit=limit, revision=revision)
        )
        return KeyRange([self._item(pair) for pair in reply.kvs], reply.header.revision, reply.more)

    async def transact(
        self, conditions: Sequence[Condition], operations: Sequence[Operation]
    ) -> int | None:
        check_transaction(conditions, operations)
        request = rpc.TxnRequest(
            compare=map(self._comparison, conditions), success=map(self._operation, operations)
        )
        send = self._members.write if operations else self._members.read
        reply = await self._in_order(send, lambda to: to.kv.Txn(request, metadata=NEEDS_LEADER))
        return reply.header.revision if reply.succeeded else None

    async def watch(self, prefix: str, after_revision: int) -> AsyncGenerator[list[Event], None]:
        seen = max(after_revision, 1)
        while True:
            if await self._can_resume(seen):
                member = self._members.current
                async with contextlib.aclosing(self._stream(member, prefix, seen)) as stream:
                    async for events in stream:
                        seen = events[-1].revision
                        yield events
                self._members.distrust(member)
            await asyncio.sleep(_WATCH_RETRY_SECONDS)

    async def grant_lease(self, seconds: int) -> int:
        # A repeat leaves behind a lease with no keys, which expires unnoticed.
        request = rpc.LeaseGrantRequest(TTL=seconds)
        reply = await self._members.read(
            lambda to: to.leases.LeaseGrant(request, metadata=NEEDS_LEADER)
        )
        return int(reply.ID)

    async def refresh_lease(self, lease: int) -> None:
        async def refresh(member: Member) -> int:
            call = member.leases.LeaseKeepAlive(metadata=NEEDS_LEADER)
            try:
                # On a call that has ended, the read raises the cause.
                with contextlib.suppress(asyncio.InvalidStateError):
                    await call.write(rpc.LeaseKeepAliveRequest(ID=lease))
                reply = await call.read()
            finally:
                call.cancel()
            if reply is grpc.aio.EOF:
                raise Unavailable(f"etcd at {member.address} did not answer a lease refresh")
            return int(reply.TTL)

        if await self._members.read(refresh) <= 0:
            raise LeaseExpired(f"lease {lease} has expired")

    def refresh_lease_blocking(self, lease: int) -> None:
        request = rpc.LeaseKeepAliveRequest(ID=lease)
        if self._members.keep_alive_blocking(request).TTL <= 0:
            raise LeaseExpired(f"lease {lease} has expired")

    async def revoke_lease(self, lease: int) -> None:
        request = rpc.LeaseRevokeRequest(ID=lease)
        with contextlib.suppress(LeaseExpired):
            await self._members.write(
                lambda to: to.leases.LeaseRevoke(request, metadata=NEEDS_LEADER)
            )

    async def compact(self, revision: int) -> None:
        """Compaction takes the history of every key, so a shared etcd is left to its operator."""
        request = rpc.CompactionRequest(revision=revision)
        with contextlib.suppress(HistoryCompacted):
            if not await self._is_shared(revision):
                await self._members.write(lambda to: to.kv.Compact(request, metadata=NEEDS_LEADER))

    async def close(self) -> None:
        await self._members.close()

    async def _is_shared(self, revision: int) -> bool:
        """Whether a key lies outside the root, now or at `revision`, or did at an earlier look."""
        outside = ((b"\0", self._root), (self._end(""), b"\0"))
        for at, (start, end) in itertools.product((0, revision), outside):
            if self._seen_shared:
                break
            request = rpc.RangeRequest(key=start, range_end=end, revision=at, count_only=True)
            if (await self._range(request)).count:
                log.warning("etcd holds keys of others, so its compaction is left to its operator")
                self._seen_shared = True
        return self._seen_shared

    async def _can_resume(self, seen: int) -> bool:
        """etcd itself accepts a watch that starts at the compacted revision, but may have
        forgotten that revision's deletes. Reading the revision before it rules that out."""
        try:
            await self._range(rpc.RangeRequest(key=self._root, revision=seen, count_only=True))
        except FutureRevision:
            raise HistoryCompacted(f"the metadata is behind revision {seen}") from None
        except HistoryCompacted:
            raise
        except Unavailable:
            return False
        return True

    async def _stream(
        self, member: Member, prefix: str, seen: int
    ) -> AsyncGenerator[list[Event], None]:
        """Ends when the member fails or falls silent."""
        create = rpc.WatchCreateRequest(
            key=self._key(prefix), range_end=self._end(prefix), start_revision=seen + 1
        )
        requests = [rpc.WatchRequest(create_request=create)]
        call = member.watches.Watch(iter(requests), metadata=NEEDS_LEADER)
        try:
            while (reply := await self._next_reply(member, call)) is not grpc.aio.EOF:
                if reply.compact_revision:
                    raise HistoryCompacted(f"revisions before {reply.compact_revision} are gone")
                if reply.canceled:
                    return
                if reply.events:
                    yield [self._event(event) for event in reply.events]
        finally:
            call.cancel()

    async def _next_reply(self, member: Member, call: Any) -> Any:
        # Cancelling a read would end the stream, so it waits in a task of its own.
        reading = asyncio.ensure_future(_read_or_end(call))
        try:
            silence = self._members.silence(member)
            await asyncio.wait([reading, silence], return_when=asyncio.FIRST_COMPLETED)
            return reading.result() if reading.done() and not reading.cancelled() else grpc.aio.EOF
        finally:
            reading.cancel()

    async def _range(self, request: Any) -> Any:
        return await self._in_order(
            self._members.read, lambda to: to.kv.Range(request, metadata=NEEDS_LEADER)
        )

    async def _in_order(self, send: Callable[[Call], Awaitable[Any]], call: Call) -> Any:
        """A linearizable call sees all that was confirmed before it. If not, etcd was replaced
        under this process, which then believes it no more."""
        if not self._went_back:
            known = self._revision
            reply = await send(call)
            header = reply.header
            if header.revision < known:
                self._went_back = f"etcd is at revision {header.revision}, and had reached {known}"
            elif self._etcd_id not in (0, header.cluster_id):
                self._went_back = "another etcd cluster now answers at its addresses"
            else:
                self._revision = max(self._revision, header.revision)
                self._etcd_id = header.cluster_id
                return reply
        raise WentBack.because(self._went_back)

    def _key(self, key: str) -> bytes:
        return self._root + key.encode()

    def _end(self, prefix: str) -> bytes:
        return self._key(prefix) + b"\xff"  # no UTF-8 text holds this byte

    def _comparison(self, condition: Condition) -> Any:
        key, revision = self._key(condition.key), condition.revision
        if isinstance(condition, Unchanged):
            return rpc.Compare(key=key, target=rpc.Compare.MOD, mod_revision=revision)
        return rpc.Compare(key=key, target=rpc.Compare.CREATE, create_revision=revision)

    def _operation(self, operation: Operation) -> Any:
        key = self._key(operation.key)
        if isinstance(operation, Put):
            put = rpc.PutRequest(key=key, value=operation.value, lease=operation.lease)
            return rpc.RequestOp(request_put=put)
        return rpc.RequestOp(request_delete_range=rpc.DeleteRangeRequest(key=key))

    def _item(self, pair: Any) -> Item:
        key = pair.key[len(self._root) :].decode()
        return Item(key, pair.value, pair.mod_revision, pair.create_revision, pair.lease)

    def _only_item(self, reply: Any) -> Item | None:
        return self._item(reply.kvs[0]) if reply.kvs else None

    def _event(self, event: Any) -> Event:
        item = self._item(event.kv)
        return Event(item.key, item.revision, None if event.type == _DELETE_EVENT else item)


async def _read_or_end(call: Any) -> Any:
    try:
        return await call.read()
    except grpc.aio.AioRpcError:
        return grpc.aio.EOF
