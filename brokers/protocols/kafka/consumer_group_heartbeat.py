"""ConsumerGroupHeartbeat: how a member of the consumer protocol joins, is assigned, and leaves."""

from uuid import UUID

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.features import GROUP_VERSION
from cursor.groups.consumers import JOINS, Heartbeat, by_topic
from cursor.groups.members import ID_CHARS_MAX
from tierlog.errors import TierlogError

ConsumerGroupHeartbeatRequest = declare(
    "ConsumerGroupHeartbeatRequest",
    key=68,
    last_version=1,
    flexible_from=0,
    fields="""
    group_id                string
    member_id               string
    member_epoch            int32
    instance_id             string?                 =null
    rack_id                 string?                 =null
    rebalance_timeout_ms    int32                   =-1
    subscribed_topic_names  []string?               =null
    subscribed_topic_regex  string?             1+  =null
    server_assignor         string?                 =null
    topic_partitions        []TopicPartitions?      =null
        topic_id            uuid
        partitions          []int32
    """,
)
ConsumerGroupHeartbeatResponse = declare(
    "ConsumerGroupHeartbeatResponse",
    key=68,
    last_version=1,
    flexible_from=0,
    fields="""
    throttle_time_ms        int32
    error_code              int16
    error_message           string?            =null
    member_id               string?            =null
    member_epoch            int32
    heartbeat_interval_ms   int32
    assignment              Assignment?        =null
        topic_partitions    []TopicPartitions
            topic_id        uuid
            partitions      []int32
    """,
)
_OWN_ID_FROM = 1
"""Earlier, a member may join without an id, and is given one."""
_Assignment = ConsumerGroupHeartbeatResponse.Assignment


async def handle(call: Call, request: Message) -> Message:
    try:
        key = call.group(request.group_id)
        if call.core.cluster.format.current < GROUP_VERSION.from_format:
            raise Refusal(
                Code.UNSUPPORTED_VERSION,
                f"group.protocol=consumer needs a cluster of format {GROUP_VERSION.from_format}",
            )
        for topic in request.subscribed_topic_names or ():
            call.namespace(topic)
        answer = await call.core.groups.reconcile(key, _heartbeat(call, request), call.may)
    except TierlogError as error:
        return ConsumerGroupHeartbeatResponse(**error_fields(error, COORDINATOR_CODES))
    assignment = None
    if answer.assignment is not None:
        topics = by_topic(answer.assignment).items()
        assignment = _Assignment(
            topic_partitions=[
                _Assignment.TopicPartitions(topic_id=UUID(topic_id), partitions=numbers)
                for (_, topic_id), numbers in topics
            ]
        )
    return ConsumerGroupHeartbeatResponse(
        member_id=answer.member_id,
        member_epoch=answer.epoch,
        heartbeat_interval_ms=answer.interval_ms,
        assignment=assignment,
    )


def _heartbeat(call: Call, request: Message) -> Heartbeat:
    member_id, timeout_ms = request.member_id, request.rebalance_timeout_ms
    if not member_id and request.member_epoch == JOINS and call.version < _OWN_ID_FROM:
        member_id = call.core.runtime.new_id()
    topics, owned = request.subscribed_topic_names, None
    if request.topic_partitions is not None:
        listed = [(str(each.topic_id), each.partitions) for each in request.topic_partitions]
        owned = {(topic_id, number) for topic_id, numbers in listed for number in numbers}
    return Heartbeat(
        member_id=member_id,
        epoch=request.member_epoch,
        instance_id=request.instance_id,
        rack_id=request.rack_id,
        rebalance_timeout_ms=None if timeout_ms == -1 else timeout_ms,
        topics=None if topics is None else tuple(topics),
        pattern=request.subscribed_topic_regex,
        assignor=request.server_assignor,
        owned=owned,
        client_id=call.client_id[:ID_CHARS_MAX],
        client_host=call.peer_host,
    )
