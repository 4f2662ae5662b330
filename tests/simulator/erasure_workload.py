"""The erasure scenario: keys are written, read and erased, under faults.

At the very write that says "done", every disk, object, old version, upload and cache is searched.
"""

import asyncio
import functools
import itertools
from dataclasses import replace

import msgspec

from metadata.cluster.nodes import BOOKIES, BookieRecord
from metadata.jobs.erasures import ERASED, load_erasure
from metadata.topics.topic import Topic
from tests.harness.traces import decoded_disk, decoded_object, holding
from tests.simulator.client import RETRIABLE, Client
from tests.simulator.faults import Faults
from tests.simulator.stores import at_once
from tests.simulator.world import check
from tierlog import formats
from tierlog.records.plain import Record, encode_batch
from tierlog.runtime.rpc import Method

FAULT_SECONDS = 10
KEYS = 4
INDEXED = {"key.index": "true"}


class _Erase(msgspec.Struct):
    topic: Topic
    key: bytes


_ERASE = Method("test.erase", _Erase, str)


async def erasure(world):
    random = world.random
    world.offloader_config = replace(
        world.offloader_config,
        grace_seconds=random.choice((1, 86_400, 86_400)),
        row_group_bytes=random.choice((400, 100_000)),
        merge_files_min=3,
    )
    # With little room the journal's files are small, and so get reused.
    world.bookie_config = replace(world.bookie_config, capacity_bytes=random.choice((0, 384 << 10)))
    serve_erasures(world)
    await world.start(bookies=random.choice((3, 4)), brokers=2, offloaders=random.choice((1, 2)))
    config = {"segment.ms": 1500, "local.retention.ms": random.choice((0, 60_000))}
    ledger = Ledger(world, await world.create_topic("accounts", 1, INDEXED | config))
    faults = Faults(world, [ledger.id])
    steps = use_and_erase(ledger), _replay(ledger), _lose_bookies(ledger)
    work = [world.spawn(each) for each in steps]
    await faults.inject(FAULT_SECONDS)
    ledger.stopping = True
    await faults.heal()
    await asyncio.gather(*work)
    await ledger.until_done()
    await asyncio.sleep(10)  # Requests that were on their way arrive.
    await ledger.check_all()


def serve_erasures(world):
    async def attach(machine, broker):
        async def erase(request):
            return (await broker.erasures.erase_key(request.topic, request.key))[0]

        broker.rpc.handle(_ERASE, erase)

    world.broker_parts.append(attach)
    world.bucket.backend.versioned = True


