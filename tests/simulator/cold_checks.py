"""What must hold of a partition's cold data after every write to the bucket or to etcd."""

import io
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from metadata.partitions import partition_key
from tests.simulator.stores import at_once
from tests.simulator.world import check
from tierlog.cold.documents import decode_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest


class Row(NamedTuple):
    offset: int
    key: bytes
    value: bytes | None


class ColdChecks:
    """`history` has each row at its offset, from before it is sent."""

    def __init__(self, world, topic, history):
        self.manifest = Manifest(cluster_id="")
        self.may_start_at = 0
        """The workload raises it before it asks for records to be deleted."""
        self.may_purge = False
        self._world = world
        self._settings = topic.settings
        self._cold = ColdPartition(topic.namespace, topic.id, 0)
        self._history = history
        self._objects = world.bucket.backend.objects
        self._manifest_data = None
        self._record_revision = 0
        self._rows = {}
        self._arrivals_ms = {}
        self._kept_until_ms = {}
        world.bucket.after_write.append(self._check_bucket)
        world.etcd.after_write.append(self._check_record)

    def rows(self):
        return [row for file in self.manifest.files for row in self._rows_of(file.name)]

    def leftovers(self):
        """Objects and uploads that no reader needs."""
        needed = [
            self._cold.manifest_key,
            *(self._cold.file_key(f.name) for f in self.manifest.files),
        ]
        backend, prefix = self._world.bucket.backend, self._cold.prefix
        return [k for k in backend.list_keys(prefix) if k not in needed] + backend.list_uploads(
            prefix
        )

    def check_rows(self, rows, first_offset, end_offset, source):
        """All that is there was written there, and whatever is not was allowed to go."""
        offsets = [row.offset for row in rows]
        check(offsets == sorted(set(offsets)), f"{source} has a repeat, or is out of order")
        for row in rows:
            check(row == self._history[row.offset], f"{source} has a wrong row at {row.offset}")
        present, cold_end = set(offsets), self.manifest.end_offset
        last_offsets = {row.key: row.offset for row in self._history[:cold_end]}
        for row in self._history[first_offset:end_offset]:
            outdated = row.offset < cold_end and (
                row.value is None or last_offsets[row.key] > row.offset
            )
            allowed = row.offset < self._start_offset() or (self._settings.compacts and outdated)
            check(row.offset in present or allowed, f"{source} has lost offset {row.offset}")

    def _check_bucket(self):
        data = self._objects.get(self._cold.manifest_key)
        if data is not self._manifest_data:
            check(data, "the manifest was deleted")
            self._manifest_data = data
            self._check_manifest(self.manifest, decode_document(data, Manifest, "the manifest"))
        self._check_files_exist()

    def _check_files_exist(self):
        now_ms = self._world.clock.now_ms()
        waiting = [name for name, until_ms in self._kept_until_ms.items() if until_ms > now_ms]
        for name in [*(file.name for file in self.manifest.files), *waiting]:
            check(self._cold.file_key(name) in self._objects, f"{name} is needed, and is gone")

    def _check_manifest(self, old, new):
        self.manifest = new
        check(not old.cluster_id or new.version == old.version + 1, "a commit was overwritten")
        check(new.start_offset >= old.start_offset, "the manifest's start went back")
        check(new.end_offset >= old.end_offset, "the manifest's end went back")
        if new.deleted:
            check(self.may_purge, "a topic was purged that is in use or in its grace period")
            self._kept_until_ms.clear()
            return
        for file in new.replaced:
            self._kept_until_ms[file.name] = (
                file.replaced_ms + self._world.offloader_config.grace_ms
            )
        unlisted = [file.name for file in old.files if file not in new.files]
        check(all(name in self._kept_until_ms for name in unlisted), "a file got no grace period")
        self._check_files_exist()
        check(new.start_offset <= self._start_offset(), "the manifest starts after the partition")
        rows = self.rows()
        self.check_rows(rows, new.start_offset, new.end_offset, "the manifest")
        written = {row.key: row for row in self._history[: new.end_offset]}
        for key, row in {row.key: row for row in rows}.items():
            check(row == written[key], f"offset {row.offset} has outlived a later row of its key")
        self._note_excess(new)

    def _note_excess(self, manifest):
        for index, file in enumerate(manifest.files):
            rest_bytes = sum(later.size_bytes for later in manifest.files[index + 1 :])
            if 0 <= self._settings.retention_bytes <= rest_bytes:
                self.may_start_at = max(self.may_start_at, file.end_offset)

    def _check_record(self):
        item = at_once(self._world.etcd.store.get(partition_key(self._cold.id)))
        if item is None or item.revision == self._record_revision:
            return
        self._record_revision = item.revision
        record = self._world.record(self._cold.id)
        check(self.manifest.end_offset >= record.hot_offset, "records are in neither tier")
        retention_ms, now_ms = self._settings.retention_ms, self._world.clock.now_ms()
        for offset in range(self.may_start_at, record.start_offset):
            # A row that no file ever held was deleted on request, which the range leaves out.
            arrival_ms = self._arrivals_ms.get(offset, now_ms)
            compacted = self._settings.compacts and not any(r.offset == offset for r in self.rows())
            aged = 0 <= retention_ms <= now_ms - arrival_ms
            check(aged or compacted, f"offset {offset} expired early")
        self.may_start_at = max(self.may_start_at, record.start_offset)

    def _start_offset(self):
        return self._world.record(self._cold.id).start_offset

    def _rows_of(self, name):
        if name not in self._rows:
            file = pq.ParquetFile(io.BytesIO(self._objects[self._cold.file_key(name)]))
            table = file.read([*Row._fields, "arrival"], use_threads=False)
            self._rows[name] = [Row(**row) for row in table.select(Row._fields).to_pylist()]
            arrivals_us = table["arrival"].cast(pa.int64()).to_pylist()
            for row, arrival_us in zip(self._rows[name], arrivals_us, strict=True):
                self._arrivals_ms[row.offset] = arrival_us // 1000
        return self._rows[name]
