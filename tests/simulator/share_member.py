"""A member of a share group, on the simulated network. It fetches one partition at a time."""

from typing import NamedTuple
from uuid import UUID

from kafka.protocol.admin import IncrementalAlterConfigsRequest

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.share_acknowledge import ShareAcknowledgeRequest
from brokers.protocols.kafka.share_fetch import ShareFetchRequest
from brokers.protocols.kafka.share_group_heartbeat import ShareGroupHeartbeatRequest
from cursor.subscriptions.share_sessions import CLOSES, OPENS
from tests.simulator.kafka_client import PATIENCE_SECONDS, Coordinator, KafkaClient, Leader
from tests.simulator.world import check
from tierlog.records.batch import check_checksum, split
from tierlog.records.plain import decode_batches

GROUP = "workers"


class Message(NamedTuple):
    offset: int
    value: bytes
    count: int


def settings_request(settings, group=GROUP):
    """None deletes a setting."""
    configs = [(name, int(value is None), value and str(value)) for name, value in settings.items()]
    return IncrementalAlterConfigsRequest(resources=[(32, group, configs)], validate_only=False)


def fetch_request(topic, number, epoch, verdicts=(), member="m", **fields):
    """`verdicts` has each offset's. Every other partition leaves the session."""
    others = [each for each in range(topic.partitions) if each != number]
    return ShareFetchRequest(
        **_session_fields(topic, number, epoch, dict(verdicts), member),
        forgotten_topics_data=[(UUID(topic.id), others)],
        **{"max_records": 500, "max_wait_ms": 300, **fields},
    )


def acknowledge_request(topic, number, epoch, verdicts=(), member="m"):
    return ShareAcknowledgeRequest(**_session_fields(topic, number, epoch, dict(verdicts), member))


def _session_fields(topic, number, epoch, verdicts, member):
    batches = [(offset, offset, [int(verdicts[offset])]) for offset in sorted(verdicts)]
    return {
        "group_id": GROUP,
        "member_id": member,
        "share_session_epoch": epoch,
        "is_renew_ack": 4 in verdicts.values(),
        "topics": [(UUID(topic.id), [(number, batches)])],
    }


def partitions_in(reply):
    return [each for topic in reply.responses for each in topic.partitions]


def messages_in(partition):
    """The records that were acquired. Each acquired offset must have one."""
    for _, batch in split(partition.records):
        check_checksum(batch)
    records = decode_batches(partition.records)
    values = {record.offset: record.value for record in records}
    check([each.offset for each in records] == sorted(values), "a reply's records are out of order")
    return [
        Message(offset, values[offset], run.delivery_count)
        for run in partition.acquired_records
        for offset in range(run.first_offset, run.last_offset + 1)
    ]


class ShareMember(KafkaClient):
    def __init__(self, world, topic):
        super().__init__(world)
        self.topic = topic
        self.id = f"member-{world.random.getrandbits(32):x}"
        self.epoch = 0
        self.assigned = []
        self.coordinator = Coordinator(GROUP, 0)
        self._session_epochs = {}

    async def configure(self, settings):
        request = settings_request(settings)
        await self.ask(self.coordinator, request, lambda reply: reply.responses[0].error_code)

    async def heartbeat(self, leave=False):
        """It joins again if the group has dropped it."""
        dropped = (Code.UNKNOWN_MEMBER_ID, Code.FENCED_MEMBER_EPOCH)
        request = ShareGroupHeartbeatRequest(
            group_id=GROUP,
            member_id=self.id,
            member_epoch=-1 if leave else self.epoch,
            subscribed_topic_names=None if self.epoch else [self.topic.name],
        )
        reply = await self.ask(
            self.coordinator, request, lambda r: r.error_code not in dropped and r.error_code
        )
        self.epoch = max(0, reply.member_epoch)
        if reply.assignment:
            self.assigned = [
                n for each in reply.assignment.topic_partitions for n in each.partitions
            ]

    async def join(self):
        deadline = self.world.loop.now + PATIENCE_SECONDS
        await self.heartbeat()
        while not self.assigned:
            await self.back_off(self.coordinator, deadline, "an assignment")
            await self.heartbeat()
        return self

    async def fetch(self, number=0, verdicts=(), **fields):
        """One try: the messages, and whether the acknowledgements that went along are confirmed."""
        epoch = await self._epoch(number)
        verdicts = verdicts if epoch else ()
        request = fetch_request(self.topic, number, epoch, verdicts, self.id, **fields)
        if (found := await self._try(number, request)) is None:
            return [], False
        return messages_in(found), bool(verdicts) and not found.acknowledge_error_code

    async def receive(self, number=0, **fields):
        """Insists on some messages."""
        deadline = self.world.loop.now + PATIENCE_SECONDS
        while not (messages := (await self.fetch(number, **fields))[0]):
            check(self.world.loop.now < deadline, "no progress: no message comes")
        return messages

    async def acknowledge(self, verdicts, number=0, close=False):
        """One try. Returns the error code, or None without an answer."""
        epoch = CLOSES if close else await self._epoch(number)
        request = acknowledge_request(self.topic, number, epoch, verdicts, self.id)
        found = await self._try(number, request)
        return found and found.error_code

    def hang_up(self):
        for connection in self._connections.values():
            connection.lost = True
            connection.link.close()
        self._session_epochs.clear()

    async def _epoch(self, number):
        route = Leader(self.topic.name, number)
        if route not in self._routes:
            self._routes[route] = await self._locate(route)
        return self._session_epochs.get(self._routes[route], OPENS)

    async def _try(self, number, request):
        route, epoch = Leader(self.topic.name, number), request.share_session_epoch
        replies = await self.send(route, [request])
        address = self._routes[route]
        answered = replies and not replies[0].error_code
        self._session_epochs[address] = epoch + 1 if answered else OPENS
        found = next(iter(partitions_in(replies[0])), None) if answered else None
        if not answered or (found and found.error_code not in (0, Code.INVALID_RECORD_STATE)):
            await self.back_off(route, float("inf"), "")
        return found
