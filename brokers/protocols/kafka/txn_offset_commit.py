"""TxnOffsetCommit: offsets that count only if the producer's transaction commits.

From version 5 on it also adds the group to the transaction.
"""

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.coordinating import check_not_stale, commit_offsets
from brokers.protocols.kafka.declaring import declare
from brokers.transactions.machine import Producer
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.errors import StaleMemberEpoch
from cursor.groups.group import check_group_id
from cursor.groups.members import Caller

TxnOffsetCommitRequest = declare(
    "TxnOffsetCommitRequest",
    key=28,
    last_version=6,
    flexible_from=3,
    fields="""
    transactional_id                string
    group_id                        string
    producer_id                     int64
    producer_epoch                  int16
    generation_id_or_member_epoch   int32       3+  =-1
    member_id                       string      3+
    group_instance_id               string?     3+  =null
    topics                          []TxnOffsetCommitRequestTopic
        name                        string      0-5
        topic_id                    uuid        6+
        partitions                  []TxnOffsetCommitRequestPartition
            partition_index         int32
            committed_offset        int64
            committed_leader_epoch  int32       2+  =-1
            committed_metadata      string?
    """,
)
TxnOffsetCommitResponse = declare(
    "TxnOffsetCommitResponse",
    key=28,
    last_version=6,
    flexible_from=3,
    fields="""
    throttle_time_ms        int32
    topics                  []TxnOffsetCommitResponseTopic
        name                string      0-5
        topic_id            uuid        6+
        partitions          []TxnOffsetCommitResponsePartition
            partition_index int32
            error_code      int16
    """,
)

_JOINS_FROM = 5
_STALE_EPOCH_FROM = 6
_Topic = TxnOffsetCommitResponse.TxnOffsetCommitResponseTopic


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(
        request.member_id, request.generation_id_or_member_epoch, request.group_instance_id
    )
    producer = Producer(request.producer_id, request.producer_epoch)
    joins = request.transactional_id if call.version >= _JOINS_FROM else None
    if joins is None or call.core.cluster.format.current < 2:
        check_not_stale(call, producer, request.group_id)

    async def stage(key: GroupKey, positions: list[CommittedOffset]) -> None:
        call.transaction(request.transactional_id, Needs.PRODUCE)
        check_group_id(key.name)
        try:
            await call.core.transactions.stage(key, caller, producer, positions, joins)
        except StaleMemberEpoch as error:
            is_known = call.version >= _STALE_EPOCH_FROM
            code = Code.STALE_MEMBER_EPOCH if is_known else Code.ILLEGAL_GENERATION
            raise Refusal(code, str(error)) from error

    topics = await commit_offsets(call, request.group_id, request.topics, stage, _Topic)
    return TxnOffsetCommitResponse(topics=topics)
