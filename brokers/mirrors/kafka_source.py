"""A Kafka cluster as a mirror's source. Client libraries hand out single records, and so this
speaks the protocol itself."""

import ssl
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, cast
from uuid import UUID

from kafka.protocol import admin, consumer, metadata

from brokers.log.reading import Offsets
from brokers.memory.pool import Reservation
from brokers.mirrors.addresses import kafka_addresses
from brokers.mirrors.batches import first_end, from_fetched
from brokers.mirrors.kafka_connection import Api, KafkaConnection, Message, kafka_error
from brokers.mirrors.source import GroupOffset, Page, SourceTopic, Want
from metadata.jobs.mirrors import Mirror
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime import Blocking
from tierlog.runtime.tasks import each_of, gather, outcomes

FETCH_BYTES = 8 << 20
PARTITION_BYTES = 4 << 20
WAIT_MS = 500
LANES_PER_BROKER = 2
"""One fetches while the other's records are converted."""
MEANINGFUL = (
    "cleanup.policy",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "max.message.bytes",
    "message.timestamp.type",
    "min.compaction.lag.ms",
)
"""These follow even where a topic has them from its brokers' settings."""

_METADATA = Api(metadata.MetadataRequest, metadata.MetadataResponse, 4, 12)
_FETCH_BY_NAME = Api(consumer.FetchRequest, consumer.FetchResponse, 5, 12)
_FETCH = _FETCH_BY_NAME._replace(newest=13)
_LIST_OFFSETS = Api(consumer.ListOffsetsRequest, consumer.ListOffsetsResponse, 2, 7)
_CONFIGS = Api(admin.DescribeConfigsRequest, admin.DescribeConfigsResponse, 0, 4)
_LIST_GROUPS = Api(admin.ListGroupsRequest, admin.ListGroupsResponse, 0, 4)
_OFFSET_FETCH = Api(consumer.OffsetFetchRequest, consumer.OffsetFetchResponse, 2, 7)
_COMMITTING = ("consumer", "streams", "")
"""The kinds of group that have positions."""
_INLINE_WANTS_MAX = 200
_OUT_OF_RANGE = 1
_EARLIEST, _LATEST = -2, -1
_TOPIC_RESOURCE = 2
_FROM_TOPIC, _FROM_DEFAULT = 1, 5

Address = tuple[str, int]
Slot = tuple[str, int]


class _Leader(NamedTuple):
    address: Address
    epoch: int


