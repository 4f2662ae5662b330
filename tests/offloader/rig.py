"""A real bookie, broker and offloaders in this process, with a clock and a store to tamper with."""

import asyncio
import dataclasses
import inspect
import io

import pyarrow.parquet as pq
import pytest

from bookies.client.pool import BookiePool
from bookies.journal.disk import FolderDisk
from bookies.server.bookie import Bookie, BookieConfig
from brokers.broker import Broker, BrokerConfig
from metadata.cluster.nodes import Nodes
from metadata.jobs.requests import run_jobs
from metadata.store.sqlite import SqliteStore
from metadata.topics.partitions import load_partition
from metadata.topics.topic import with_config
from offloader.context import Context
from offloader.files.editor import editing
from offloader.files.offload import offload_next
from offloader.offloader import Offloader, OffloaderConfig
from tests.harness.waiting import soon
from tests.tierlog.cold.building import unfolded
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import Manifest
from tierlog.cold.objects import ObjectStore
from tierlog.cold.reader import ColdReader
from tierlog.errors import Unavailable
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.batch import split
from tierlog.records.plain import Record, decode_batches, encode_batch
from tierlog.runtime.system import SystemClock, system_runtime
from tierlog.runtime.tasks import Tasks

on_both_stores = pytest.mark.parametrize("store_url", ["folder", "s3"], indirect=True)
in_memory = pytest.mark.parametrize("store_url", ["memory"], indirect=True)
HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS


class ShiftedClock(SystemClock):
    shift_ms = 0

    def now_ms(self):
        return super().now_ms() + self.shift_ms


class Trap:
    """Stops the first matching call to the store, before or after it is made."""

    def __init__(self, call, key_part, after, error):
        self.call, self.key_part, self.after, self.error = call, key_part, after, error
        self.reached, self.released = asyncio.Event(), asyncio.Event()

    async def spring(self):
        self.reached.set()
        if self.error:
            raise self.error
        await self.released.wait()


class Rig:
    def __init__(self, folder, backend):
        self.folder = folder
        self.backend = backend
        self.clock = ShiftedClock()
        self.runtime = dataclasses.replace(system_runtime(), clock=self.clock)
        self.store = SqliteStore(self.runtime, ":memory:")
        self.objects = ObjectStore(backend, self._call)
        self.calls = []
        self.refused = None
        """Calls fail if their arguments hold this text. The empty text is an outage."""
        self.bookies, self.offloaders = [], []
        self.broker = None
        self._reader_tasks = Tasks()
        self._traps = []

    async def start(self, bookies=1, copies=1):
        for number in range(bookies):
            await self.start_bookie(f"bookie-{number}")
        cold = ColdReader(self.runtime, self._reader_tasks, self.objects, 64 << 20)
        self.broker = Broker(self.runtime, self.store, cold, BrokerConfig(copies=copies))
        await self.broker.start("127.0.0.1:1", "http://127.0.0.1:1")

    async def start_bookie(self, name):
        config = BookieConfig(port=0, collect_seconds=0.1)
        bookie = Bookie(self.runtime, self.store, FolderDisk(self.folder / name), config)
        self.bookies.append(bookie)
        await bookie.start()

    async def start_offloader(self, typing=None, tables=None, **settings):
        config = OffloaderConfig(**settings)
        offloader = Offloader(self.runtime, self.store, self.objects, config, typing, tables)
        self.offloaders.append(offloader)
        await offloader.start()
        return offloader

    def context(self, **settings):
        """For doing an offloader's steps by hand, beside those that run."""
        config, cluster_id = OffloaderConfig(**settings), self.broker.core.cluster.id
        formats = self.broker.format
        return Context(self.runtime, self.store, self.objects, config, cluster_id, formats)

    async def stop_offloaders(self):
        while self.offloaders:
            await self.stop_node(self.offloaders.pop())

    async def stop_node(self, node):
        await node.stop()
        failure = asyncio.ensure_future(node.tasks.failure())
        await asyncio.sleep(0)
        if not failure.cancel():
            failure.result()

    async def stop(self):
        await self.stop_offloaders()
        for node in filter(None, [self.broker, *self.bookies]):
            await self.stop_node(node)
        self.broker, self.bookies = None, []
        await self._reader_tasks.cancel()

    async def pass_time(self, time_ms, **settings):
        """While no offloader runs, so the next one must find its deadlines in the metadata."""
        await self.stop_offloaders()
        self.clock.shift_ms += time_ms
        if time_ms:
            await self.broker.clock.confirm()
        await self.start_offloader(**settings)

    def trap(self, call, key_part="", *, after=False, error=None):
        self._traps.append(Trap(call, key_part, after, error))
        return self._traps[-1]

    async def _call(self, work, *args):
        name, target = work.__name__, str(args[0])
        self.calls.append((name, target))
        if self.refused is not None and self.refused in target:
            raise Unavailable("the store refuses")
        trap = next((t for t in self._traps if t.call == name and t.key_part in target), None)
        if trap:
            self._traps.remove(trap)
            if not trap.after:
                await trap.spring()
        result = await self.runtime.blocking(work, *args)
        if trap and trap.after:
            await trap.spring()
        return result

    async def create(self, name="events", partitions=1, **settings):
        config = _config(settings)
        topic = await self.broker.topics.create(DEFAULT_NAMESPACE, name, partitions, config)
        return Log(self, topic)

    async def problem(self):
        nodes = Nodes(self.store)
        await nodes.load()
        return " ".join(node.problem for node in nodes.offloaders.values()).strip()

    async def problem_with(self, text):
        async def shown():
            problem = await self.problem()
            assert text in problem
            return problem

        return await soon(shown)


