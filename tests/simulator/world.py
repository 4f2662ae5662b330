"""A whole cluster in one process: machines that can be started, stopped, frozen and crashed."""

import asyncio
import contextlib
import zlib
from dataclasses import replace
from random import Random

from bookies.journal.state import StateFile
from bookies.server.bookie import Bookie, BookieConfig
from brokers.broker import Broker, BrokerConfig
from brokers.log.calls import At
from brokers.memory.budget import cold_cache_bytes
from metadata.store import WentBack
from metadata.topics.partitions import decode_partition, owner_key, partition_key
from metadata.topics.topic import Topic
from offloader.offloader import OffloaderConfig
from offloader.typed_offloader import TypedOffloader
from tests.harness.topics import create_topic
from tests.simulator.disk import Disk, PowerLost
from tests.simulator.loop import Process, VirtualLoop
from tests.simulator.network import Network, Wires
from tests.simulator.stores import Bucket, Etcd, EtcdClient, at_once
from tierlog.cold.objects import ObjectStore
from tierlog.cold.reader import ColdReader
from tierlog.errors import Fenced, TierlogError
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.runtime import Runtime
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import Tasks

START_MS = 1_800_000_000_000
RPC_PORT, KAFKA_PORT = 7000, 9092
TRIM = Method("test.trim", At, int)
"""Stands for Kafka's DeleteRecords, since no adapter runs here."""


class Violation(AssertionError):
    """A guarantee is broken."""


def check(holds, message):
    if not holds:
        raise Violation(message() if callable(message) else message)


class Clock:
    def __init__(self, loop, skew_ms=0):
        self.skew_ms = skew_ms
        self._loop = loop

    def now_ms(self):
        return START_MS + int(self._loop.now * 1000) + self.skew_ms

    def earliest_ms(self):
        return self.now_ms()

    def monotonic(self):
        return self._loop.now


class Machine:
    """Each start is a new process. If the server fails to start, a supervisor tries again."""

    exits_on = (WentBack,)
    """Any other failure of a running server is a bug."""

    def __init__(self, world, host, config):
        self.world = world
        self.host = host
        self.config = config
        self.clock = Clock(world.loop)
        self.process = None
        self.server = None
        """While it is up."""
        self.stopping = False
        self.supervised = True
        self.etcd = world.etcd
        """The one that its next start uses."""

    @property
    def running(self):
        return self.process is not None

    def start(self):
        if not self.running:
            self.world.note(f"{self.host} starts")
            self.world.wires.power_on(self.host)
            self.process = Process(self.world.loop, self.host)
            self.process.spawn(self._run(self.world.runtime(self.process, self.clock)))

    def kill(self, power_loss=False):
        if self.running:
            self.world.note(f"{self.host} {'loses power' if power_loss else 'is killed'}")
            self.process.frozen = self.process.dead = True
            self.world.wires.process_died(self.process, self.host, silently=power_loss)
            self.process, self.server, self.stopping = None, None, False

    async def stop(self):
        """As on SIGTERM, with a kill if that takes too long."""
        process = self.process
        if self.server:
            self.world.note(f"{self.host} is asked to stop")
            server, self.server, self.stopping = self.server, None, True
            stopping = process.spawn(server.stop())
            await asyncio.wait([stopping], timeout=30)
            if stopping.done():
                stopping.result()
        if self.process is process:
            self.kill()

    def freeze(self):
        if self.running:
            self.world.note(f"{self.host} is frozen")
            self.process.frozen, self.process.threads_run = True, False

    def hold_up(self):
        """Its event loop stands still until `thaw`, and its other threads do not."""
        if self.running and not self.process.frozen:
            self.world.note(f"{self.host} is busy")
            self.process.frozen = self.process.threads_run = True

    def thaw(self):
        if self.running and self.process.frozen:
            self.world.note(f"{self.host} is thawed")
            self.process.thaw()

    def call(self, coroutine):
        """Run it inside the process."""
        return self.process.spawn(coroutine)

    async def _run(self, runtime):
        try:
            server = await self.boot(runtime, EtcdClient(self.world, self.host, self.etcd))
        except TierlogError as error:
            self._exit(f"cannot start: {error}")
        except Exception as bug:
            self.world.loop.fail(bug)
        else:
            self.server = server
            try:
                await self.world.watch(server.tasks.failure(), self.exits_on)
            except self.exits_on as error:
                self._exit(f"stops: {error}")

    def _exit(self, why):
        self.world.note(f"{self.host} {why}")
        self.kill()
        if self.supervised:
            self.world.outside.later(1, self.start)

    def objects(self):
        return ObjectStore(self.world.bucket.backend, self.world.bucket.blocking_for(self.host))


class BookieMachine(Machine):
    exits_on = (WentBack, Fenced)

    def __init__(self, world, host, config):
        super().__init__(world, host, config)
        self.disk = Disk(world.random)
        self.id = None
        self.past_ids = []

    async def boot(self, runtime, store):
        bookie = Bookie(runtime, store, self.disk, self.config)
        await bookie.start()
        self.id = bookie.id
        return bookie

    def kill(self, power_loss=False):
        super().kill(power_loss)
        self.disk.before_sync = None
        if power_loss:
            self.disk.lose_power()

    def config_at(self, host):
        return replace(self.config, host=host)

    def lose_power_in_next_write(self):
        def cut():
            self.kill(power_loss=True)
            raise PowerLost

        self.disk.before_sync = cut

    def wipe(self):
        self.kill()
        self.world.note(f"{self.host} is wiped")
        if state := StateFile(self.disk).load():
            self.past_ids.append(state.bookie)
        self.disk, self.id, self.etcd = Disk(self.world.random), None, self.world.etcd