class KafkaSource:
    def __init__(self, mirror: Mirror, tls: ssl.SSLContext, blocking: Blocking) -> None:
        self._seeds = kafka_addresses(mirror.source)
        self._connect = partial(
            KafkaConnection,
            access=mirror.access,
            tls=tls if mirror.access.tls else None,
            blocking=blocking,
        )
        self._blocking = blocking
        self._connections: dict[tuple[Address, int], KafkaConnection] = {}
        self._brokers: dict[int, Address] = {}
        self._leaders: dict[Slot, _Leader] = {}
        self._answering = self._seeds[0]

    async def names(self) -> list[str]:
        return [topic.name for topic in await self._metadata(None) if not topic.is_internal]

    async def describe(self, names: Collection[str]) -> dict[str, SourceTopic | TierlogError]:
        found: dict[str, SourceTopic | TierlogError] = {}
        for topic in await self._metadata(names):
            if topic.error_code:
                found[topic.name] = kafka_error(topic.error_code)
                continue
            ids = (str(topic.topic_id),) if topic.topic_id and topic.topic_id.int else ()
            found[topic.name] = SourceTopic(topic.name, ids, len(topic.partitions))
            for each in topic.partitions:
                self._leaders.pop(slot := (topic.name, each.partition_index), None)
                if address := self._brokers.get(each.leader_id):
                    self._leaders[slot] = _Leader(address, each.leader_epoch)
        return found

    async def settings(self, names: Collection[str]) -> dict[str, dict[str, str] | TierlogError]:
        resources = [(_TOPIC_RESOURCE, name, None) for name in names]
        reply = await self._ask_any(_CONFIGS, resources=resources)
        return {
            result.resource_name: kafka_error(result.error_code)
            if result.error_code
            else {each.name: each.value for each in result.configs if _is_chosen(each)}
            for result in reply.results
        }

    async def offsets(self, topics: Collection[SourceTopic]) -> dict[Slot, Offsets]:
        led: dict[Address, list[Slot]] = defaultdict(list)
        for slot in ((topic.name, n) for topic in topics for n in range(topic.partitions)):
            if slot not in self._leaders:
                raise Unavailable(f"partition {slot[1]} of {slot[0]!r} has no leader at the source")
            led[self._leaders[slot].address].append(slot)
        found = await gather(self._offsets(self._at(at), slots) for at, slots in led.items())
        return {slot: offsets for some in found for slot, offsets in some.items()}

    async def group_offsets(self) -> dict[str, list[GroupOffset] | TierlogError]:
        await self._metadata(())
        found = await gather(self._groups_at(address) for address in list(self._brokers.values()))
        return {group: offsets for some in found for group, offsets in some.items()}

    def lane_of(self, name: str, number: int) -> Hashable | None:
        leader = self._leaders.get((name, number))
        return leader and (leader.address, 1 + (number + len(name)) % LANES_PER_BROKER)

    def epoch_of(self, name: str, number: int) -> int:
        leader = self._leaders.get((name, number))
        return leader.epoch if leader else -1

    async def fetch(
        self, lane: Hashable, wants: Sequence[Want], memory: Reservation
    ) -> Mapping[Want, Page | TierlogError]:
        connection = self._at(*cast(tuple[Address, int], lane))
        is_large = len(wants) > _INLINE_WANTS_MAX
        topics = await self._blocking(_fetch_topics, wants) if is_large else _fetch_topics(wants)
        reply = await connection.call(
            _FETCH if all(want.topic.ids for want in wants) else _FETCH_BY_NAME,
            memory,
            max_wait_ms=WAIT_MS,
            min_bytes=1,
            max_bytes=FETCH_BYTES,
            isolation_level=1,
            topics=topics,
        )
        if reply.error_code:
            raise kafka_error(reply.error_code)
        # From version 13 on, a reply has a topic's id in place of its name.
        asked = {(key, w.number): w for w in wants for key in (w.topic.name, *w.topic.ids[:1])}
        pages: dict[Want, Page | TierlogError] = {}
        outside = []
        for topic in reply.responses:
            for each in topic.partitions:
                want = asked.get((topic.topic or str(topic.topic_id), each.partition_index))
                if want and each.error_code == _OUT_OF_RANGE:
                    outside.append(want)
                elif want:
                    pages[want] = _page(want, each)
        if outside:
            found = await self._offsets(connection, [(w.topic.name, w.number) for w in outside])
            pages |= {
                want: Page(found[want.topic.name, want.number], is_outside=True) for want in outside
            }
        return pages

    async def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _at(self, address: Address, number: int = 0) -> KafkaConnection:
        """Connection 0 is for all but fetches."""
        if (address, number) not in self._connections:
            self._connections[address, number] = self._connect(address)
        return self._connections[address, number]

    async def _ask_any(self, api: Api, **fields: object) -> Message:
        failures = []
        for address in dict.fromkeys([self._answering, *self._seeds, *self._brokers.values()]):
            try:
                reply = await self._at(address).call(api, None, **fields)
                if api is _METADATA and not reply.brokers:
                    raise Unavailable("a broker of the source is starting, and knows no topic yet")
            except Unavailable as error:
                failures.append(error)
            else:
                self._answering = address
                return reply
        raise failures[0]

    async def _metadata(self, names: Collection[str] | None) -> list[Message]:
        named = metadata.MetadataRequest.MetadataRequestTopic
        topics = None if names is None else [named(name=name) for name in names]
        reply = await self._ask_any(_METADATA, topics=topics, allow_auto_topic_creation=False)
        self._brokers = {each.node_id: (each.host, each.port) for each in reply.brokers}
        known = {*self._seeds, *self._brokers.values()}
        for key in [key for key in self._connections if key[0] not in known]:
            self._connections.pop(key).close()
        return list(reply.topics)

    async def _offsets(self, connection: KafkaConnection, slots: list[Slot]) -> dict[Slot, Offsets]:
        kind = consumer.ListOffsetsRequest.ListOffsetsTopic
        numbers: dict[str, list[int]] = defaultdict(list)
        for name, number in slots:
            numbers[name].append(number)
        found: dict[Slot, list[int]] = defaultdict(list)
        for time_ms, isolation in ((_EARLIEST, 0), (_LATEST, 1), (_LATEST, 0)):
            at = partial(kind.ListOffsetsPartition, timestamp=time_ms)
            topics = [
                kind(name=name, partitions=[at(partition_index=number) for number in own])
                for name, own in numbers.items()
            ]
            reply = await connection.call(_LIST_OFFSETS, isolation_level=isolation, topics=topics)
            for topic in reply.topics:
                for each in topic.partitions:
                    if each.error_code:
                        raise kafka_error(each.error_code)
                    found[topic.name, each.partition_index].append(each.offset)
        if any(len(found[slot]) != len(Offsets._fields) for slot in slots):
            raise Unavailable("the source has left out some of its offsets")
        return {slot: Offsets(*found[slot]) for slot in slots}

    async def _groups_at(self, address: Address) -> dict[str, list[GroupOffset] | TierlogError]:
        """Each broker lists the groups that it coordinates."""
        connection = self._at(address)
        if (listed := await connection.call(_LIST_GROUPS)).error_code:
            raise kafka_error(listed.error_code)

        async def offsets_of(group: str) -> list[GroupOffset]:
            reply = await connection.call(_OFFSET_FETCH, group_id=group, topics=None)
            if reply.error_code:
                raise kafka_error(reply.error_code)
            return [
                GroupOffset(topic.name, at.partition_index, at.committed_offset, at.metadata or "")
                for topic in reply.topics
                for at in topic.partitions
                if not at.error_code and at.committed_offset >= 0
            ]

        groups = [each.group_id for each in listed.groups if each.protocol_type in _COMMITTING]
        return dict(zip(groups, await each_of(groups, offsets_of, outcomes), strict=True))


