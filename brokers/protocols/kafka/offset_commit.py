"""OffsetCommit: answered once the offsets are on the bookies."""

from kafka.protocol.consumer import OffsetCommitResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.coordinating import commit_offsets
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.errors import StaleMemberEpoch
from cursor.groups.members import Caller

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
    return OffsetCommitResponse(topics=topics)
