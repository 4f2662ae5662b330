"""OffsetCommit: answered once the offsets are on the bookies."""

from kafka.protocol.consumer import OffsetCommitResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.coordinating import commit_offsets
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.errors import StaleMemberEpoch
from cursor.groups.members import Caller
from tierlog.errors import TierlogError

_STALE_EPOCH_FROM = 9
_Topic = OffsetCommitResponse.OffsetCommitResponseTopic


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(
        request.member_id, request.generation_id_or_member_epoch, request.group_instance_id
    )

    async def commit(key: GroupKey, positions: list[CommittedOffset]) -> None:
        try:
            await (await call.core.groups.of(key)).commit(key, caller, positions)
        except StaleMemberEpoch as error:
            if call.version < _STALE_EPOCH_FROM:
                raise Refusal(Code.ILLEGAL_GENERATION, str(error)) from error
            raise

    topics = await commit_offsets(call, request.group_id, request.topics, commit, _Topic)
    unknown = [
        (t, p) for t in topics for p in t.partitions if p.error_code == Code.UNKNOWN_TOPIC_ID
    ]
    revoked = await _revoked_topic_ids(call, request) if unknown else set()
    for topic, partition in unknown:
        # Java would retry the other code for minutes, and hold up the whole group's rebalance.
        if str(topic.topic_id) in revoked:
            partition.error_code = Code.UNKNOWN_TOPIC_OR_PARTITION
    return OffsetCommitResponse(topics=topics)


async def _revoked_topic_ids(call: Call, request: Message) -> set[str]:
    try:
        key = call.group(request.group_id)
        member = (await call.core.groups.of(key)).consumer(key, request.member_id)
    except TierlogError:
        return set()
    return {part.topic_id for part in member.revoking} if member else set()
