"""What must hold of a partition's cold data after every write to the bucket or to etcd."""

import io
import json
from typing import NamedTuple

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from metadata.topics.manifest_summaries import load_summary
from metadata.topics.partitions import partition_key
from offloader.files.replaced import ReplacedList
from tests.simulator.stores import at_once
from tests.simulator.world import check
from tests.tierlog.cold.building import walk
from tierlog.cold.documents import decode_document
from tierlog.cold.layout import ColdPartition, progress_key
from tierlog.cold.manifest import Manifest, Page
from tierlog.cold.progress import Progress, complete_ms
from tierlog.runtime.dates import TOLERANCE_MS
from tierlog.schemas.topic import table_key

_DATING_ERROR_MS_MAX = 50_000
"""A server that starts on a clock which is behind goes on from the time that was last saved."""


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
        self.table_rows = []
        self.is_put_back = False
        """The whole store is an earlier one for now."""
        self._world = world
        self._settings = topic.settings
        self._cold = ColdPartition(topic.namespace, topic.id, 0)
        self._history = history
        self._objects = world.bucket.backend.objects
        self._manifest_data = None
        self._record_revision = self._last_start_offset = 0
        self._rows = {}
        self._arrivals_ms = {}
        self._kept_until_ms = {}
        self._sent_ms, self._acknowledged = [], []
        self._progress_data = self._progress = None
        self._is_rebuilding = self._is_exact = self._may_fork = False
        self._avro, self._stored, self._pages = {}, set(), []
        self._hint = None
        world.bucket.after_write.append(self._check_bucket)
        world.etcd.after_write.append(self._check_record)

    def note_sent(self):
        self._sent_ms += [self._world.clock.now_ms()] * (len(self._history) - len(self._sent_ms))

    def note_acknowledged(self):
        self._acknowledged.append((self._world.clock.now_ms(), len(self._history)))

    def expect_rebuild(self, is_exact):
        """The manifest has just been harmed. If `is_exact`, not even a tombstone may come back."""
        self._manifest_data = self._objects.get(self._cold.manifest_key)
        self._is_rebuilding, self._is_exact = True, is_exact
        self._may_fork = True

    def end_rebuild(self):
        self._is_rebuilding = self._may_fork = False

    def rows(self):
        return [row for file in self.manifest.files for row in self._rows_of(file.name)]

    def leftovers(self):
        """Objects and uploads that no reader needs."""
        needed = [
            self._cold.manifest_key,
            *(self._cold.file_key(f.name) for f in (*self.manifest.files, *self._pages)),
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
        if self.is_put_back:
            return
        data = self._objects.get(self._cold.manifest_key)
        if data is not self._manifest_data:
            check(data, "the manifest was deleted")
            self._manifest_data = data
            self._check_manifest(self.manifest, decode_document(data, Manifest, "the manifest"))
        self._check_files_exist()
        self._check_table()
        data = self._objects.get(progress_key(self._cold.namespace))
        if data is not self._progress_data:
            self._progress_data, self._progress = data, decode_document(data, Progress, "progress")
            self._check_progress(self._progress)
            self._check_completeness()

    def _check_table(self):
        """By its Avro files, as an engine reads it."""
        stored = {name for name in self._rows if self._cold.file_key(name) in self._objects}
        swept, self._stored = self._stored - stored, stored
        folder = f"{table_key(self._cold.namespace, self._cold.topic_id)}/metadata/"
        hint = self._objects.get(folder + "version-hint.text")
        if self.may_purge or not hint or (hint == self._hint and not swept):
            return
        self._hint, earlier = hint, None
        for snapshot in json.loads(self._objects[f"{folder}v{int(hint)}.metadata.json"])[
            "snapshots"
        ]:
            names = self._files_of(snapshot)
            is_there = all(self._cold.file_key(name) in self._objects for name in names)
            check(is_there, "the Iceberg table names a file that is swept")
            rows = sorted(row for name in names for row in self._rows_of(name))
            check(len(rows) == len(set(rows)), "the Iceberg table has a row twice")
            if earlier is not None:
                operation = snapshot["summary"]["operation"]
                check(operation != "append" or earlier < set(rows), "an append takes rows away")
                check(operation != "replace" or earlier == set(rows), "a replace changes rows")
                check(operation == "append" or earlier >= set(rows), "rows came without an append")
            earlier = set(rows)
        self.table_rows = rows

    def _files_of(self, snapshot):
        listings = self._read_avro(snapshot["manifest-list"])
        entries = (each for one in listings for each in self._read_avro(one["manifest_path"]))
        paths = (entry["data_file"]["file_path"] for entry in entries if entry["status"] != 2)
        return [path.rpartition("/")[2] for path in paths]

    def _read_avro(self, url):
        data = self._objects.get(url.removeprefix(f"{self._world.bucket.backend.url}/"))
        check(data, f"the Iceberg table needs {url}, which is gone")
        if url not in self._avro:
            self._avro[url] = list(fastavro.reader(io.BytesIO(data)))
        return self._avro[url]

    def _check_progress(self, progress):
        summary, revision = at_once(load_summary(self._world.etcd.store, self._cold.id))
        if summary.end_offset and revision <= progress.names_revision and not self.may_purge:
            reached = progress.reached_by(self._cold.topic_id).get(0)
            check(
                reached and reached.version == summary.version, "Spark could miss a lost manifest"
            )

    def _check_completeness(self):
        claimed_ms = complete_ms(self._progress, self._cold.id, self.manifest) - TOLERANCE_MS
        check(claimed_ms <= self._world.clock.now_ms(), "the store vouches for the future")
        end_offset = max((end for ms, end in self._acknowledged if ms < claimed_ms), default=0)
        check(end_offset <= self.manifest.end_offset, "completeness is overstated")

    def _check_files_exist(self):
        now_ms = self._world.clock.now_ms()
        waiting = [name for name, until_ms in self._kept_until_ms.items() if until_ms > now_ms]
        for name in [*(each.name for each in (*self.manifest.files, *self._pages)), *waiting]:
            check(self._cold.file_key(name) in self._objects, f"{name} is needed, and is gone")

    def _check_manifest(self, old, new):
        if self._may_fork and new.version <= old.version:
            # A commit that was under way has landed on the old manifest, and maybe on its copy.
            self._may_fork = self._is_exact = False
            return
        listed = list(walk(self._world.bucket.backend, self._cold, new.files))
        old_pages, self._pages = self._pages, [each for each in listed if isinstance(each, Page)]
        files = tuple(each for each in listed if not isinstance(each, Page))
        new = replace(new, files=files, replaced=tuple(self._replaced(new.replaced)))
        old_rows, self.manifest = self.rows(), new
        if self._is_rebuilding and new.version == new.sweeps > old.version:
            revived = set(self.rows()).difference(old_rows) if self._is_exact else ()
            check(not revived, f"the rebuild has brought {revived} back")
            check(not self._is_exact or new.end_offset == old.end_offset, "an inexact rebuild")
            start_offset = min(old.start_offset, new.end_offset)
            old = replace(old, version=new.version - 1, start_offset=start_offset, end_offset=0)
            self._is_exact = False
        check(not old.cluster_id or new.version == old.version + 1, "a commit was overwritten")
        check(new.start_offset >= old.start_offset, "the manifest's start went back")
        check(new.end_offset >= old.end_offset, "the manifest's end went back")
        if new.deleted:
            check(self.may_purge, "a topic was purged that is in use or in its grace period")
            self._kept_until_ms.clear()
            return
        now_ms = self._world.clock.now_ms()
        for file in new.replaced:
            if file.name not in self._kept_until_ms:
                check(file.replaced_ms >= now_ms - _DATING_ERROR_MS_MAX, "a grace period is cut")
                began_ms = min(file.replaced_ms, now_ms)
                self._kept_until_ms[file.name] = began_ms + self._world.offloader_config.grace_ms
        unlisted = [each.name for each in (*old.files, *old_pages) if each not in listed]
        check(all(name in self._kept_until_ms for name in unlisted), "a file got no grace period")
        self._check_files_exist()
        check(new.start_offset <= self._start_offset(), "the manifest starts after the partition")
        rows = self.rows()
        self.check_rows(rows, new.start_offset, new.end_offset, "the manifest")
        written = {row.key: row for row in self._history[: new.end_offset]}
        for key, row in {row.key: row for row in rows}.items():
            check(row == written[key], f"offset {row.offset} has outlived a later row of its key")
        self._note_excess(new)
        self._check_completeness()

    def _replaced(self, replaced):
        """A list is as old as the latest in it, so some of those may have been swept."""
        for each in replaced:
            yield each
            if each.name.endswith(".replaced"):
                data = self._objects.get(self._cold.file_key(each.name))
                check(data or each.name in self._kept_until_ms, f"{each.name} is gone")
                earlier = decode_document(data, ReplacedList, each.name).replaced if data else ()
                yield from self._replaced(earlier)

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
        self._last_start_offset = record.start_offset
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
        """The record may be lost for now."""
        return self._last_start_offset

    def _rows_of(self, name):
        if name not in self._rows:
            file = pq.ParquetFile(io.BytesIO(self._objects[self._cold.file_key(name)]))
            table = file.read([*Row._fields, "arrival"], use_threads=False)
            self._rows[name] = [Row(**row) for row in table.select(Row._fields).to_pylist()]
            arrivals_us = table["arrival"].cast(pa.int64()).to_pylist()
            for row, arrival_us in zip(self._rows[name], arrivals_us, strict=True):
                self._arrivals_ms[row.offset] = arrival_us // 1000
                earliest_ms = self._sent_ms[row.offset] - _DATING_ERROR_MS_MAX
                check(arrival_us // 1000 >= earliest_ms, f"offset {row.offset} is dated too early")
        return self._rows[name]
