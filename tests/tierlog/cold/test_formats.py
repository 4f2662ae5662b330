"""What the first release stored must open in every later one. Never change the golden files.

The schemas' and the Iceberg table's objects are tested in tests/offloader.
"""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.io import load_file_io
from pyiceberg.io.pyarrow import pyarrow_to_schema
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata

from metadata.jobs.requests import Job
from metadata.topics.upkeep import Sweep, Upkeep
from tests.tierlog.cold.building import make_rows, write_file
from tests.tierlog.cold.memory import MemoryBackend
from tierlog import formats
from tierlog.cold import encoder, layout
from tierlog.cold.catalog import ColdTopic, NamesRecord
from tierlog.cold.claim import StoreClaim
from tierlog.cold.documents import decode_document, encode_document
from tierlog.cold.folder import FolderBackend
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.cold.manifest import ColdFile, Compaction, Gap, Manifest, Replaced
from tierlog.cold.objects import ObjectStore, open_backend
from tierlog.cold.parquet import FileIndex, parse_footer
from tierlog.cold.progress import HotPartition, Progress
from tierlog.cold.reader import ColdReader
from tierlog.errors import Corrupt, NewerFormat
from tierlog.names import PartitionId
from tierlog.records.plain import Record, decode_batches, encode_batch
from tierlog.records.row import SCHEMA
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

GOLDEN = Path(__file__).with_name("format-1")
PARTITION = layout.ColdPartition("acme/shop", "t1", 3)
RECORDS = [
    Record(b"a", b"one", [("h", b"1"), ("h", None), ("é", b"")], 1_700_000_000_000, 5),
    Record(None, b"", [], -1, 6),
    Record(b"", None, [], 0, 9),
]
ROWS = make_rows(
    [5, 6, 9],
    PARTITION.number,
    timestamp=[1_700_000_000_000, None, 0],
    arrival=[1000, 2000, 3000],
    key=[each.key for each in RECORDS],
    value=[each.value for each in RECORDS],
    headers=[each.headers for each in RECORDS],
)
FILE = ColdFile(
    name="00000000000000000005-f1.parquet",
    first_offset=5,
    end_offset=10,
    rows=3,
    min_timestamp_ms=0,
    max_timestamp_ms=1700000000000,
    min_arrival_ms=1000,
    max_arrival_ms=3000,
    size_bytes=3697,
    crc32c=748161775,
    footer_bytes=2014,
    footer_crc32c=3950946246,
    tombstones=1,
    schema_version=0,
)
TOPIC = ColdTopic(id="t1", partitions=4, config={"retention.ms": "5"}, created_ms=1)
DOCUMENTS = {
    layout.CLAIM_KEY: StoreClaim(cluster_id="c", restores=1, producer_floor=2**40, store_id="s"),
    log_copy_key(PartitionId("internal-groups", 2)): LogCopy(
        as_of_ms=7, batches=bytes(encode_batch([Record(None, b"frame")]).data)
    ),
    layout.names_key("acme/shop", "orders"): NamesRecord(
        name="orders", version=2, topic=TOPIC, deleted=(replace(TOPIC, id="t0", deleted_ms=9),)
    ),
    layout.progress_key("acme/shop"): Progress(
        cluster_id="c", as_of_ms=9, names_revision=8, hot={"t1/3": HotPartition(1, 2, 3)}
    ),
    PARTITION.manifest_key: Manifest(
        cluster_id="c",
        version=7,
        sweeps=1,
        start_offset=4,
        end_offset=20,
        complete_ms=4000,
        compacted_offset=10,
        compactions=(Compaction(10, 5000),),
        gaps=(Gap(10, 20, 6000),),
        files=(FILE,),
        replaced=(Replaced("old.parquet", 5000),),
    ),
}
METADATA = {
    b'{"format":1,"kind":"compact","end_offset":5,"evict":true,"expires_ms":9,"problem":"p",'
    b'"error_code":"e"}': Job(
        kind="compact", end_offset=5, evict=True, expires_ms=9, problem="p", error_code="e"
    ),
    b'{"format":1,"topic_revision":1,"start_offset":2,"end_offset":3,"due_ms":null,'
    b'"cold_bytes":4}': Upkeep(
        topic_revision=1, start_offset=2, end_offset=3, due_ms=None, cold_bytes=4
    ),
    b'{"format":1,"namespace":"acme/shop","due_ms":4}': Sweep(namespace="acme/shop", due_ms=4),
}


@pytest.mark.parametrize("key", DOCUMENTS)
def test_a_document_keeps_its_place_and_its_bytes(key):
    data, document = (GOLDEN / key).read_bytes(), DOCUMENTS[key]
    assert encode_document(document) == data
    assert decode_document(data, type(document), key) == document


