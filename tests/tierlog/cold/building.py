"""Build cold data by hand, on a synchronous backend."""

import uuid

import pyarrow as pa
from msgspec.structs import replace

from tierlog.cold.documents import encode_document, read_document
from tierlog.cold.encoder import ROW_GROUP_BYTES, FileEncoder
from tierlog.cold.layout import file_name, name_prefix
from tierlog.cold.manifest import Manifest, Page
from tierlog.cold.pages import PageContents, describe_page
from tierlog.records.row import SCHEMA


def make_rows(offsets, partition=0, **columns):
    """Columns that are not given follow from the offset. Times are in milliseconds."""
    offsets = list(offsets)
    values = {
        "partition": [partition] * len(offsets),
        "offset": offsets,
        "timestamp": [offset % 10**9 for offset in offsets],
        "timestamp_type": [0] * len(offsets),
        "arrival": [1000] * len(offsets),
        "key": [b"key %d" % offset for offset in offsets],
        "value": [b"value %d" % offset for offset in offsets],
        "headers": [[]] * len(offsets),
        **columns,
    }
    for name in ("timestamp", "arrival"):
        values[name] = [None if ms is None else ms * 1000 for ms in values[name]]
    return pa.RecordBatch.from_pydict(values, SCHEMA)


def write_file(backend, partition, rows, row_group_bytes=ROW_GROUP_BYTES, typed=None):
    """Returns the file's entry for a manifest."""
    encoder = FileEncoder(row_group_bytes, typed)
    encoder.add(rows)
    file = encoder.finish(file_name(encoder.first_offset, uuid.uuid4(), encoder.schema_version))
    backend.put(partition.file_key(file.name), b"".join(encoder.take()))
    return file


def write_manifest(backend, partition, files, **fields):
    fields = {"cluster_id": "c", "end_offset": files[-1].end_offset if files else 0, **fields}
    manifest = Manifest(files=tuple(files), **fields)
    backend.put(partition.manifest_key, encode_document(manifest))
    return manifest


def walk(backend, partition, files):
    """Each page, before all that is below it."""
    for each in files:
        yield each
        if isinstance(each, Page):
            contents = read_document(backend, partition.file_key(each.name), PageContents)
            assert contents, f"{each.name} is needed, and is gone"
            yield from walk(backend, partition, contents.files)


def unfolded(backend, partition, manifest):
    files = (
        each for each in walk(backend, partition, manifest.files) if not isinstance(each, Page)
    )
    return replace(manifest, files=tuple(files))


def fold_manifest(backend, partition, width=2):
    """Put every file of the stored manifest into a page, and the pages into pages."""
    manifest = read_document(backend, partition.manifest_key, Manifest)
    files = manifest.files
    while len(files) > width or (files and not isinstance(files[0], Page)):
        groups, files = [files[at : at + width] for at in range(0, len(files), width)], []
        for group in groups:
            name = f"{name_prefix(group[0].first_offset)}{uuid.uuid4()}.page"
            backend.put(partition.file_key(name), encode_document(PageContents(files=tuple(group))))
            files.append(describe_page(name, group))
    backend.put(partition.manifest_key, encode_document(replace(manifest, files=tuple(files))))