class Log:
    """One partition, through the broker and in the store."""

    def __init__(self, rig, topic, number=0):
        self.rig, self.topic, self.number = rig, topic, number
        self.cold = ColdPartition(topic.namespace, topic.id, number)

    def partition(self, number):
        return Log(self.rig, self.topic, number)

    async def alter(self, **settings):
        await self.rig.broker.topics.update(
            self.topic.namespace, self.topic.name, lambda old: with_config(old, _config(settings))
        )

    async def append(self, *records, **producer):
        """A record is a Record, a (key, value) pair or a value. Returns the first offset."""
        batch = encode_batch(map(_record, records), **producer)
        if batch.header.transactional:  # Past the coordinator, since the test writes the markers.
            partition = await self.rig.broker.owners.take(self.topic, self.number)
            return (await partition.append(batch)).offset
        return (await self.rig.broker.logs.append(self.topic, self.number, batch)).offset

    async def seal(self, *records):
        if records:
            await self.append(*records)
        return await self.rig.broker.logs.seal(self.topic, self.number)

    async def offload(self, *records, seconds=60, **options):
        ends = {self.cold.id: await self.seal(*records)}
        await run_jobs(self.rig.store, self.rig.runtime, ends, seconds=seconds, **options)

    async def offload_by_hand(self):
        """As an offloader would that the others have given up."""
        rig, broker = self.rig, self.rig.broker
        pool = BookiePool(rig.runtime, broker.tasks, broker.peers, broker.nodes)
        async with editing(rig.context(), self.topic, self.number) as editor:
            await offload_next(editor, pool)

    async def offsets(self):
        found = await self.rig.broker.logs.offsets(self.topic, self.number)
        return found.start, found.end

    async def consume(self, offset=None, end_offset=None):
        start, end = await self.offsets()
        offset, records = start if offset is None else offset, []
        while offset < (end_offset or end):
            read = await self.rig.broker.logs.read(self.topic, self.number, offset, 1, False, 0)
            data = b"".join(read.batches)
            records += [record for record in decode_batches(data) if record.offset >= offset]
            offset = max(header.base_offset + header.span for header, _ in split(data))
        return records

    async def values(self):
        return [record.value for record in await self.consume()]

    async def record(self):
        return (await load_partition(self.rig.store, self.cold.id)).record

    @property
    def manifest(self):
        """With the files in place of their pages."""
        return unfolded(self.rig.backend, self.cold, self.stored_manifest)

    @property
    def stored_manifest(self):
        found = read_document(self.rig.backend, self.cold.manifest_key, Manifest)
        return found or Manifest(cluster_id="")

    def rows(self, *columns):
        """As any Parquet reader gets them from the manifest's files."""
        objects = (self.rig.backend.get(self.cold.file_key(f.name)) for f in self.manifest.files)
        rows = [row for o in objects for row in pq.read_table(io.BytesIO(o.data)).to_pylist()]
        picked = [tuple(row[name] for name in columns) for row in rows]
        return [row[0] for row in picked] if len(columns) == 1 else picked

    def stored_files(self):
        names = (key.rpartition("/")[2] for key in self.rig.backend.list_keys(self.cold.prefix))
        return [name for name in names if name.endswith(".parquet")]

    def listed_files(self):
        return [file.name for file in self.manifest.files]


async def becomes(look, expected):
    async def check():
        found = look()
        assert (await found if inspect.isawaitable(found) else found) == expected
        return True

    await soon(check)


def _config(settings):
    return {key.replace("_", "."): str(value) for key, value in settings.items()}


def _record(record):
    if isinstance(record, Record):
        return record
    return Record(*record) if isinstance(record, tuple) else Record(None, record)