class Ledger:
    """A topic and its one producer. Each record's value is a text that no other has."""

    def __init__(self, world, topic):
        self.world = world
        self.topic = topic
        self.id = topic.partition(0)
        self.clients = [Client(world, topic, number) for number in range(topic.partitions)]
        self.client = self.clients[0]
        self.kept_in = [{} for _ in self.clients]
        self.kept = self.kept_in[0]
        self.stopping = False
        self.attempts = 0
        """That the last request to erase took."""
        self._erased = {}
        """By erasure: the texts that it must leave nowhere."""
        self._searched = set()
        self._counts = [0] * topic.partitions
        world.etcd.after_write.append(self._search_if_done)

    async def write(self, *keys, number=0):
        client, text = self.clients[number], b"<%s %%d>" % self.topic.name.encode()
        records = [Record(key, text % at) for at, key in enumerate(keys, sum(self._counts))]
        sequence = self._counts[number]
        batch = encode_batch(records, producer_id=1, producer_epoch=0, base_sequence=sequence)
        self._counts[number] += len(records)
        appended = await client.insist(lambda: client.append(batch), 600)
        self.kept_in[number].update(enumerate(records, appended.offset))

    async def erase(self, key, for_good=True):
        """Returns its id. Unless `for_good`, the key may be written again, so is not searched."""
        self.attempts = 0

        def attempt():
            self.attempts += 1
            return self.client._call(_ERASE, _Erase(self.topic, key))

        erasure_id = await self.client.insist(attempt, 600)
        places = [(kept, at) for kept in self.kept_in for at in kept if kept[at].key == key]
        values = [kept.pop(offset).value for kept, offset in places]
        self._erased[erasure_id] = [*values, key] if for_good else values
        self.world.note(f"{key} is being erased")
        return erasure_id

    def job(self, erasure_id):
        return at_once(load_erasure(self.world.etcd.store, self.topic.namespace, erasure_id))

    async def until_done(self, seconds=300):
        def done():
            return all(self.job(each).stage == "done" for each in self._erased)

        await self.world.until(done, "erasure", seconds)

    async def check_all(self):
        self._search(*itertools.chain.from_iterable(self._erased.values()))
        for client, kept in zip(self.clients, self.kept_in, strict=True):
            found = {each.offset: (each.key, each.value) for each in await client.read_all()}
            expected = {offset: (each.key, each.value) for offset, each in kept.items()}
            check(found == expected, f"the log has {found}, and should have {expected}")

    def traces(self, *texts):
        return holding(self._places(), *texts)

    def _search_if_done(self):
        for item in at_once(self.world.etcd.store.range(ERASED)).items:
            erasure_id = item.key.removeprefix(ERASED)
            if erasure_id in self._erased and erasure_id not in self._searched:
                self._searched.add(erasure_id)
                if self.job(erasure_id).stage == "done":
                    self._search(*self._erased[erasure_id])

    def _search(self, *texts):
        traces = self.traces(*texts)
        check(not traces, f"an erasure is done, and one of {texts} is still in {traces}")

    def _places(self):
        world, bucket = self.world, self.world.bucket.backend
        uploads = {upload: b"".join(parts.values()) for upload, parts in bucket.uploads.items()}
        objects = (bucket.objects | bucket.deleted | uploads).items()
        places = {f"bucket {key}": _decoded(data) for key, data in objects}
        items = at_once(world.etcd.store.range("")).items
        places["etcd"] = repr(items).encode()
        bookies = (item for item in items if item.key.startswith(BOOKIES))
        records = [formats.decode(item.value, BookieRecord, item.key) for item in bookies]
        lost = [record.id for record in records if record.state == "lost"]
        for machine in world.bookies:
            if machine.id not in lost:
                files = decoded_disk(machine.disk).items()
                places |= {f"{machine.host} {name}": data for name, data in files}
        return places | {
            f"{machine.host} cache": _cached(machine.server)
            for machine in world.brokers
            if machine.server and not machine.process.frozen and machine.server.membership.sure
        }


_decoded = functools.lru_cache(64)(decoded_object)


def _cached(broker):
    cold, parts = broker.cold, []
    for cache in (cold._files, cold._spans, cold._batches):
        for key in (*cache._read, *cache._unread):
            found = cache.peek(key) or b""
            found = getattr(found, "whole", found)
            parts += found if isinstance(found, list) else [_decoded(found)]
    for partition in broker.owners.all_owned():
        parts += [entry.encoded for entry in partition._reading._tail._entries if entry]
    for shard in broker.host.shards.all_loaded():
        pages = [shard._pages, *(each for _, each in shard._letters._pages.values())]
        parts += [repr(page.records).encode() for each in pages for _, page, _ in each._pages]
        parts += [
            repr([*f.dispatcher.cursor.failures.groups()]).encode() for f in shard.feeds.values()
        ]
    return b"\n".join(parts)


async def use_and_erase(ledger):
    random, names = ledger.world.random, (b"<key %d>" % number for number in itertools.count())
    keys = [next(names) for _ in range(KEYS)]
    while not ledger.stopping:
        for _ in range(random.randint(1, 6)):
            number = random.randrange(ledger.topic.partitions) if ledger.clients[1:] else 0
            await ledger.write(*random.choices(keys, k=random.randint(1, 3)), number=number)
            await asyncio.sleep(random.uniform(0, 0.8))
        at, for_good = random.randrange(KEYS), random.random() < 0.6
        await ledger.erase(keys[at], for_good)
        # An attempt that got no answer may yet be carried out, and take later records with it.
        if for_good or ledger.attempts > 1:
            keys[at] = next(names)


async def _replay(ledger):
    """Fills the brokers' caches."""
    client, random = Client(ledger.world, ledger.topic), ledger.world.random
    while not ledger.stopping:
        await asyncio.sleep(random.uniform(0, 1))
        try:
            await client.fetch(random.choice([0, *ledger.kept]), 1000)
        except RETRIABLE:
            client.move_on()


async def _lose_bookies(ledger):
    world = ledger.world
    await asyncio.sleep(world.random.uniform(0, 2 * FAULT_SECONDS / 3))
    if world.random.random() < 0.5 and not ledger.stopping:
        (bookie := world.random.choice(world.bookies)).kill()
        await asyncio.sleep(world.random.uniform(5, 12))
        bookie.start()
