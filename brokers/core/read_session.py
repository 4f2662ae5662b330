"""A connection's reads from this broker's partitions, for a client that finds the owner itself."""

from collections.abc import Sequence

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.core.long_poll import LongPoll, Share, Terms
from brokers.core.slow_reads import SlowReads
from brokers.log.context import LogContext
from brokers.log.partition import Offsets, Partition
from brokers.log.producers import ActiveProducer
from brokers.memory.pool import Reservation
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.tenants.service import Tenants
from metadata.topics.topic import UnknownTopic
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.errors import Forbidden, TierlogError

__all__ = ["ActiveProducer", "ReadSession"]


class ReadSession:
    """Topics are those of the caller's own namespace."""

    def __init__(
        self,
        context: LogContext,
        topics: Catalog,
        owners: Owners,
        tenants: Tenants,
        reply: Reservation,
    ) -> None:
        self._budget = context.budget
        self._cold = context.cold
        self._topics = topics
        self._owners = owners
        self._tenants = tenants
        self._reply = reply
        self._slow = SlowReads(context.tasks, context.budget, reply)

    async def poll(self, caller: Caller, shares: Sequence[Share], terms: Terms) -> float:
        """Fill in the shares, which then count in the reply's memory.

        Returns the seconds for which the consumer must pause. Raises Throttled or NoRoom.
        """
        namespace, tenants, reply = caller.namespace, self._tenants, self._reply
        payer = namespace if caller.may(Needs.CONSUME, namespace) else ""
        await tenants.admit_read(payer)
        room_bytes = self._budget.room_bytes(reply.account) // 4
        bytes_max = max(1, min(tenants.read_bytes_max(payer, terms.bytes_max), room_bytes))
        terms = terms._replace(bytes_min=min(terms.bytes_min, bytes_max), bytes_max=bytes_max)
        poll = LongPoll(self._owners, self._slow, reply, terms)
        for share in shares:
            try:
                caller.require(Needs.CONSUME, namespace, share.topic)
                if (topic := self._topics.get(namespace, share.topic)) is None:
                    raise UnknownTopic.named(share.topic)
                poll.add(share, topic)
            except TierlogError as error:
                poll.fail(share, error)
        await poll.run()
        await reply.grow(sum(share.size for share in shares) - reply.size_bytes)
        for share in shares:
            if not caller.may(Needs.CONSUME, namespace, share.topic):
                share.error, share.size = Forbidden("the grant has gone during the wait"), 0
        return tenants.consumed(payer, sum(share.size for share in shares))

    async def offsets(self, caller: Caller, name: str, number: int) -> Offsets:
        return await (await self._take(caller, name, number)).confirmed_offsets()

    async def find_time(
        self, caller: Caller, name: str, number: int, timestamp_ms: int, committed_only: bool
    ) -> tuple[int, int] | None:
        """The offset and time of the first record with that time or a later one."""
        partition = await self._take(caller, name, number)
        _, stable, end = await partition.confirmed_offsets()
        found = await partition.find_time(timestamp_ms)
        return found if found and found[0] < (stable if committed_only else end) else None

    async def find_latest(
        self, caller: Caller, name: str, number: int, committed_only: bool
    ) -> tuple[int, int] | None:
        """The offset and time of the first of the records with the largest time."""
        partition = await self._take(caller, name, number)
        return await partition.find_latest(committed_only)

    async def hot_offset(self, caller: Caller, name: str, number: int) -> int:
        """The first that is still on the bookies."""
        partition = await self._take(caller, name, number)
        start, _, _ = await partition.confirmed_offsets()
        return max(start, partition.owned_record.record.hot_offset)

    async def offloaded(self, caller: Caller, name: str, number: int) -> range:
        """The offsets that are in the bucket. They begin where the log does."""
        partition = await self._take(caller, name, number)
        start, _, end = await partition.confirmed_offsets()
        manifest = await self._manifest(partition)
        return range(start, min(max(start, manifest.end_offset), end) if manifest else start)

    async def producers(
        self, caller: Caller, name: str, number: int, idle_max: int
    ) -> list[ActiveProducer]:
        partition = await self._take(caller, name, number)
        await partition.confirmed_offsets()
        return partition.producers(idle_max)

    def close(self) -> None:
        self._slow.drop_all()

    async def _manifest(self, partition: Partition) -> Manifest | None:
        return await self._cold.manifest(ColdPartition(partition.topic.namespace, *partition.id))

    async def _take(self, caller: Caller, name: str, number: int) -> Partition:
        caller.require(Needs.DESCRIBE, caller.namespace, name)
        return await self._owners.take(await self._topics.find(caller.namespace, name), number)
