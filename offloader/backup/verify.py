"""Checking a store: its records, its manifests, and every byte of every file. It only reads."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from metadata.cluster.halt import check_not_halted
from metadata.cluster.identity import load_cluster
from metadata.cluster.store_location import Stamp
from metadata.store import Store, scan
from metadata.tenancy.audit_archive import Archived
from metadata.topics.manifest_summaries import least_manifest, load_with_summary
from metadata.topics.topic import TOPICS, decode_topic
from offloader.backup.tenancy_copy import TenancyCopy
from offloader.files.typed_copies import RegistryCopy, registry_copy_key, source_copy_key
from tierlog.cold.backend import MissingObject, UnusableStore
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.claim import StoreClaim
from tierlog.cold.documents import fetch_document
from tierlog.cold.files import SCAN_BYTES, open_file
from tierlog.cold.key_runs import check_run
from tierlog.cold.layout import (
    AUDIT_PREFIX,
    CLAIM_KEY,
    LOGS_PREFIX,
    STAMP_KEY,
    TENANCY_KEY,
    ColdPartition,
    names_key,
    progress_key,
    topic_prefix,
)
from tierlog.cold.log_copy import LogCopy
from tierlog.cold.manifest import ColdFile, KeyRun, Listed, Manifest, Page, fetch_manifest
from tierlog.cold.objects import ObjectStore
from tierlog.cold.pages import describe_page, fetch_page, find_files, overlaps
from tierlog.cold.progress import Progress
from tierlog.cold.reached import Reached, check_reaches
from tierlog.cold.survey import find_manifest, list_names, list_namespaces
from tierlog.errors import Corrupt, NewerFormat, NotFound
from tierlog.formats import Stored
from tierlog.names import check_name, check_namespace
from tierlog.records.entry import checksum
from tierlog.runtime import Blocking
from tierlog.runtime.tasks import in_parallel
from tierlog.schemas.source import Source
from tierlog.schemas.topic import TopicSchema, schema_key


class Verifier:
    """Survey first, which finds the files, and then check them.

    With `store`, each manifest must also reach the partition's hot tier.
    """

    def __init__(self, objects: ObjectStore, blocking: Blocking, store: Store | None) -> None:
        self.problems: list[str] = []
        self.partitions = 0
        self.files: list[tuple[ColdPartition, ColdFile]] = []
        self._objects = objects
        self._blocking = blocking
        self._store = store
        self._runs: list[tuple[ColdPartition, KeyRun]] = []
        self._named: set[str] = set()
        self._typed: set[str] = set()
        self._reached: dict[str, dict[int, Reached]] = {}

    async def survey_store(self) -> None:
        objects = self._objects
        namespaces = await list_namespaces(objects)
        if not namespaces and await objects.get(CLAIM_KEY) is None:
            raise UnusableStore(f"{objects.url} holds no cluster")
        await self._survey_claim()
        await self._check_document(TENANCY_KEY, TenancyCopy)
        await self._check_document(STAMP_KEY, Stamp)
        for prefix, kind in ((LOGS_PREFIX, LogCopy), (AUDIT_PREFIX, Archived)):
            keys = await objects.list_keys(prefix)
            await in_parallel(self._check_document(key, kind) for key in keys)
        for namespace in namespaces:
            await self._survey_namespace(namespace)
        if self._store:
            await self._survey_unnamed(self._store)

    async def survey_topics(self, namespace: str, names: Sequence[str]) -> None:
        check_namespace(namespace)
        for name in names:
            check_name(name)
            if await self._objects.get(names_key(namespace, name)) is None:
                raise NotFound(f"{self._objects.url} has no topic {name!r} in {namespace}")
        await self._survey_claim()
        await self._survey_progress(namespace)
        await in_parallel(self._survey_name(namespace, name) for name in dict.fromkeys(names))

    async def check_files(self, advanced: Callable[[int], None] = lambda _: None) -> None:
        """`advanced(size_bytes)` follows each file."""

        async def check(partition: ColdPartition, file: ColdFile) -> None:
            with self._noting():
                try:
                    await self._check_file(partition, file)
                except MissingObject:
                    if await self._is_listed(partition, file):
                        raise
            advanced(file.size_bytes)

        await in_parallel(check(*each) for each in self.files)
        await in_parallel(self._check_run(*each) for each in self._runs)

    async def _is_listed(self, partition: ColdPartition, part: ColdFile | KeyRun) -> bool:
        """It may have been replaced and swept since the survey."""
        if (now := await fetch_manifest(self._objects, self._blocking, partition)) is None:
            return True
        around = partial(overlaps, first_offset=part.first_offset, end_offset=part.end_offset)
        files = await find_files(now.document.files, partial(self._open, partition), around)
        return part in (*files, *now.document.key_runs)

    async def _open(self, partition: ColdPartition, page: Page) -> Sequence[Listed]:
        """The files below a page that cannot be read are left out."""
        with self._noting():
            files = await fetch_page(self._objects, partition, page)
            if describe_page(page.name, files) == page:
                return files
            url = self._objects.url_of(partition.file_key(page.name))
            raise Corrupt(f"{url} does not list the files that its manifest states")
        return ()

    async def _check_run(self, partition: ColdPartition, run: KeyRun) -> None:
        with self._noting():
            try:
                await check_run(self._objects, partition, run)
            except MissingObject:
                if await self._is_listed(partition, run):
                    raise

    async def _check_document(self, key: str, kind: type[Stored]) -> None:
        with self._noting():
            await fetch_document(self._objects, key, kind)

    async def _survey_claim(self) -> None:
        if self._store:
            with self._noting():
                await check_not_halted(self._store)
        objects = self._objects
        with self._noting():
            claim = await fetch_document(objects, CLAIM_KEY, StoreClaim)
            if claim is None:
                raise MissingObject(f"{objects.url_of(CLAIM_KEY)} is missing")
            if self._store:
                # Any other metadata knows no hot tier, so every manifest would seem to reach it.
                cluster = await load_cluster(self._store)
                if cluster is None or cluster.id != claim.document.cluster_id:
                    raise UnusableStore(f"{objects.url} is not the store of that metadata")

    async def _survey_unnamed(self, store: Store) -> None:
        """A topic that was lost whole leaves no trace in the bucket."""
        async for page in scan(store, TOPICS):
            await in_parallel(
                self._survey_partition(ColdPartition(topic.namespace, *partition))
                for topic in map(decode_topic, page.items)
                if topic.id not in self._named
                for partition in topic.partition_ids()
            )

    async def _survey_progress(self, namespace: str) -> None:
        with self._noting():
            if found := await fetch_document(self._objects, progress_key(namespace), Progress):
                self._reached.update(found.document.reached or {})

    async def _survey_registry(self, namespace: str) -> None:
        with self._noting():
            found = await fetch_document(self._objects, registry_copy_key(namespace), RegistryCopy)
            ids = found.document.schema_ids() if found else ()
            await in_parallel(self._survey_source(source_copy_key(namespace, n)) for n in ids)

    async def _survey_source(self, key: str) -> None:
        with self._noting():
            if await fetch_document(self._objects, key, Source) is None:
                raise MissingObject(f"{self._objects.url_of(key)} is missing")

    async def _survey_namespace(self, namespace: str) -> None:
        objects = self._objects
        folders = await objects.list_folders(f"{namespace}/")
        await self._survey_progress(namespace)
        await self._survey_registry(namespace)
        names = await list_names(objects, namespace)
        await in_parallel(self._survey_name(namespace, name) for name in names)
        for folder in folders:
            if folder not in ("names", "schemas") and folder not in self._named:
                prefix = topic_prefix(namespace, folder)
                if any(key.endswith(".parquet") for key in await objects.list_keys(prefix)):
                    self.problems.append(f"{objects.url_of(prefix)} has files, and no name")

    async def _survey_name(self, namespace: str, name: str) -> None:
        with self._noting():
            found = await fetch_document(self._objects, names_key(namespace, name), NamesRecord)
            topics = (found.document.topic, *found.document.deleted) if found else ()
            for topic in filter(None, topics):
                self._named.add(topic.id)
                await self._survey_topic(namespace, topic)

    async def _survey_topic(self, namespace: str, topic: ColdTopic) -> None:
        await in_parallel(map(self._survey_partition, topic.cold_partitions(namespace)))
        key = schema_key(namespace, topic.id)
        with self._noting():
            schema = await fetch_document(self._objects, key, TopicSchema)
            if schema is None and topic.id in self._typed:
                raise MissingObject(f"{self._objects.url_of(key)} is missing")

    async def _survey_partition(self, partition: ColdPartition) -> None:
        self.partitions += 1
        url = self._objects.url_of(partition.manifest_key)
        await self._check_document(partition.copy_key, Manifest)
        with self._noting():
            hot = await load_with_summary(self._store, partition.id) if self._store else None
            found = await find_manifest(self._objects, self._blocking, partition)
            manifest = found.document if found else None
            if manifest:
                files = await find_files(manifest.files, partial(self._open, partition))
                self.files += [(partition, file) for file in files]
                self._runs += [(partition, run) for run in manifest.key_runs]
                if any(file.schema_version for file in manifest.files):
                    self._typed.add(partition.topic_id)
                if not replace(manifest, files=tuple(files)).is_ordered():
                    raise Corrupt(f"{url} lists files that overlap, or lie outside its range")
            if hot:
                check_reaches(manifest, least_manifest(hot[0].record, hot[1].record), url)
            elif least := self._reached.get(partition.topic_id, {}).get(partition.number):
                check_reaches(manifest, least, url)

    async def _check_file(self, partition: ColdPartition, file: ColdFile) -> None:
        key = partition.file_key(file.name)
        url, size_bytes, crc32c = self._objects.url_of(key), 0, 0
        # One byte past the stated end shows a file that has grown.
        for position in range(0, file.size_bytes + 1, SCAN_BYTES):
            data = await self._objects.get_range(key, position, SCAN_BYTES)
            size_bytes, crc32c = size_bytes + len(data), checksum(data, crc32c)
        if size_bytes != file.size_bytes:
            raise Corrupt(f"{url} is damaged: it does not have its {file.size_bytes} bytes")
        if crc32c != file.crc32c:
            raise Corrupt(f"{url} is damaged: it fails its checksum")
        footer = (await open_file(self._objects, self._blocking, partition, file)).footer
        found = (
            footer.groups[0].first_offset,
            footer.groups[-1].end_offset,
            footer.metadata.num_rows,
        )
        if found != (file.first_offset, file.end_offset, file.rows):
            raise Corrupt(f"{url} does not hold the rows that its manifest states")

    @contextlib.contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except (Corrupt, NewerFormat) as error:
            self.problems.append(str(error))
