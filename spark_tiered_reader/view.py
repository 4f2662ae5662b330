"""What a topic holds at one moment, as told by the bucket and perhaps by a broker."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from spark_tiered_reader.broker import BrokerTopic, Tail
from tierlog.cold.backend import MissingObject
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.documents import S, decode_document
from tierlog.cold.layout import ColdPartition, names_key, progress_key
from tierlog.cold.manifest import ColdFile, Gap, Listed, Manifest, Page
from tierlog.cold.pages import PageContents
from tierlog.cold.progress import Progress, check_manifests, complete_ms
from tierlog.errors import Corrupt, NotFound, Unavailable
from tierlog.schemas.topic import TopicSchema, schema_key

_log = logging.getLogger("spark_tiered_reader")
_ATTEMPTS_MAX = 4
_KEPT_PAGES_MAX = 1024


class Objects(Protocol):
    def url(self, key: str) -> str: ...

    def get(self, keys: Sequence[str]) -> dict[str, bytes]: ...


@dataclass(frozen=True, slots=True)
class PartitionView:
    """Offsets from `start` to `cold_end` are in `files`, and those on to `end` on the broker.

    Any files from `cold_end` on are those of a backfill that is not published yet.
    """

    start: int = 0
    cold_end: int = 0
    end: int = 0
    files: tuple[Listed, ...] = ()
    complete_ms: int = 0
    gaps: tuple[Gap, ...] = ()
    """Where records were lost. Each has its `complete_ms`."""


class Pages:
    """Those of a topic's manifests. They never change, so the latest that were read are kept."""

    def __init__(self, objects: Objects, namespace: str, topic_id: str) -> None:
        self.topic_id = topic_id
        self._objects = objects
        self._namespace = namespace
        self._known: dict[str, tuple[Listed, ...]] = {}

    def open(self, pages: Sequence[tuple[int, Page]]) -> dict[str, tuple[Listed, ...]]:
        """By name, in one round of reads. Each page comes with its partition."""
        opened = {page.name: self._known.get(page.name, ()) for _, page in pages}
        keys = {
            ColdPartition(self._namespace, self.topic_id, number).file_key(page.name): page.name
            for number, page in pages
            if not opened[page.name]
        }
        found = Round(self._objects, list(keys)) if keys else None
        for key, name in keys.items():
            if not (contents := found and found.document(key, PageContents)):
                raise MissingObject(f"{self._objects.url(key)} is missing")
            opened[name] = contents.files
        self._known = dict([*(self._known | opened).items()][-_KEPT_PAGES_MAX:])
        return opened


@dataclass(frozen=True, slots=True)
class TopicView:
    topic_id: str
    partitions: dict[int, PartitionView]
    schema: TopicSchema | None
    pages: Pages | None = field(default=None, compare=False)
    origins: tuple[str, ...] = ()
    """The ids of the topics that it mirrors, whose offsets are its own."""

    def find(
        self, wanted: Callable[[int, Listed], bool], only_first: bool = False
    ) -> dict[int, list[ColdFile]]:
        """By partition. `wanted` gets its number, and must be true of the pages above a file."""
        lists = {number: list(view.files) for number, view in self.partitions.items()}

        def counts(number: int, listed: Listed) -> bool:
            return listed.first_offset < self.partitions[number].cold_end and wanted(number, listed)

        while True:
            lists = {n: [each for each in own if counts(n, each)] for n, own in lists.items()}
            heads = ((n, own[:1] if only_first else own) for n, own in lists.items())
            pages = [(n, each) for n, own in heads for each in own if isinstance(each, Page)]
            if not pages or self.pages is None:
                break
            opened = self.pages.open(pages)
            lists = {
                number: [below for each in own for below in opened.get(each.name, [each])]
                for number, own in lists.items()
            }
        files = ((n, own[:1] if only_first else own) for n, own in lists.items())
        return {n: [each for each in own if isinstance(each, ColdFile)] for n, own in files}


