"""A Kafka client on the simulated network. It retries what real clients retry, and no more."""

import asyncio
import contextlib
from collections import deque
from typing import NamedTuple

from kafka.protocol import consumer, metadata

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.server import KafkaServer
from tests.brokers.protocols.kafka.wire import (
    decode_response,
    fetch_request,
    frame_of,
    produce_request,
    produced,
    response_kind,
    shares,
    usual_version,
)
from tests.simulator.world import KAFKA_PORT, check
from tierlog.errors import Unavailable
from tierlog.records.batch import split
from tierlog.records.plain import decode_batches

PASSING = {
    Code.UNKNOWN_TOPIC_OR_PARTITION,
    Code.NOT_LEADER_OR_FOLLOWER,
    Code.REQUEST_TIMED_OUT,
    Code.NOT_ENOUGH_REPLICAS,
    Code.KAFKA_STORAGE_ERROR,
    Code.COORDINATOR_LOAD_IN_PROGRESS,
    Code.NOT_COORDINATOR,
    Code.CONCURRENT_TRANSACTIONS,
    Code.UNSTABLE_OFFSET_COMMIT,
}
PATIENCE_SECONDS = 300


async def serve_kafka(machine, broker):
    """For `world.broker_parts`."""
    await KafkaServer(broker.core).listen(machine.host, KAFKA_PORT)
    await broker.start_coordinators()


class Refused(Exception):
    """An error code that a client does not retry."""

    def __init__(self, code, reply):
        self.code, self.reply = Code(code), reply
        super().__init__(self.code.name)


@contextlib.contextmanager
def expecting(*codes):
    try:
        yield
    except Refused as refusal:
        if refusal.code not in codes:
            raise


class Leader(NamedTuple):
    topic: str
    number: int


class Coordinator(NamedTuple):
    key: str
    key_type: int


class _Connection:
    def __init__(self):
        self.link, self.lost, self.waiting = None, False, deque()

    def attach(self, link):
        self.link = link
        return self

    def frame_received(self, frame):
        self.waiting.popleft().set_result(bytes(frame))

    def link_lost(self, reason):
        self.lost = True
        while self.waiting:
            self.waiting.popleft().set_result(None)


class KafkaClient:
    """For one task at a time. It stays with a broker for as long as that one answers well."""

    def __init__(self, world, late_copies=False):
        """With `late_copies`, a request that was given up may still reach the broker afterwards."""
        self.world = world
        self._late_copies = late_copies
        self._network = world.runtime(world.outside).network
        self._connections = {}
        self._routes = {}

    async def ask(self, route, request, code_of=lambda reply: reply.error_code, seconds=4):
        """The first reply that is final."""
        deadline = self.world.loop.now + PATIENCE_SECONDS
        while True:
            for reply in await self.send(route, [request], seconds):
                if not (code := code_of(reply)):
                    return reply
                if code not in PASSING:
                    raise Refused(code, reply)
            await self.back_off(route, deadline, type(request).__name__)

    async def back_off(self, route, deadline, what):
        check(self.world.loop.now < deadline, f"no progress: {what} to {route}")
        self._routes.pop(route, None)
        await asyncio.sleep(self.world.random.uniform(0.05, 0.5))

    async def send(self, route, requests, seconds=4):
        """Sends them all at once, and returns the replies that came in time."""
        if route not in self._routes:
            self._routes[route] = await self._locate(route)
        address = self._routes[route]
        return await self._exchange(address, requests, seconds) if address else []

    async def produce(self, leader, batch):
        request = produce_request(leader.topic, batch.data, leader.number, timeout_ms=3000)
        return produced(await self.ask(leader, request, lambda r: produced(r).error_code))

    async def end_offset(self, leader):
        kind = consumer.ListOffsetsRequest.ListOffsetsTopic
        asked = kind.ListOffsetsPartition(partition_index=leader.number, timestamp=-1)
        request = consumer.ListOffsetsRequest(topics=[kind(name=leader.topic, partitions=[asked])])
        return first(await self.ask(leader, request, first_code)).offset

    async def read_committed(self, leader, offset, bytes_max=1 << 20):
        """One fetch: the records that a consumer would deliver, and its next offset."""
        request = fetch_request({leader: offset}, bytes_max, max_wait_ms=500, isolation_level=1)
        [share] = shares(await self.ask(leader, request, lambda r: shares(r)[0].error_code))
        begins = sorted(
            (each.first_offset, each.producer_id) for each in share.aborted_transactions
        )
        aborting, records = set(), []
        for header, batch in split(share.records):
            while begins and begins[0][0] < header.base_offset + header.span:
                aborting.add(begins.pop(0)[1])
            if header.control:
                aborting.discard(header.producer_id)
            elif not (header.transactional and header.producer_id in aborting):
                records += (each for each in decode_batches(batch) if each.offset >= offset)
            offset = header.base_offset + header.span
        return records, offset

    async def read_all(self, leader):
        """Up to the end, so it also waits for every open transaction."""
        end, offset, records = await self.end_offset(leader), 0, []
        deadline = self.world.loop.now + PATIENCE_SECONDS
        while offset < end:
            check(self.world.loop.now < deadline, f"{leader} is stuck at {offset}, before {end}")
            more, offset = await self.read_committed(leader, offset)
            records += more
        return records

    async def _locate(self, route):
        anyone = self.world.random.choice(self.world.brokers).kafka_address
        if isinstance(route, Coordinator):
            request = metadata.FindCoordinatorRequest(
                key_type=route.key_type, coordinator_keys=[route.key]
            )
            replies = await self._exchange(anyone, [request], 1)
            found = [each for reply in replies for each in reply.coordinators if each.host]
        else:
            wanted = metadata.MetadataRequest.MetadataRequestTopic(name=route.topic)
            request = metadata.MetadataRequest(topics=[wanted], allow_auto_topic_creation=False)
            found = [
                broker
                for reply in await self._exchange(anyone, [request], 1)
                for each in reply.topics[0].partitions
                for broker in reply.brokers
                if (each.partition_index, each.leader_id) == (route.number, broker.node_id)
            ]
        return f"{found[0].host}:{found[0].port}" if found else None

    async def _exchange(self, address, requests, seconds):
        connection = self._connections.get(address)
        if connection is None or connection.lost:
            connection = _Connection()
            try:
                await self._network.connect(address, connection.attach, 1 << 30)
            except Unavailable:
                return []
            self._connections[address] = connection
        answers = [self.world.loop.create_future() for _ in requests]
        connection.waiting += answers
        for request in requests:
            connection.link.send([frame_of(request, _version_of(request))])
        if (await asyncio.wait(answers, timeout=seconds))[1]:
            if not self._late_copies:
                connection.link.other.inbox.clear()
            connection.lost = True
            connection.link.close()
        return [
            _decode(request, answer.result())
            for request, answer in zip(requests, answers, strict=True)
            if answer.done() and answer.result()
        ]


def _version_of(request):
    chosen = getattr(request, "API_VERSION", None)
    return usual_version(request) if chosen is None else chosen


def _decode(request, frame):
    version = _version_of(request)
    return decode_response(response_kind(request.API_KEY, version), frame, version)


def first(reply):
    return reply.topics[0].partitions[0]


def first_code(reply):
    return first(reply).error_code
