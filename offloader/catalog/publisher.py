"""Keeping a namespace's names records and its progress object current."""

import contextlib

import msgspec

from metadata.cluster.transaction_timeouts import LONGEST_TIMEOUT_KEY
from metadata.topics.partitions import PARTITIONS, PartitionRecord, Segment
from metadata.topics.topic import TOPICS
from offloader.catalog.names import NameClash, publish_name
from offloader.context import ATTEMPTS_MAX, Context, Superseded
from offloader.view import View
from tierlog.cold.claim import check_claim
from tierlog.cold.documents import decode_document, encode_document
from tierlog.cold.layout import progress_key
from tierlog.cold.progress import HotPartition, Progress
from tierlog.cold.reached import Reached
from tierlog.errors import Corrupt, Unavailable
from tierlog.names import PartitionId
from tierlog.runtime.dates import surely_reached_ms
from tierlog.runtime.tasks import in_parallel

_UNKNOWN = HotPartition(0, 0, 0)
"""For a partition whose record is lost: it may have hot records of any age."""


class Publisher:
    def __init__(self, context: Context, view: View) -> None:
        self._context = context
        self._view = view
        self._changed: dict[str, dict[str, int]] = {}
        """By namespace and name: the revision of a change that may not be in the bucket."""
        self._reached: dict[str, dict[str, dict[int, Reached]]] = {}
        """By namespace, topic id and partition."""

    def note_partition(self, partition: PartitionId) -> None:
        topic, record = self._view.topic(partition.topic_id), self._view.partition(partition)
        summary = self._view.summary(partition)
        end_offset = max(summary.reached_offset, record.hot_offset if record else 0)
        if topic and end_offset:
            numbers = self._reached.setdefault(topic.namespace, {}).setdefault(topic.id, {})
            numbers[partition.number] = Reached(summary.version, end_offset)

    def note_change(self, namespace: str, name: str, revision: int) -> None:
        changed = self._changed.setdefault(namespace, {})
        changed[name] = max(revision, changed.get(name, 0))

    async def publish(self, namespace: str) -> int:
        """Returns when it is due again."""
        context = self._context
        await check_claim(context.objects, context.cluster_id)
        # In this order: whatever was acknowledged before that time has its segment in the view.
        as_of_ms = context.now_ms()
        revision = await self._view.catch_up()
        longest = self._view.longest_timeout()
        new = Progress(
            cluster_id=context.cluster_id,
            as_of_ms=as_of_ms,
            names_revision=revision,
            hot=self._hot_partitions(namespace, as_of_ms),
            reached=self._reached_in(namespace),
            transaction_timeout_ms=longest.timeout_ms if longest else msgspec.UNSET,
        )
        for _ in range(ATTEMPTS_MAX):
            old_revision, version = await self._published(namespace)
            await self._publish_names(namespace, old_revision)
            if old_revision >= revision or await context.objects.put_if(
                progress_key(namespace), encode_document(new), version
            ):
                return as_of_ms + int(context.config.progress_seconds * 1000)
        raise Superseded("the progress object keeps changing")

    async def _published(self, namespace: str) -> tuple[int, str | None]:
        """The revision that the bucket is current up to, and the progress object's version."""
        objects, key = self._context.objects, progress_key(namespace)
        found = await objects.get(key)
        if found is None:
            return 0, None
        with contextlib.suppress(Corrupt):
            old = decode_document(found.data, Progress, objects.url_of(key))
            if old.cluster_id == self._context.cluster_id:
                return old.names_revision, found.version
        return 0, found.version

    async def _publish_names(self, namespace: str, published_revision: int) -> None:
        changed = self._changed.get(namespace, {})

        async def publish(name: str, revision: int) -> None:
            # A clash shows as the problem of that topic's offload, and must not stop the others.
            with contextlib.suppress(NameClash):
                await publish_name(self._context, namespace, name)
            if changed.get(name) == revision:
                del changed[name]

        for name in [name for name, revision in changed.items() if revision <= published_revision]:
            del changed[name]
        await in_parallel(publish(*each) for each in list(changed.items()))

    def _reached_in(self, namespace: str) -> dict[str, dict[int, Reached]]:
        """A copy, since a partition that comes later may be missing from the names record."""
        known = self._reached.get(namespace, {})
        for topic_id in [each for each in known if self._view.topic(each) is None]:
            del known[topic_id]
        return {topic_id: dict(numbers) for topic_id, numbers in known.items()}

    def _hot_partitions(self, namespace: str, as_of_ms: int) -> dict[str, HotPartition]:
        for key, problem in self._view.unreadable.items():
            if key.startswith((PARTITIONS, LONGEST_TIMEOUT_KEY, f"{TOPICS}{namespace}/")):
                raise Unavailable(problem)
        hot = self._view.hot
        return {
            str(partition): _describe(hot[partition], as_of_ms) if partition in hot else _UNKNOWN
            for partition in (*hot, *self._view.lost)
            if (topic := self._view.topic(partition.topic_id)) and topic.namespace == namespace
        }


def _describe(record: PartitionRecord, as_of_ms: int) -> HotPartition:
    def opened_ms(segment: Segment) -> int:
        return surely_reached_ms(segment.opened_ms, as_of_ms)

    sealed_ms = opened_ms(record.open_segment) if record.open_segment else as_of_ms
    return HotPartition(opened_ms(record.segments[0]), record.next_offset, sealed_ms)
