"""The cold scenario: merging, compaction, retention, deletion and the sweep, under faults."""

import asyncio
import contextlib
from dataclasses import replace

from metadata.cluster.nodes import choose
from metadata.jobs.requests import run_jobs
from metadata.tenancy.undeleting import undelete_topic
from metadata.topics.topic import DELETED, UnknownTopic, delete_topic
from tests.simulator.client import RETRIABLE, Client, batches_of, end_of
from tests.simulator.cold_checks import ColdChecks, Row
from tests.simulator.cold_mistakes import ColdFaults
from tests.simulator.stores import EtcdClient, at_once
from tests.simulator.world import check
from tierlog.errors import OffsetOutOfRange, Unavailable
from tierlog.records.plain import Record, decode_batches, encode_batch

FAULT_SECONDS = 12
POLICIES = (
    {},
    {"retention.ms": 5000},
    {"retention.bytes": 8000},
    {"cleanup.policy": "compact", "delete.retention.ms": 0},
    {"cleanup.policy": "compact", "delete.retention.ms": 4000, "min.compaction.lag.ms": 1000},
    {"cleanup.policy": "compact,delete", "delete.retention.ms": 2000, "retention.ms": 9000},
)


async def cold(world):
    random = world.random
    world.offloader_config = replace(
        world.offloader_config,
        grace_seconds=random.choice((0, 1, 4)),
        row_group_bytes=random.choice((400, 100_000)),
        part_bytes=random.choice((500, 100_000)),
        file_bytes=50_000,
        merge_files_min=3,
        page_files=random.choice((2, 2, 64)),
        key_index_bytes=random.choice((200, 100_000)),
        compaction_lag_seconds=5,
    )
    await world.start(bookies=3, brokers=1, offloaders=2)
    config = {
        "segment.ms": 1500,
        "iceberg.commit.interval.ms": random.choice((0, 4000)),
        "local.retention.ms": random.choice((0, 3000)),
    }
    if world.only_fault == "lost_manifest":
        config["local.retention.ms"] = 3000  # So that records are in both tiers.
    topic = await world.create_topic("events", 1, config | random.choice(POLICIES))
    workload = ColdWorkload(world, topic)
    faults = ColdFaults(world, topic, workload.checks)
    await faults.inject(FAULT_SECONDS)
    await workload.calm_down()
    await faults.heal()
    await workload.finish()


