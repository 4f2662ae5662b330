"""Who owns which partition, and this broker's taking and leaving of them."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from typing import NamedTuple

from bookies.client.recovery import NeedsOperator
from bookies.client.rollback_check import RollbackCheck
from brokers.log.context import LogContext
from brokers.log.partition import Partition
from brokers.log.producers import Producers
from brokers.log.receipts import Receipts
from brokers.log.takeover import Claimant, claim, close_open_segment
from brokers.ownership.catalog import Catalog
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import BrokerNode, choose
from metadata.store import Delete, Item, Unchanged
from metadata.store.watch_cache import WatchCache, stored
from metadata.topics.partitions import OWNERS, Loaded, Owner, owner_key
from metadata.topics.subscriptions import served_partition
from metadata.topics.topic import Topic, is_internal
from tierlog.errors import Fenced, NotFound, NotOwner, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.rpc import Method
from tierlog.runtime.rpc_client import RpcClient

TAKEOVERS_AT_ONCE_MAX = 128
HANDOVERS_AT_ONCE_MAX = 2
"""Few, since a partition pauses from its turn's start to its end. The rest go on meanwhile."""
_RELEASE_SECONDS_MAX = 0.25
_OFFER_SECONDS_MAX = 0.5
_RETRY_SECONDS = 0.25
_OPERATOR_RETRY_SECONDS = 10.0
OFFER = Method("owner.offer", tuple[Topic, int], int)
"""Take this partition now. Returns its epoch."""
log = logging.getLogger(__name__)


class Held(NamedTuple):
    owner: Owner
    revision: int


class Failure(NamedTuple):
    error: TierlogError
    retry_at: float


