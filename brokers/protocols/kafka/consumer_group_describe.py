"""ConsumerGroupDescribe: groups of the consumer protocol. Clients ask DescribeGroups for others."""

from uuid import UUID

from brokers.protocols.kafka import operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Denial, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from cursor.groups.views import ConsumerView, Partitions
from tierlog.errors import TierlogError

ConsumerGroupDescribeRequest = declare(
    "ConsumerGroupDescribeRequest",
    key=69,
    last_version=1,
    flexible_from=0,
    fields="""
    group_ids                      []string
    include_authorized_operations  bool
    """,
)
ConsumerGroupDescribeResponse = declare(
    "ConsumerGroupDescribeResponse",
    key=69,
    last_version=1,
    flexible_from=0,
    fields="""
    throttle_time_ms                int32
    groups                          []DescribedGroup
        error_code                  int16
        error_message               string?                =null
        group_id                    string
        group_state                 string
        group_epoch                 int32
        assignment_epoch            int32
        assignor_name               string
        members                     []Member
            member_id               string
            instance_id             string?                =null
            rack_id                 string?                =null
            member_epoch            int32
            client_id               string
            client_host             string
            subscribed_topic_names  []string
            subscribed_topic_regex  string?                =null
            assignment              Assignment
                topic_partitions    []TopicPartitions
                    topic_id        uuid
                    topic_name      string
                    partitions      []int32
            target_assignment       Assignment
            member_type             int8               1+  =-1
        authorized_operations       int32                  =-2147483648
    """,
)
_CLASSIC, _CONSUMER = 0, 1
_Group = ConsumerGroupDescribeResponse.DescribedGroup
_Assignment = _Group.Member.Assignment


async def handle(call: Call, request: Message) -> Message:
    groups = [await _describe(call, name) for name in dict.fromkeys(request.group_ids)]
    for group in groups if request.include_authorized_operations else ():
        if group.error_code == Code.NONE:
            allowed = operations.on_group(call, group.group_id)
            group.authorized_operations = sum(1 << operation for operation in allowed)
    return ConsumerGroupDescribeResponse(groups=groups)


async def _describe(call: Call, name: str) -> Message:
    try:
        key = call.group(name)
        view = await (await call.core.groups.of(key)).describe_consumers(key)
        for topic in {topic for m in view.members for topic, _ in (*m.assigned, *m.target)}:
            if not call.may(topic):
                # The usual refusal would name the topic.
                raise Denial(Code.TOPIC_AUTHORIZATION_FAILED, "the group reads a forbidden topic")
    except TierlogError as error:
        return _Group(group_id=name, **error_fields(error, COORDINATOR_CODES))
    return _Group(
        group_id=name,
        group_state=view.state,
        group_epoch=view.epoch,
        assignment_epoch=view.epoch,
        assignor_name=view.assignor,
        members=[_member(each) for each in view.members],
    )


def _member(member: ConsumerView) -> Message:
    return _Group.Member(
        member_id=member.member_id,
        instance_id=member.profile.instance_id,
        rack_id=member.interest.rack_id,
        member_epoch=member.epoch,
        client_id=member.profile.client_id,
        client_host=f"/{member.profile.client_host}",
        subscribed_topic_names=list(member.interest.topics),
        subscribed_topic_regex=member.interest.pattern or None,
        assignment=_assignment(member.assigned),
        target_assignment=_assignment(member.target),
        member_type=_CLASSIC if member.profile.protocols else _CONSUMER,
    )


def _assignment(partitions: Partitions) -> Message:
    return _Assignment(
        topic_partitions=[
            _Assignment.TopicPartitions(topic_id=UUID(id), topic_name=name, partitions=numbers)
            for (name, id), numbers in partitions.items()
            if id
        ]
    )