class BrokerMachine(Machine):
    @property
    def rpc_address(self):
        return f"{self.host}:{RPC_PORT}"

    @property
    def kafka_address(self):
        return f"{self.host}:{KAFKA_PORT}"

    async def boot(self, runtime, store):
        tasks = Tasks()
        self.process.spawn(self.world.watch(tasks.failure()))
        cold = ColdReader(
            runtime, tasks, self.objects(), cold_cache_bytes(self.config.memory_bytes)
        )
        broker = Broker(runtime, store, cold, self.config)
        trim = broker.core.partitions.trim
        broker.calls.serve(TRIM, lambda at: trim(at.topic, at.number, at.value))
        for attach in self.world.broker_parts:
            await attach(self, broker)
        await broker.store_check.start(broker.tasks)
        await broker.start(self.kafka_address, "")
        return broker


class OffloaderMachine(Machine):
    async def boot(self, runtime, store):
        offloader = TypedOffloader(runtime, store, self.objects(), self.config)
        await offloader.start()
        return offloader


class World:
    """Make it, set the configs, and `run` a coroutine that adds machines."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.loop = VirtualLoop()
        self.clock = Clock(self.loop)
        self.wires = Wires(self)
        self.outside = Process(self.loop, "client")
        self.etcd = Etcd(self, self.runtime(self.outside))
        self.bucket = Bucket(self)
        self.bookies, self.brokers, self.offloaders = [], [], []
        self.bookie_config = BookieConfig()
        self.broker_config = BrokerConfig(rpc_port=RPC_PORT)
        self.offloader_config = OffloaderConfig()
        self.broker_parts = []
        """Each is awaited with (machine, broker) before the broker starts."""
        self.slow_share = 0.0
        self.only_fault = ""
        """The one kind of fault to inject, in place of a drawn few."""
        self.notes = []
        self.trace = 0
        """A checksum of every frame and its time."""

    @property
    def machines(self):
        return [*self.bookies, *self.brokers, *self.offloaders]

    def run(self, coroutine):
        return self.loop.run(coroutine)

    def add_bookie(self, **config):
        host = f"bookie{len(self.bookies)}"
        config = replace(self.bookie_config, host=host, **config)
        return _started(self.bookies, BookieMachine(self, host, config))

    def add_broker(self, **config):
        host = f"broker{len(self.brokers)}"
        config = replace(self.broker_config, host=host, **config)
        return _started(self.brokers, BrokerMachine(self, host, config))

    def add_offloader(self, **config):
        host = f"offloader{len(self.offloaders)}"
        config = replace(self.offloader_config, **config)
        return _started(self.offloaders, OffloaderMachine(self, host, config))

    async def start(self, bookies=3, brokers=2, offloaders=1):
        for add, count in (
            (self.add_bookie, bookies),
            (self.add_broker, brokers),
            (self.add_offloader, offloaders),
        ):
            for _ in range(count):
                add()
        await self.until_up()

    async def until_up(self):
        await self.until(lambda: all(m.server for m in self.machines if m.running), "start-up")
        await asyncio.sleep(0.1)

    async def until(self, holds, what, seconds=120):
        deadline = self.loop.now + seconds
        while not holds():
            check(self.loop.now < deadline, f"no progress: {what} takes over {seconds} s")
            await asyncio.sleep(0.1)

    async def create_topic(self, name, partitions=1, config=None):
        topic = Topic(
            id=self.runtime(self.outside).new_id(),
            namespace=DEFAULT_NAMESPACE,
            name=name,
            partitions=partitions,
            config={key: str(value) for key, value in (config or {}).items()},
            created_ms=self.clock.now_ms(),
        )
        await create_topic(self.etcd.store, topic)
        return topic

    def record(self, partition):
        return decode_partition(at_once(self.etcd.store.get(partition_key(partition)))).record

    def owner(self, partition):
        """The machine that etcd names as the owner, if it is up."""
        item = at_once(self.etcd.store.get(owner_key(partition)))
        holders = (m for m in self.brokers if m.server and m.server.membership.lease == item.lease)
        return next(holders, None) if item else None

    def holders(self, segment):
        listed = [replica.bookie for replica in segment.replicas]
        return [machine for machine in self.bookies if machine.id in listed]

    def runtime(self, process, clock=None):
        def blocking(work, /, *args):
            future = self.loop.create_future()
            process.later(self.latency(), _work, future, work, args)
            return future

        random = Random(self.random.getrandbits(64))
        network = Network(self.wires, process, process.name)
        threads = blocking, process.repeat_on_thread, lambda _: blocking
        return Runtime(clock or self.clock, random, network, *threads)

    def latency(self):
        draw = self.random.random()
        return 0.3 * draw / self.slow_share if draw < self.slow_share else 0.0002 + 0.002 * draw

    def spawn(self, coroutine):
        """A task outside all machines. Its failure ends the run."""
        return self.outside.spawn(self.watch(coroutine))

    async def watch(self, awaitable, expected=()):
        try:
            return await awaitable
        except expected:
            raise
        except Exception as error:
            self.loop.fail(error)

    def note(self, text):
        self.notes.append(f"{self.loop.now:9.4f} {text}")

    def trace_frame(self, host, frame):
        self.trace = zlib.crc32(frame, hash((self.trace, self.loop.now)) & 0xFFFF_FFFF)


def _started(machines, machine):
    machines.append(machine)
    machine.start()
    return machine


def _work(future, work, args):
    with contextlib.suppress(PowerLost):
        try:
            result = work(*args)
        except Exception as error:
            if not future.done():
                future.set_exception(error)
        else:
            if not future.done():
                future.set_result(result)
