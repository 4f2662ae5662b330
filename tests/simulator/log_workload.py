"""Producers and consumers on one partition, and the checks of what they were told."""

import asyncio
import contextlib
import io
import itertools

import pyarrow.parquet as pq

from metadata.jobs.requests import run_jobs
from metadata.topics.partitions import partition_key
from tests.simulator.client import RETRIABLE, Client, batches_of, end_of
from tests.simulator.stores import EtcdClient, at_once
from tests.simulator.world import check
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.errors import OutcomeUnknown
from tierlog.records.plain import Record, decode_batches, encode_batch


class LogWorkload:
    """Every value is unique, so each one's fate can be checked against the final log."""

    def __init__(self, world, topic, number):
        self.world = world
        self.partition = topic.partition(number)
        self.acknowledged = 0
        self._topic = topic
        self._cold = ColdPartition(topic.namespace, *self.partition)
        self._told = {}
        """The value at each offset, as any client heard it."""
        self._sent = {}
        """Whether each value may be in the log."""
        self._end = 0
        self._values = itertools.count()
        self._stopping = False
        self._tasks = []
        self._checked_revision = self._checked_hot_offset = 0

    def start(self):
        random = self.world.random
        self.world.etcd.after_write.append(self._check_no_record_is_in_neither_tier)
        pause = random.choice((0.3, 0.6, 1.5))
        work = [self._produce(pause), self._produce_once_each(pause), self._consume(), self._ask()]
        self._tasks = [self.world.spawn(coroutine) for coroutine in work]

    async def finish(self):
        """With all faults healed, the partition must take a write, and hold all that it must."""
        self._stopping = True
        await self.world.until(lambda: all(task.done() for task in self._tasks), "the last write")
        client = self._client()
        last = self._batch(1, producer_id=2, producer_epoch=0, base_sequence=0)
        await client.insist(lambda: self._append(client, *last))
        self._check_log(await client.read_all(), "a consumer")
        end = await client.insist(client.seal)
        store, runtime = EtcdClient(self.world, "client"), self.world.runtime(self.world.outside)
        await client.insist(
            lambda: run_jobs(store, runtime, {self.partition: end}, evict=True, seconds=120)
        )
        self._check_log(self._cold_records(), "the bucket")
        self._check_log(await client.read_all(), "a replay")

    async def _produce(self, pause):
        """Never retries, so a definite failure must have stored nothing."""
        client = self._client()
        while await self._pause(pause):
            if self.world.random.random() < 0.1:
                client.move_on()
            burst = [self._batch(self.world.random.randint(1, 3)) for _ in range(self._burst())]
            sends = [self.world.spawn(self._try_once(client, *batch)) for batch in burst]
            await asyncio.wait(sends, timeout=1)
        await asyncio.sleep(client.seconds)

    async def _try_once(self, client, batch, values):
        try:
            await self._append(client, batch, values)
        except RETRIABLE as error:
            if not isinstance(error, OutcomeUnknown):
                self._sent.update(dict.fromkeys(values, False))
            client.move_on()

    async def _produce_once_each(self, pause):
        """Idempotent: retries until it is told an offset."""
        client, sequence = self._client(), 0
        while await self._pause(pause):
            count = self.world.random.randint(1, 3)
            batch = self._batch(count, producer_id=1, producer_epoch=0, base_sequence=sequence)
            await client.insist(lambda batch=batch: self._append(client, *batch), seconds=600)
            sequence += count

    async def _consume(self):
        client, offset, random = self._client(), 0, self.world.random
        while await self._pause(0.7):
            if random.random() < 0.15:
                offset = random.randint(0, offset)
            try:
                fetched = await client.fetch(offset, random.choice((1, 2000)), wait_seconds=0.5)
            except RETRIABLE:
                client.move_on()
                continue
            if batches := batches_of(fetched):
                records = [record for record in decode_batches(batches) if record.offset >= offset]
                expected = list(range(offset, end_of(batches)))
                check([r.offset for r in records] == expected, f"a read at {offset} has a gap")
                for record in records:
                    self._hear(record.offset, record.value)
                offset = end_of(batches)

    async def _ask(self):
        client = self._client()
        while await self._pause(1.5):
            client.move_on()
            known = self._end
            with contextlib.suppress(*RETRIABLE):
                end = (await client.offsets()).end
                check(end >= known, f"the end offset went back from {known} to {end}")
                self._end = max(self._end, end)

    async def _append(self, client, batch, values):
        appended = await client.append(batch)
        self.acknowledged += len(values)
        for offset, value in enumerate(values, appended.offset):
            self._hear(offset, value)

    def _hear(self, offset, value):
        before = self._told.setdefault(offset, value)
        check(before == value, lambda: f"offset {offset} was {before[:20]}, and is {value[:20]}")
        self._end = max(self._end, offset + 1)

    def _check_log(self, records, source):
        values = [record.value for record in records]
        offsets = [record.offset for record in records]
        check(offsets == list(range(len(records))), f"{source} has a gap or a repeat")
        check(len(values) >= self._end, f"{source} ends at {len(values)}, before {self._end}")
        check(len(set(values)) == len(values), f"{source} has a record twice")
        for record in records:
            check(self._sent.get(record.value), f"{source} has a refused record at {record.offset}")
            self._hear(record.offset, record.value)

    def _check_no_record_is_in_neither_tier(self):
        item = at_once(self.world.etcd.store.get(partition_key(self.partition)))
        if item and item.revision > self._checked_revision:
            self._checked_revision = item.revision
            hot_offset = self.world.record(self.partition).hot_offset
            if hot_offset > self._checked_hot_offset:
                self._checked_hot_offset = hot_offset
                cold_end = self._manifest().end_offset
                check(cold_end >= hot_offset, f"{cold_end} to {hot_offset} are in neither tier")

    def _manifest(self):
        backend = self.world.bucket.backend
        return read_document(backend, self._cold.manifest_key, Manifest) or Manifest(cluster_id="")

    def _cold_records(self):
        records = []
        for file in self._manifest().files:
            data = self.world.bucket.backend.objects.get(self._cold.file_key(file.name))
            check(data, f"the manifest names {file.name}, which is gone")
            rows = pq.ParquetFile(io.BytesIO(data)).read(["offset", "value"], use_threads=False)
            records += [Record(**row) for row in rows.to_pylist()]
        return records

    def _batch(self, count, **producer):
        size = self.world.random.choice((20, 20, 200, 3000))
        values = [
            f"v{self.partition.number}-{next(self._values)} ".encode().ljust(size, b".")
            for _ in range(count)
        ]
        self._sent.update(dict.fromkeys(values, True))
        now_ms = self.world.clock.now_ms()
        return encode_batch([Record(value=v, timestamp=now_ms) for v in values], **producer), values

    def _burst(self):
        return self.world.random.choice((1, 1, 1, 3))

    def _client(self):
        return Client(self.world, self._topic, self.partition.number)

    async def _pause(self, seconds):
        await asyncio.sleep(self.world.random.uniform(0, 2 * seconds))
        return not self._stopping
