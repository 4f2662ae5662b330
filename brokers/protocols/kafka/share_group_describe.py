"""ShareGroupDescribe: each share group's state and members."""

from uuid import UUID

from brokers.protocols.kafka import operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Denial, error_fields
from brokers.protocols.kafka.coordinating import COORDINATOR_CODES
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.sharing import share_group
from cursor.groups.changes import Sharer
from tierlog.errors import TierlogError

ShareGroupDescribeRequest = declare(
    "ShareGroupDescribeRequest",
    key=77,
    last_version=1,
    flexible_from=0,
    fields="""
    group_ids                      []string
    include_authorized_operations  bool
    """,
)
ShareGroupDescribeResponse = declare(
    "ShareGroupDescribeResponse",
    key=77,
    last_version=1,
    flexible_from=0,
    fields="""
    throttle_time_ms                int32
    groups                          []DescribedGroup
        error_code                  int16
        error_message               string?  =null
        group_id                    string
        group_state                 string
        group_epoch                 int32
        assignment_epoch            int32
        assignor_name               string
        members                     []Member
            member_id               string
            rack_id                 string?  =null
            member_epoch            int32
            client_id               string
            client_host             string
            subscribed_topic_names  []string
            assignment              Assignment
                topic_partitions    []TopicPartitions
                    topic_id        uuid
                    topic_name      string
                    partitions      []int32
        authorized_operations       int32    =-2147483648
    """,
)
_Group = ShareGroupDescribeResponse.DescribedGroup
_Assignment = _Group.Member.Assignment


async def handle(call: Call, request: Message) -> Message:
    names, with_operations = dict.fromkeys(request.group_ids), request.include_authorized_operations
    groups = [await _describe(call, name, with_operations) for name in names]
    return ShareGroupDescribeResponse(groups=groups)


async def _describe(call: Call, name: str, with_operations: bool) -> Message:
    try:
        view = await call.core.share_groups.describe(share_group(call, name))
        if not all(map(call.may, {topic for each in view.members for topic in each.topics})):
            # The usual refusal would name the topic.
            raise Denial(Code.TOPIC_AUTHORIZATION_FAILED, "the group reads a forbidden topic")
    except TierlogError as error:
        return _Group(group_id=name, **error_fields(error, COORDINATOR_CODES))
    group = _Group(
        group_id=name,
        group_state=view.state,
        group_epoch=view.epoch,
        assignment_epoch=view.epoch,
        assignor_name="simple",
        members=[_member(each) for each in view.members],
    )
    if with_operations:
        group.authorized_operations = sum(1 << each for each in operations.on_group(call, name))
    return group


def _member(member: Sharer) -> Message:
    assigned = [
        _Assignment.TopicPartitions(
            topic_id=UUID(each.id), topic_name=each.name, partitions=list(range(each.partitions))
        )
        for each in member.assigned
    ]
    return _Group.Member(
        member_id=member.member_id,
        rack_id=member.rack_id,
        member_epoch=member.epoch,
        client_id=member.client_id,
        client_host=f"/{member.client_host}",
        subscribed_topic_names=list(member.topics),
        assignment=_Assignment(topic_partitions=assigned),
    )