def _is_chosen(config: Message) -> bool:
    if config.value is None or config.is_default or config.config_source == _FROM_DEFAULT:
        return False
    return bool(config.config_source in (_FROM_TOPIC, -1) or config.name in MEANINGFUL)


def _fetch_topics(wants: Iterable[Want]) -> list[Message]:
    grouped = defaultdict(list)
    for want in wants:
        grouped[want.topic.name].append(want)
    return list(map(_fetch_topic, grouped.values()))


def _fetch_topic(wants: Sequence[Want]) -> Message:
    kind, topic = consumer.FetchRequest.FetchTopic, wants[0].topic
    partitions = [
        kind.FetchPartition(
            partition=want.number,
            current_leader_epoch=want.epoch,
            fetch_offset=want.offset,
            partition_max_bytes=PARTITION_BYTES,
        )
        for want in wants
    ]
    topic_id = UUID(topic.ids[0]) if topic.ids else None
    return kind(topic=topic.name, topic_id=topic_id, partitions=partitions)


def _page(want: Want, fetched: Message) -> Page | TierlogError:
    if fetched.error_code:
        return kafka_error(fetched.error_code)
    offsets = Offsets(fetched.log_start_offset, fetched.last_stable_offset, fetched.high_watermark)
    data = memoryview(fetched.records or b"")
    if (end_offset := first_end(data)) is None:
        return Page(offsets)
    aborted = [(each.first_offset, each.producer_id) for each in fetched.aborted_transactions or ()]
    return Page(offsets, partial(from_fetched, data, want.offset, aborted), end_offset)
