"""What the handlers for share groups have in common."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import READ_CODES, Code, Codes, Refusal
from brokers.protocols.kafka.topic_ids import topic_by_id
from brokers.subscriptions.share_groups import FROM_FORMAT
from cursor.groups.changes import GroupKey
from cursor.groups.members import ID_CHARS_MAX
from cursor.groups.settings import GROUP_SETTINGS
from cursor.groups.share_settings import LOCK_MS
from cursor.subscriptions import errors
from cursor.subscriptions.share_acks import AckBatch, Judged, read_batches
from cursor.subscriptions.share_sessions import ShareSession
from tierlog.errors import Invalid, TierlogError
from tierlog.names import PartitionId

SESSION_CODES: Codes = {
    **READ_CODES,
    errors.NoShareSession: Code.SHARE_SESSION_NOT_FOUND,
    errors.WrongSessionEpoch: Code.INVALID_SHARE_SESSION_EPOCH,
    errors.ShareSessionsFull: Code.SHARE_SESSION_LIMIT_REACHED,
    errors.SubscriptionBusy: Code.NOT_LEADER_OR_FOLLOWER,
    errors.NotAcquired: Code.INVALID_RECORD_STATE,
}
ACKNOWLEDGEMENT_BATCHES = """
            acknowledgement_batches  []AcknowledgementBatch
                first_offset         int64
                last_offset          int64
                acknowledge_types    []int8
"""
CURRENT_LEADER = """
            current_leader           LeaderIdAndEpoch
                leader_id            int32
                leader_epoch         int32
"""
NODE_ENDPOINTS = """
    node_endpoints                   []NodeEndpoint
        node_id                      int32
        host                         string
        port                         int32
        rack                         string?  =null
"""


def share_group(call: Call, name: str | None) -> GroupKey:
    key = call.group(name or "")
    check_offered(call)
    return key


def check_offered(call: Call) -> None:
    if not call.core.share_groups.offered:
        raise Refusal(
            Code.UNSUPPORTED_VERSION,
            f"share groups need a cluster of format {FROM_FORMAT}",
        )


def member_of(call: Call, request: Message) -> tuple[str, str]:
    """The group and the member whose session a request belongs to."""
    group, member = share_group(call, request.group_id).name, request.member_id or ""
    if not (0 < len(group) <= ID_CHARS_MAX and 0 < len(member) <= ID_CHARS_MAX):
        raise Invalid(f"a group id and a member id have 1 to {ID_CHARS_MAX} characters")
    return group, member


def partition_id(topic_id: UUID | None, number: int) -> PartitionId:
    return PartitionId(str(topic_id or UUID(int=0)), number)


def check_readable(call: Call, partition: PartitionId) -> None:
    topic = topic_by_id(call, UUID(partition.topic_id))
    call.namespace(topic.name)
    topic.partition(partition.number)


async def acknowledge(
    call: Call, session: ShareSession, request: Message
) -> dict[PartitionId, TierlogError | None]:
    """The outcome in each partition for which the request has acknowledgements."""
    batches: dict[PartitionId, list[AckBatch]] = {}
    for topic in request.topics:
        for asked in topic.partitions:
            for each in asked.acknowledgement_batches:
                batch = AckBatch(each.first_offset, each.last_offset, each.acknowledge_types)
                partition = partition_id(topic.topic_id, asked.partition_index)
                batches.setdefault(partition, []).append(batch)
    acks: dict[PartitionId, Judged] = {}
    refused: dict[PartitionId, TierlogError | None] = {}
    for partition, own in batches.items():
        try:
            check_readable(call, partition)
            acks[partition] = read_batches(own, renews=request.is_renew_ack)
        except TierlogError as error:
            refused[partition] = error.with_traceback(None)
    return refused | await call.core.share_consumers.acknowledge(call.sign_in.caller, session, acks)


def lock_ms(call: Call, session: ShareSession, partitions: Mapping[PartitionId, object]) -> int:
    return call.core.share_consumers.lock_ms(session, partitions) or GROUP_SETTINGS[LOCK_MS].default


def by_topic(kind: Message, partitions: Iterable[tuple[PartitionId, dict[str, object]]]) -> Message:
    """A response's topics, from each partition's fields. Clients look leaders up themselves."""
    unknown = kind.PartitionData.LeaderIdAndEpoch(leader_id=-1, leader_epoch=-1)
    topics: dict[str, list[Message]] = {}
    for (topic_id, number), fields in partitions:
        data = kind.PartitionData(partition_index=number, current_leader=unknown, **fields)
        topics.setdefault(topic_id, []).append(data)
    return [kind(topic_id=UUID(topic_id), partitions=own) for topic_id, own in topics.items()]