@pytest.mark.parametrize("key", DOCUMENTS)
def test_a_newer_document_is_refused_whatever_else_it_holds(key):
    with pytest.raises(NewerFormat, match=f"{key} has format version 3.*upgrade tierlog"):
        decode_document(b'{"format":3,"files":"elsewhere"}', type(DOCUMENTS[key]), key)


@pytest.mark.parametrize("key", DOCUMENTS)
def test_no_changed_bit_and_no_cut_goes_unnoticed(key):
    data = (GOLDEN / key).read_bytes()
    for at in range(len(data)):
        for harmed in (data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]):
            with pytest.raises((Corrupt, NewerFormat), match=key):
                decode_document(harmed, type(DOCUMENTS[key]), key)


@pytest.mark.parametrize(("data", "record"), METADATA.items(), ids=["job", "upkeep", "sweep"])
def test_the_offloaders_metadata_keeps_its_bytes(data, record):
    assert formats.encode(record) == data
    assert formats.decode(data, type(record), "the key") == record
    with pytest.raises(NewerFormat):
        formats.decode(data.replace(b'"format":1', b'"format":3'), type(record), "the key")


async def test_the_golden_file_replays():
    runtime, tasks = system_runtime(), Tasks()
    objects = ObjectStore(FolderBackend(GOLDEN), runtime.blocking)
    reader = ColdReader(runtime, tasks, objects, 1 << 20)
    reads = [await reader.read(PARTITION, offset, 1 << 20) for offset in (4, 7)]
    await tasks.cancel()
    found = decode_batches(b"".join(batch for batches in reads for batch in batches))
    assert [each._replace(headers=list(each.headers)) for each in found] == RECORDS


def test_a_new_file_is_laid_out_like_the_golden_one():
    """Its bytes depend on Arrow's version, so all else is compared."""
    backend = MemoryBackend()
    file = write_file(backend, PARTITION, ROWS, row_group_bytes=100)
    new = pq.ParquetFile(pa.BufferReader(backend.get(PARTITION.file_key(file.name)).data))
    golden = pq.ParquetFile(GOLDEN / PARTITION.file_key(FILE.name))
    assert new.schema.equals(golden.schema)
    assert new.schema_arrow.remove_metadata().equals(golden.schema_arrow.remove_metadata(), True)
    assert new.read().to_pylist() == golden.read().to_pylist() == ROWS.to_pylist()
    physical = ("name", "size_bytes", "crc32c", "footer_bytes", "footer_crc32c")
    assert replace(file, **{name: getattr(FILE, name) for name in physical}) == FILE
    index = golden.metadata.metadata[b"tierlog"]
    assert formats.encode(formats.decode(index, FileIndex, "the index")) == index


def test_a_newer_file_is_refused(monkeypatch):
    monkeypatch.setattr(encoder, "FileIndex", lambda **parts: FileIndex(format=3, **parts))
    backend = MemoryBackend()
    file = write_file(backend, PARTITION, ROWS)
    footer = backend.get(PARTITION.file_key(file.name)).data[-file.footer_bytes :]
    with pytest.raises(NewerFormat, match="the file has format version 3"):
        parse_footer(footer, file, "the file")


class OneTableCatalog(NoopCatalog):
    def commit_table(self, table, requirements, updates):
        metadata = update_table_metadata(table.metadata, updates)
        return CommitTableResponse(metadata=metadata, metadata_location="unsaved")


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_pyiceberg_adds_the_files_to_a_table_of_its_own(place, tmp_path, request):
    backend = open_backend(request.getfixturevalue("s3") if place == "s3" else str(tmp_path))
    row_sets = [ROWS, make_rows(range(10, 20), PARTITION.number)]
    files = [write_file(backend, PARTITION, rows) for rows in row_sets]
    # Without a region PyIceberg asks AWS for it, whatever the endpoint is.
    s3 = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}
    location = f"{backend.url}/table"
    metadata = new_table_metadata(
        pyarrow_to_schema(SCHEMA), UNPARTITIONED_PARTITION_SPEC, UNSORTED_SORT_ORDER, location, {}
    )
    table = Table(("t",), metadata, "unsaved", load_file_io(s3, location), OneTableCatalog("c"))

    table.add_files([f"{backend.url}/{PARTITION.file_key(file.name)}" for file in files])

    found = table.scan().to_arrow().sort_by("offset").to_pylist()
    assert found == pa.Table.from_batches(row_sets).to_pylist()
    assert len(table.scan(row_filter="offset >= 10").plan_files()) == 1
