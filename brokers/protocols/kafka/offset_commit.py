"""OffsetCommit: answered once the offsets are on the bookies."""

from kafka.protocol.consumer import OffsetCommitResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.coordinating import commit_offsets
from cursor.groups.changes import CommittedOffset, GroupKey
from cursor.groups.members import Caller

_Topic = OffsetCommitResponse.OffsetCommitResponseTopic


async def handle(call: Call, request: Message) -> Message:
    caller = Caller(
        request.member_id, request.generation_id_or_member_epoch, request.group_instance_id
    )

    async def commit(key: GroupKey, positions: list[CommittedOffset]) -> None:
        await (await call.core.groups.of(key)).commit(key, caller, positions)

    topics = await commit_offsets(call, request.group_id, request.topics, commit, _Topic)
    return OffsetCommitResponse(topics=topics)
