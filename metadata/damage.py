"""What an operator must hear about the metadata itself: that it has gone back, or lost a key."""

from collections.abc import Callable

from metadata.cluster.halt import check_not_halted
from metadata.store import Item, Store, WentBack, list_records, scan
from metadata.topics.lost_partitions import find_lost, mark_purged
from metadata.topics.manifest_summaries import SUMMARIES, decode_summary, outdated_record
from metadata.topics.partitions import PARTITIONS, LostRecord, PartitionRecord, decode_partition
from metadata.topics.subscriptions import served_partition
from metadata.topics.topic import DELETED, TOPICS, DeletedTopic, Topic, is_internal
from tierlog.errors import Invalid
from tierlog.names import PartitionId

_NAMED_MAX = 20


async def metadata_problems(store: Store, visit: Callable[[PartitionRecord], None]) -> list[str]:
    """It reads every partition's record once, and shows each to `visit`."""
    # Before the records, so that none seems to be behind a summary that was written after it.
    reached = {
        item.key.removeprefix(SUMMARIES): decode_summary(item).record.reached_offset
        async for page in scan(store, SUMMARIES)
        for item in page.items
    }
    outdated: list[PartitionId] = []

    def inspect(item: Item) -> None:
        name, record = item.key.removeprefix(PARTITIONS), decode_partition(item).record
        if record.next_offset < reached.get(name, 0):
            outdated.append(PartitionId.parse(name))
        visit(record)

    lost = await find_lost(store, inspect)
    try:
        await check_not_halted(store)
    except WentBack as error:
        return [str(error)]
    topics = await _all_topics(store) if lost or outdated else {}
    problems = list(dict.fromkeys(_describe(partition, topics) for partition in lost))
    problems += [str(outdated_record(_name(partition, topics))) for partition in outdated]
    if len(problems) > _NAMED_MAX:
        problems[_NAMED_MAX:] = [f"{len(problems) - _NAMED_MAX} more partition records are wrong"]
    return problems


async def discard_unknown_topic(store: Store, topic_id: str) -> None:
    """A release before format 2 purges a topic without leaving word for the bookies."""
    lost, topics = await find_lost(store), await _all_topics(store)
    if not any(_unknown_topic(each, topics) == topic_id for each in lost):
        raise Invalid(f"`tierlog status` names no unknown topic with the id {topic_id!r}")
    await mark_purged(store, topic_id)


def _describe(partition: PartitionId, topics: dict[str, Topic]) -> str:
    if unknown := _unknown_topic(partition, topics):
        return (
            f"bookies may hold records of topic {unknown}, which the metadata does not know. If it "
            "was purged, run `tierlog node discard-topic`; if not, run `tierlog restore`"
        )
    return str(LostRecord.of(_name(partition, topics)))


def _name(partition: PartitionId, topics: dict[str, Topic]) -> str:
    topic = topics.get(partition.topic_id)
    return f"{partition} ({topic.namespace}/{topic.name})" if topic else str(partition)


def _unknown_topic(partition: PartitionId, topics: dict[str, Topic]) -> str | None:
    served = served_partition(partition) or partition
    return None if is_internal(served) or served.topic_id in topics else served.topic_id


async def _all_topics(store: Store) -> dict[str, Topic]:
    """By id, with the deleted ones that are not purged yet."""
    topics = await list_records(store, TOPICS, Topic)
    topics += [each.topic for each in await list_records(store, DELETED, DeletedTopic)]
    return {topic.id: topic for topic in topics}