def load_view(
    objects: Objects,
    broker: BrokerTopic | None,
    namespace: str,
    topic: str,
    numbers: Collection[int] | None,
) -> TopicView:
    """The partitions among `numbers` that exist, or all of them."""
    # The broker goes first: whatever leaves it from now on is in the manifests read next, or can
    # still be fetched through it by offset.
    tail = broker.tail() if broker else None
    cold = load_cold(objects, namespace, topic, numbers)
    if broker is None or tail is None:
        if cold is None:
            raise NotFound(f"there is no topic {topic!r} in {objects.url(namespace)}")
        return cold
    if cold is None or cold.topic_id != tail.topic_id:
        _log.warning(
            "%s does not know the topic %r yet, so all its records come from the broker.",
            objects.url(namespace),
            topic,
        )
    # The schema goes last, so that it covers every file and every hot record.
    return replace(with_tail(cold, tail, numbers), schema=broker.schema())


def with_tail(cold: TopicView | None, tail: Tail, numbers: Collection[int] | None) -> TopicView:
    known = cold.partitions if cold and cold.topic_id == tail.topic_id else {}
    partitions = {}
    for number, (start, stable) in enumerate(tail.offsets):
        if numbers is None or number in numbers:
            view = known.get(number, PartitionView())
            start = max(start, view.start)
            partitions[number] = replace(view, start=start, end=max(start, stable, view.end))
    return TopicView(tail.topic_id, partitions, None, cold.pages if cold else None, tail.origins)


def load_cold(
    objects: Objects, namespace: str, name: str, numbers: Collection[int] | None
) -> TopicView | None:
    """Two rounds of reads, since each may be a Spark job."""
    names, progress = names_key(namespace, name), progress_key(namespace)
    problem = "keeps changing; try again"
    for _ in range(_ATTEMPTS_MAX):
        first = Round(objects, [names, progress])
        if (topic := first.topic(names, name)) is None:
            return None
        wanted = [
            partition
            for partition in topic.cold_partitions(namespace)
            if numbers is None or partition.number in numbers
        ]
        typed = schema_key(namespace, topic.id)
        second = Round(objects, [names, typed, *(part.manifest_key for part in wanted)])
        # A round has no order. The progress vouches only for a names record read after it, and a
        # schema only for files listed before it.
        if second.topic(names, name) != topic:
            continue
        vouched = first.document(progress, Progress)
        manifests = {part: second.document(part.manifest_key, Manifest) for part in wanted}
        if any(manifest and manifest.deleted for manifest in manifests.values()):
            return None
        check_manifests(vouched, topic, manifests, objects.url)
        marks = (each.backfill for each in manifests.values() if each and each.backfill)
        if any(not mark.hidden and mark.serial > topic.backfill_serial for mark in marks):
            # It was published during the round, so some manifest may be from before it.
            problem = "has a names record older than its manifests: run `tierlog store rebuild`"
            continue
        views = {p.number: _view(topic, p, found, vouched) for p, found in manifests.items()}
        needed = max((f.schema_version for view in views.values() for f in view.files), default=0)
        schema = second.schema(typed)
        if needed > (schema.version if schema else 0):
            schema = Round(objects, [typed]).schema(typed)
        if needed > (schema.version if schema else 0):
            raise Corrupt(f"{objects.url(typed)} is missing, or older than the topic's files")
        pages = Pages(objects, namespace, topic.id)
        return TopicView(topic.id, views, schema, pages, topic.origins or ())
    raise Unavailable(f"topic {name!r} {problem}")


def _view(
    topic: ColdTopic, partition: ColdPartition, manifest: Manifest | None, progress: Progress | None
) -> PartitionView:
    time_ms = complete_ms(progress, partition.id, manifest)
    if manifest is None:
        return PartitionView(complete_ms=time_ms)
    end, mark = manifest.end_offset, manifest.backfill
    if mark and mark.serial > topic.backfill_serial:
        end = mark.first_offset
    gaps = tuple(
        Gap(gap.first_offset, gap.end_offset, gap.restored_ms, manifest.complete_before(gap))
        for gap in manifest.gaps
    )
    return PartitionView(manifest.start_offset, end, end, manifest.files, time_ms, gaps)


class Round:
    """Objects that were read together."""

    def __init__(self, objects: Objects, keys: Sequence[str]) -> None:
        self._url = objects.url
        self._found = objects.get(keys)

    def document(self, key: str, kind: type[S]) -> S | None:
        data = self._found.get(key)
        return None if data is None else decode_document(data, kind, self._url(key))

    def topic(self, key: str, name: str) -> ColdTopic | None:
        record = self.document(key, NamesRecord)
        return record.topic if record and record.name == name else None

    def schema(self, key: str) -> TopicSchema | None:
        data = self._found.get(key)
        return None if data is None else TopicSchema.decode(data, self._url(key))
