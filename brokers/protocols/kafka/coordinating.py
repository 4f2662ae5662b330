"""What the handlers for groups and transactions share: error codes, and offsets in requests."""

from collections.abc import Awaitable, Callable, Sequence

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import CODES, Code, Codes, error_code
from brokers.protocols.kafka.epochs import committed_epoch
from brokers.protocols.kafka.topic_ids import id_in, topic_by_id
from brokers.transactions import errors as transactions
from brokers.transactions.machine import Producer
from cursor.groups import errors as groups
from cursor.groups.changes import CommittedOffset, GroupKey, Slot
from cursor.groups.positions import check_metadata
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.errors import Fenced, Invalid, NotOwner, OutcomeUnknown, TierlogError, Unavailable
from tierlog.names import InvalidName

COORDINATOR_CODES: Codes = {
    **CODES,
    # The one code that every client retries on every one of these requests.
    **dict.fromkeys([Unavailable, NotOwner, OutcomeUnknown, Fenced], Code.NOT_COORDINATOR),
    InvalidName: Code.UNKNOWN_TOPIC_OR_PARTITION,
    groups.InvalidGroupId: Code.INVALID_GROUP_ID,
    groups.UnknownGroup: Code.GROUP_ID_NOT_FOUND,
    groups.GroupNotEmpty: Code.NON_EMPTY_GROUP,
    groups.GroupFull: Code.GROUP_MAX_SIZE_REACHED,
    groups.UnknownMember: Code.UNKNOWN_MEMBER_ID,
    groups.MemberIdRequired: Code.MEMBER_ID_REQUIRED,
    groups.FencedInstance: Code.FENCED_INSTANCE_ID,
    groups.IllegalGeneration: Code.ILLEGAL_GENERATION,
    groups.RebalanceInProgress: Code.REBALANCE_IN_PROGRESS,
    groups.InconsistentProtocol: Code.INCONSISTENT_GROUP_PROTOCOL,
    groups.InvalidSessionTimeout: Code.INVALID_SESSION_TIMEOUT,
    groups.StaleMemberEpoch: Code.STALE_MEMBER_EPOCH,
    groups.FencedMemberEpoch: Code.FENCED_MEMBER_EPOCH,
    groups.UnreleasedInstance: Code.UNRELEASED_INSTANCE_ID,
    groups.UnsupportedAssignor: Code.UNSUPPORTED_ASSIGNOR,
    groups.InvalidPattern: Code.INVALID_REGULAR_EXPRESSION,
    groups.WrongGroupType: Code.GROUP_ID_NOT_FOUND,
    groups.MetadataTooLarge: Code.OFFSET_METADATA_TOO_LARGE,
    transactions.ProducerFenced: Code.INVALID_PRODUCER_EPOCH,
    transactions.UnknownTransaction: Code.INVALID_PRODUCER_ID_MAPPING,
    transactions.InvalidTransactionState: Code.INVALID_TXN_STATE,
    transactions.InvalidTransactionTimeout: Code.INVALID_TRANSACTION_TIMEOUT,
    transactions.TransactionEnding: Code.CONCURRENT_TRANSACTIONS,
}


def coordinator_code(error: TierlogError, knows_fenced: bool = False) -> int:
    """`knows_fenced` says that the request's version has the code PRODUCER_FENCED."""
    if knows_fenced and isinstance(error, transactions.ProducerFenced):
        return Code.PRODUCER_FENCED
    return error_code(error, COORDINATOR_CODES)


def check_not_stale(call: Call, producer: Producer, group: str | None = None) -> None:
    """Another user must not get a producer's connection closed."""
    caller = call.sign_in.caller
    if caller.may(Needs.PRODUCE, caller.namespace):
        login = f"{caller.name}@{caller.namespace}"
        call.stale_requests.check(call.connection_number, login, producer, group)


async def find_topic(call: Call, name: str) -> Topic | None:
    try:
        return await call.core.topics.find(call.namespace(name), name)
    except (UnknownTopic, InvalidName):
        return None


async def commit_offsets(
    call: Call,
    group_id: str,
    topics: Sequence[Message],
    commit: Callable[[GroupKey, list[CommittedOffset]], Awaitable[None]],
    topic_type: Message,
) -> list[Message]:
    """Commit the offsets that are valid, and return the `topics` of the response."""
    positions: list[CommittedOffset] = []
    refused: dict[Slot, int] = {}
    code: int = Code.NONE
    try:
        key = call.group(group_id)
        for asked in topics:
            by_name = not id_in(asked) and call.may(asked.name)
            named = await find_topic(call, asked.name) if by_name else None
            for partition in asked.partitions:
                try:
                    topic = topic_by_id(call, asked.topic_id) if id_in(asked) else named
                    call.namespace(topic.name if topic else asked.name)
                    positions.append(_position(call, topic, partition))
                except Invalid as error:
                    refused[_slot(asked, partition)] = coordinator_code(error)
        if positions:
            await commit(key, positions)
    except TierlogError as error:
        code = coordinator_code(error)
    return partition_codes(topic_type, topics, refused, code)


def partition_codes(
    topic_type: Message, topics: Sequence[Message], refused: dict[Slot, int], code: int
) -> list[Message]:
    """A response's topics, in which each partition that is not `refused` has `code`."""
    partition_type = topic_type.fields["partitions"].data_class
    return [
        topic_type(
            name=asked.name,
            **({"topic_id": asked.topic_id} if id_in(asked) else {}),
            partitions=[
                partition_type(
                    partition_index=each.partition_index,
                    error_code=refused.get(_slot(asked, each), code),
                )
                for each in asked.partitions
            ],
        )
        for asked in topics
    ]


def _slot(asked: Message, partition: Message) -> Slot:
    return Slot(str(id_in(asked) or asked.name), partition.partition_index)


def _position(call: Call, topic: Topic | None, partition: Message) -> CommittedOffset:
    if topic is None:
        raise UnknownTopic("there is no such topic")
    metadata = partition.committed_metadata or ""
    check_metadata(metadata)
    return CommittedOffset(
        topic.name,
        topic.id,
        topic.partition(partition.partition_index).number,
        partition.committed_offset,
        call.core.runtime.clock.now_ms(),
        metadata,
        committed_epoch(call.core, topic, partition.committed_leader_epoch),
    )
