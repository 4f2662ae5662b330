"""The offsets that a job carries from one run to the next, and the topic that they belong to."""

import re
from collections.abc import Iterable, Mapping

from spark_tiered_reader.plan import check_numbers
from spark_tiered_reader.view import Objects, Round, TopicView
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.layout import names_key, progress_key
from tierlog.cold.manifest import Manifest
from tierlog.cold.progress import Progress, complete_ms
from tierlog.errors import Invalid, NotFound

GivenOffsets = int | Mapping[int, int] | Mapping[str, int]
"""JSON turns the partitions' numbers into text."""


class TopicOffsets(dict[int, int]):
    """Offsets by partition that know their topic."""

    def __init__(self, offsets: Mapping[int, int], topic: str, topic_id: str) -> None:
        super().__init__(offsets)
        self.topic = topic
        self.topic_id = topic_id


def parse_offsets(offsets: GivenOffsets, argument: str) -> int | dict[int, int]:
    if not isinstance(offsets, Mapping):
        check_numbers([offsets], argument)
        return offsets
    parsed = {_partition_number(key): offset for key, offset in offsets.items()}
    check_numbers([*parsed, *parsed.values()], argument)
    if len(parsed) < len(offsets):
        raise Invalid(f"{argument} names a partition twice")
    return parsed


def _partition_number(key: int | str) -> int:
    if isinstance(key, str) and re.fullmatch(r"[0-9]{1,10}", key):
        return int(key)
    return key  # type: ignore[return-value]


def check_same_topic(
    objects: Objects,
    view: TopicView,
    namespace: str,
    topic: str,
    topic_id: str | None,
    bounds: Iterable[object],
) -> None:
    """Raises if the offsets among `bounds` are those of a deleted topic of this name, or may be."""
    mappings = [offsets for offsets in bounds if isinstance(offsets, Mapping)]
    named = {o.topic_id for o in mappings if isinstance(o, TopicOffsets) and o.topic == topic}
    if topic_id is not None:
        named.add(topic_id)
    if others := named - {view.topic_id, *view.origins}:
        raise NotFound(
            f"topic {topic!r} was deleted and made anew: its id is {view.topic_id}, and the "
            f"offsets are those of {min(others)}. Start again without them."
        )
    if named or not (mappings := [offsets for offsets in mappings if any(offsets.values())]):
        return
    names, progress = names_key(namespace, topic), progress_key(namespace)
    found = Round(objects, [names, progress])
    if (record := found.document(names, NamesRecord)) is None or record.name != topic:
        return
    # Numbers as keys may have been typed by hand, which a purged topic must not forbid for ever.
    were_saved = any(isinstance(key, str) for offsets in mappings for key in offsets)
    # The record's live topic is an earlier one too, while the bucket lags behind a broker.
    for earlier in (record.topic, *record.deleted, *(record.former if were_saved else ())):
        if earlier and earlier.id != view.topic_id:
            ends = _final_ends(objects, namespace, earlier, found.document(progress, Progress))
            if any(_lie_within(offsets, earlier, ends) for offsets in mappings):
                raise NotFound(
                    f"topic {topic!r} was deleted and made anew, and these offsets may be the old "
                    f"one's. If they are the new one's, pass topic_id={view.topic_id!r}."
                )


def _final_ends(
    objects: Objects, namespace: str, topic: ColdTopic, progress: Progress | None
) -> dict[int, int]:
    """Of the partitions that the bucket has up to the topic's deletion."""
    partitions = topic.cold_partitions(namespace)
    keys = [progress_key(namespace), *(partition.manifest_key for partition in partitions)]
    found, ends = Round(objects, keys), {}
    for partition in partitions:
        manifest = found.document(partition.manifest_key, Manifest)
        reached_ms = complete_ms(progress, partition.id, manifest)
        if (manifest and manifest.deleted) or (topic.deleted_ms and reached_ms >= topic.deleted_ms):
            ends[partition.number] = manifest.end_offset if manifest else 0
    return ends


def _lie_within(offsets: Mapping[int | str, int], topic: ColdTopic, ends: dict[int, int]) -> bool:
    return all(
        int(number) < topic.partitions and offset <= ends.get(int(number), offset)
        for number, offset in offsets.items()
    )