class ColdWorkload:
    """One idempotent producer, so each record's offset is known before it is sent."""

    def __init__(self, world, topic):
        self.world = world
        self._topic = topic
        self._partition = topic.partition(0)
        self._history = []
        self.checks = ColdChecks(world, topic, self._history)
        self._stopping = False
        self._tasks = [world.spawn(work) for work in (self._produce(), self._consume())]
        self._meddling = [world.spawn(work) for work in (self._operate(), self._stall_uploaders())]

    async def calm_down(self):
        self._stopping = True
        for task in self._meddling:
            task.cancel()
        await asyncio.wait(self._meddling)

    async def finish(self):
        world, checks, settings = self.world, self.checks, self._topic.settings
        await world.until(lambda: all(task.done() for task in self._tasks), "the last write")
        end_offset = len(self._history)
        await world.until(lambda: checks.manifest.end_offset == end_offset, "offload", 300)
        await world.until(self._is_tidy, "retention and compaction", 300)
        await world.until(lambda: not checks.leftovers(), "the sweep", 300)
        await world.until(lambda: checks.table_rows == checks.rows(), "the Iceberg table", 300)
        if settings.retention_ms < 0:
            start_offset = checks.manifest.start_offset
            records = await Client(world, self._topic).read_all(self._record().start_offset)
            checks.check_rows(_rows(records), start_offset, end_offset, "a replay")
        if settings.retention_bytes < 0:
            check(len(checks.manifest.files) <= 6, "small files are left unmerged")

        await self._delete()
        await asyncio.sleep(world.offloader_config.grace_seconds * 0.99)
        checks.may_purge = True
        await world.until(lambda: not at_once(world.etcd.store.range(DELETED)).items, "the purge")
        check(checks.manifest.deleted and not checks.leftovers(), "the purge left data behind")

    def _is_tidy(self):
        manifest, settings = self.checks.manifest, self._topic.settings
        if settings.retention_ms >= 0:
            return not manifest.files
        rest_bytes = sum(file.size_bytes for file in manifest.files[1:])
        if (
            manifest.start_offset < self._record().start_offset
            or 0 <= settings.retention_bytes <= rest_bytes
        ):
            return False
        last = {row.key: row for row in self._history[manifest.start_offset :]}
        live = sorted(row for row in last.values() if row.value is not None)
        return not settings.compacts or self.checks.rows() == live

    async def _produce(self):
        client, random = Client(self.world, self._topic), self.world.random
        while not self._history or await self._pause(0.5):
            first = len(self._history)
            for offset in range(first, first + random.randint(1, 4)):
                value = random.choice((None, b"", b"%d" % offset, random.randbytes(150)))
                self._history.append(Row(offset, b"key %d" % random.randrange(8), value))
            self.checks.note_sent()
            records = [Record(row.key, row.value) for row in self._history[first:]]
            batch = encode_batch(records, producer_id=1, producer_epoch=0, base_sequence=first)
            appended = await client.insist(lambda batch=batch: _found(client.append(batch)), 600)
            check(appended.offset == first, f"offset {first} was given as {appended.offset}")
            self.checks.note_acknowledged()

    async def _consume(self):
        client, offset, random = Client(self.world, self._topic), 0, self.world.random
        while await self._pause(0.5):
            if random.random() < 0.3:
                offset = random.randint(0, offset)
            try:
                batches = batches_of(await _found(client.fetch(offset, 2000)))
            except OffsetOutOfRange:
                start_offset = self._record().start_offset
                check(offset < start_offset, f"offset {offset} is refused, and has not expired")
                offset = start_offset
            except RETRIABLE:
                client.move_on()
            else:
                if batches:
                    rows = [row for row in _rows(decode_batches(batches)) if row.offset >= offset]
                    self.checks.check_rows(rows, offset, end_of(batches), "a consumer")
                    offset = end_of(batches)

    async def _operate(self):
        """What an operator may do at any time."""
        world, client = self.world, Client(self.world, self._topic)
        while await self._pause(5):
            action = world.random.choice(("delete records", "compact", "delete and undelete"))
            world.note(f"the operator's action: {action}")
            with contextlib.suppress(*RETRIABLE, OffsetOutOfRange, UnknownTopic):
                if action == "delete records":
                    offset = world.random.randint(0, len(self._history) // 2)
                    self.checks.may_start_at = max(self.checks.may_start_at, offset)
                    await client.trim(offset)
                elif action == "compact":
                    store, runtime = EtcdClient(world, "client"), world.runtime(world.outside)
                    ends = {self._partition: await client.seal()}
                    await run_jobs(store, runtime, ends, compact=True, seconds=4)
            if action == "delete and undelete" and world.offloader_config.grace_seconds:
                await self._delete()
                try:
                    await asyncio.sleep(world.offloader_config.grace_seconds * 0.9)
                finally:
                    await undelete_topic(world.etcd.store, self._topic.namespace, self._topic.name)

    async def _stall_uploaders(self):
        """Freeze one between its upload and its commit, until the other has swept the file."""
        world, objects = self.world, self.world.bucket.backend.objects
        while await self._pause(3):
            key, uploader = await self._freeze_next_uploader()
            others = [machine for machine in world.offloaders if machine is not uploader]
            mends = [world.wires.cut(a.host, b.host) for a in others for b in world.bookies]
            try:
                for _ in range(100):
                    if key in objects:
                        await asyncio.sleep(0.1)
            finally:
                uploader.thaw()
                for mend in mends:
                    world.outside.later(0.5, mend)

    async def _freeze_next_uploader(self):
        world, objects = self.world, self.world.bucket.backend.objects
        known, frozen = set(objects), asyncio.get_running_loop().create_future()

        def freeze():
            files = (key for key, data in objects.items() if key.endswith(".parquet") and data)
            new = [key for key in files if key not in known]
            up = {machine.server.id: machine for machine in world.offloaders if machine.server}
            if new and up and not frozen.done():
                uploader = up[choose(str(self._partition), up)]
                uploader.freeze()
                frozen.set_result((new[0], uploader))

        world.bucket.after_write.append(freeze)
        try:
            return await frozen
        finally:
            world.bucket.after_write.remove(freeze)

    async def _delete(self):
        store, topic = self.world.etcd.store, self._topic
        await delete_topic(store, topic.namespace, topic.name, self.world.clock.now_ms())

    def _record(self):
        return self.world.record(self._partition)

    async def _pause(self, seconds):
        await asyncio.sleep(self.world.random.uniform(0, 2 * seconds))
        return not self._stopping


async def _found(call):
    """While the topic is deleted, a client tries again."""
    try:
        return await call
    except UnknownTopic as error:
        raise Unavailable(str(error)) from error


def _rows(records):
    return [Row(record.offset, record.key, record.value) for record in records]