class Owners:
    def __init__(
        self,
        context: LogContext,
        membership: Membership[BrokerNode],
        topics: Catalog,
        peers: RpcClient,
    ) -> None:
        self.cache = WatchCache(context.store, OWNERS, _decode_held, self._held_changed)
        self.failures: dict[PartitionId, Failure] = {}
        """Of the latest takeovers that failed."""
        self.stopping = False
        self.takeovers = 0
        self.rollback_check = RollbackCheck(context.pool)
        self.close_listeners: list[Callable[[Partition], None]] = []
        self._context = context
        self._membership = membership
        self._topics = topics
        self._peers = peers
        self._brokers = context.pool.nodes.brokers
        self._owned: dict[PartitionId, Partition] = {}
        self._taking: dict[PartitionId, asyncio.Future[Partition]] = {}
        self._missed: dict[PartitionId, Loaded] = {}
        """The latest record that the watch brought during a takeover."""
        self._released: dict[str, int] = {}
        self._turns = asyncio.Semaphore(TAKEOVERS_AT_ONCE_MAX)
        self._handover_turns = asyncio.Semaphore(HANDOVERS_AT_ONCE_MAX)

    @property
    def id(self) -> int:
        """This broker's."""
        return self._membership.record.id

    def owned(self, partition: PartitionId) -> Partition | None:
        return self._owned.get(partition)

    def all_owned(self) -> list[Partition]:
        return list(self._owned.values())

    def is_here(self, partition: PartitionId) -> bool:
        return partition in self._owned or partition in self._taking

    def leader(self, partition: PartitionId) -> BrokerNode | None:
        """The owner, or the broker that will take the partition on first use."""
        if (here := self._owned.get(partition)) and not here.leaving:
            return self._membership.record
        held = self.cache.values.get(str(partition))
        if held and held.owner.broker != self.id:
            return self._brokers.get(str(held.owner.broker)) or self.default_owner(partition)
        return self.default_owner(partition)

    def default_owner(self, partition: PartitionId) -> BrokerNode | None:
        """The log of a partition's cursors goes where that partition goes."""
        placed_as = served_partition(partition) or partition
        staying = [name for name, node in self._brokers.items() if not node.draining]
        names = staying or list(self._brokers)
        name = names[0] if len(names) == 1 else choose(str(placed_as), names)
        return self._brokers[name] if name else None

    async def take(self, topic: Topic, number: int) -> Partition:
        """The partition, if it is this broker's. Callers share one takeover."""
        partition_id = topic.partition(number)
        partition = self._owned.get(partition_id)
        if partition is None and self._is_on_its_way(partition_id):
            # Sent back to the old owner, a client would pause for longer than the handover takes.
            with contextlib.suppress(Unavailable):
                await self.cache.until(
                    lambda: not self._is_on_its_way(partition_id), _RELEASE_SECONDS_MAX
                )
            partition = self._owned.get(partition_id)
        if partition is None:
            partition = await asyncio.shield(self.start_taking(topic, partition_id))
        if partition.leaving:
            raise NotOwner(f"partition {number} of {topic.name!r} is moving to another broker")
        if is_internal(partition_id) and partition.topic is not topic:
            partition.configure(topic)
        return partition

    def start_taking(
        self, topic: Topic, partition: PartitionId, salvage: bool = False
    ) -> asyncio.Future[Partition]:
        if taking := self._taking.get(partition):
            return taking
        leader = self.leader(partition)
        if self.stopping or leader is None or leader.id != self.id:
            raise NotOwner(f"partition {partition.number} of {topic.name!r} is another broker's")
        failure = self.failures.get(partition)
        if failure and not salvage and self._now() < failure.retry_at:
            raise type(failure.error)(str(failure.error))
        taking = self._context.tasks.attempt(self._take(topic, partition, salvage))
        self._taking[partition] = taking
        return taking

    async def hand_over(self, partition: Partition) -> None:
        async with self._handover_turns:
            in_use = not partition.idle_seconds
            await partition.hand_over()
            held = self.cache.values.get(str(partition.id))
            if held and held.owner.epoch == partition.epoch:
                with contextlib.suppress(TierlogError):
                    await self.release(partition.id, held)
                    if in_use:
                        await self._offer(partition)

    async def release(self, partition: PartitionId, held: Held) -> None:
        """Once only, however long the watch takes to show it."""
        if self._released.get(str(partition)) != held.revision:
            key = owner_key(partition)
            await self._context.store.transact([Unchanged(key, held.revision)], [Delete(key)])
            if self.cache.values.get(str(partition)) == held:
                self._released[str(partition)] = held.revision

    def record_changed(self, partition: PartitionId, loaded: Loaded) -> None:
        if partition in self._owned:
            self._owned[partition].owned_record.observe(*loaded)
        elif partition in self._taking:
            self._missed[partition] = loaded

    def close_all(self, reason: str) -> None:
        for partition in self.all_owned():
            partition.close(reason)

    async def _offer(self, partition: Partition) -> None:
        """The heir need not wait for a client, and handovers go no faster than it takes them."""
        heir = self.default_owner(partition.id)
        if heir and heir.id != self.id:
            offered = (partition.topic, partition.id.number)
            await self._peers.call(heir.rpc_address, OFFER, offered, _OFFER_SECONDS_MAX)

    async def take_offered(self, offered: tuple[Topic, int]) -> int:
        return (await self.take(*offered)).epoch

    async def _take(self, topic: Topic, partition_id: PartitionId, salvage: bool) -> Partition:
        try:
            async with self._turns:
                partition = await self._take_over(topic, partition_id, salvage)
        except (Fenced, NotOwner, NotFound) as error:
            self.failures.pop(partition_id, None)
            raise (NotOwner(str(error)) if isinstance(error, Fenced) else error) from None
        except TierlogError as error:
            raise self._failed(partition_id, error) from error
        finally:
            del self._taking[partition_id]
            missed = self._missed.pop(partition_id, None)
        self.failures.pop(partition_id, None)
        self._owned[partition_id] = partition
        self.takeovers += 1
        partition.on_close(lambda: self._forget(partition_id))
        if missed:
            partition.owned_record.observe(*missed)
        return partition

    async def _take_over(self, topic: Topic, partition: PartitionId, salvage: bool) -> Partition:
        context, lease = self._context, self._membership.lease
        if not lease:
            raise NotOwner("this broker is waiting for a new lease")
        await self.rollback_check.require()
        claimant = Claimant(self.id, lease)
        owned_record, (topic, revision) = await claim(context.records, partition, topic, claimant)
        sealed_offset = owned_record.record.next_offset
        await close_open_segment(context, owned_record, salvage)
        receipts = await Receipts.load(
            context, owned_record, Producers(owned_record.record.producers)
        )
        if topic.id in self._topics.by_id:
            # With an older view, it could take keys that the owner before it has refused.
            await self._topics.cache.reach(revision)
        if self._membership.lease != lease or self.stopping:
            raise NotOwner("this broker lost its lease during the takeover")
        taken = Partition(context, self._topics.by_id.get(topic.id, topic), owned_record, receipts)
        if owned_record.record.next_offset > sealed_offset:
            taken.expect_writes()
        return taken

    def _failed(self, partition: PartitionId, error: TierlogError) -> TierlogError:
        if isinstance(error, OutcomeUnknown):
            # Whatever became of the takeover, the caller's own request has changed nothing.
            error = Unavailable(str(error))
        before = self.failures.get(partition)
        if before is None or type(before.error) is not type(error):
            log.warning("cannot take partition %s: %s", partition, error)
        seconds = _OPERATOR_RETRY_SECONDS if isinstance(error, NeedsOperator) else _RETRY_SECONDS
        self.failures[partition] = Failure(error, self._now() + seconds)
        return error

    def _is_on_its_way(self, partition: PartitionId) -> bool:
        held = self.cache.values.get(str(partition))
        if held is None or held.owner.broker == self.id:
            return False
        default = self.default_owner(partition)
        return default is not None and default.id == self.id

    def _held_changed(self, name: str, old: Held | None, new: Held | None) -> None:
        self._released.pop(name, None)

    def _forget(self, partition: PartitionId) -> None:
        closed = self._owned.pop(partition)
        for listener in self.close_listeners:
            listener(closed)

    def _now(self) -> float:
        return self._context.runtime.clock.monotonic()


def _decode_held(item: Item) -> Held:
    return Held(stored(Owner)(item), item.revision)
