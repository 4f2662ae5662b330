"""A registry, a bucket and the offloader's typed parts, with files and manifests made by hand."""

import asyncio
import json
from functools import partial

from brokers.schemas.messages import Proposal
from brokers.schemas.service import Schemas
from metadata.store.sqlite import SqliteStore
from metadata.topics.topic import Topic
from offloader.files.edits import with_appended, with_spliced
from offloader.files.typed import Converters
from offloader.iceberg.tables import IcebergTables
from tests.harness.iceberg import open_table
from tests.tierlog.cold.building import make_rows, write_file, write_manifest
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import ObjectStore, open_backend
from tierlog.runtime.system import system_runtime
from tierlog.schemas.topic import table_key

NAMESPACE = "acme/shop"
TOPIC = Topic(id="t1", namespace=NAMESPACE, name="orders", partitions=2, config={}, created_ms=1)


async def claimed():
    pass


class Bench:
    def __init__(self, url, cluster_format=2):
        self._format = cluster_format
        self.runtime = system_runtime()
        self.store = SqliteStore(self.runtime, ":memory:")
        self.backend = open_backend(str(url))
        self.objects = ObjectStore(self.backend, self.runtime.blocking)
        self.schemas = Schemas(self.runtime, self.store)
        self.converters = self.new_converters()
        self.tables = self.new_tables()
        self.location = self.objects.url_of(table_key(NAMESPACE, TOPIC.id))
        self._manifests = {}

    def new_converters(self, check_claim=claimed):
        converters = Converters(self.runtime, self.store, self.objects, check_claim)
        converters.format = partial(asyncio.sleep, 0, self._format)
        return converters

    def new_tables(self, check_claim=claimed, grace_ms=0):
        return IcebergTables(self.runtime, self.objects, self.converters, check_claim, grace_ms)

    async def register(self, schema, kind="JSON", subject="orders-value", references=None):
        proposal = Proposal(json.dumps(schema), kind, references)
        return await self.schemas.registrar.register(NAMESPACE, subject, proposal)

    async def write(self, offsets, number=0, **columns):
        rows, typed = make_rows(offsets, number, **columns), await self.converters.converter(TOPIC)
        return write_file(self.backend, partition(number), rows, typed=typed)

    def commit(self, files, number=0, **fields):
        """With the changes that an offloader would have noted on its way to these files."""
        old, now_ms = (
            self._manifests.get(number, Manifest(cluster_id="")),
            self.runtime.clock.now_ms(),
        )
        later = [file for file in files if file.first_offset >= old.end_offset]
        new = old
        if gone := [file for file in old.files if file not in files]:
            made = [file for file in files if file not in (*old.files, *later)]
            new = with_spliced(old, files, gone, made, now_ms)
        if self._format >= 2:
            fields |= {"changes": with_appended(new, later, now_ms).changes, "changes_from": 1}
        end_offset = max([old.end_offset, *(file.end_offset for file in files)])
        self._manifests[number] = write_manifest(
            self.backend,
            partition(number),
            files,
            version=old.version + 1,
            end_offset=end_offset,
            **fields,
        )
        return self._manifests[number]

    def scan(self, column="offset"):
        rows = open_table(self.location).scan().to_arrow()
        return rows.sort_by("offset")[column].to_pylist()


def partition(number):
    return ColdPartition(NAMESPACE, TOPIC.id, number)
