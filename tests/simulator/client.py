"""A client that knows nothing of owners. It stays with a broker for as long as that one answers,
so a deposed broker keeps getting requests."""

import asyncio

from brokers.log import calls
from brokers.log.calls import About, At, Fetch
from tests.simulator.world import TRIM, check
from tierlog.errors import Corrupt, OutcomeUnknown, Unavailable
from tierlog.records.batch import split
from tierlog.records.entry import parse_entries
from tierlog.records.plain import decode_batches
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

RETRIABLE = (Unavailable, OutcomeUnknown, Corrupt)


class Client:
    def __init__(self, world, topic, number=0, broker=None):
        self.world = world
        self.topic = topic
        self.number = number
        self.broker = broker or world.random.choice(world.brokers)
        self.seconds = 3
        self._rpc = RpcClient(world.runtime(world.outside), Tasks())

    def append(self, batch):
        request = At(self.topic, self.number, batch.max_timestamp_ms)
        return self._call(calls.APPEND, request, [batch.data])

    def fetch(self, offset, bytes_max=1 << 20, committed_only=False, wait_seconds=0):
        request = Fetch(self.topic, self.number, offset, bytes_max, committed_only, wait_seconds)
        return self._call(calls.READ, request)

    def offsets(self):
        return self._call(calls.OFFSETS, About(self.topic, self.number))

    def find_time(self, timestamp_ms):
        return self._call(calls.FIND_TIME, At(self.topic, self.number, timestamp_ms))

    def seal(self):
        return self._call(calls.SEAL, About(self.topic, self.number))

    def trim(self, offset):
        return self._call(TRIM, At(self.topic, self.number, offset))

    def salvage(self):
        return self._call(calls.SALVAGE, About(self.topic, self.number))

    def move_on(self):
        self.broker = self.world.random.choice(self.world.brokers)

    async def insist(self, attempt, seconds=120):
        """Repeat `attempt()` on one broker after another."""
        deadline = self.world.loop.now + seconds
        while True:
            try:
                return await attempt()
            except RETRIABLE as error:
                check(self.world.loop.now < deadline, f"no progress in {seconds} s: {error}")
            self.move_on()
            await asyncio.sleep(0.2)

    async def read_all(self, offset=None):
        """Every record from the start of the log to its end."""
        offsets = await self.insist(self.offsets)
        offset, records = offsets.start if offset is None else offset, []
        while offset < offsets.end:
            batches = batches_of(await self.insist(lambda at=offset: self.fetch(at)))
            records += [record for record in decode_batches(batches) if record.offset >= offset]
            check(batches, f"offset {offset} is below the end, and a read returns nothing")
            offset = end_of(batches)
        return records

    def _call(self, method, request, payload=()):
        return self._rpc.call(self.broker.rpc_address, method, request, self.seconds, payload)


def batches_of(fetched):
    if not fetched.hot:
        return b"".join(fetched.parts)
    return b"".join(entry.batches for part in fetched.parts for entry in parse_entries(part))


def end_of(batches):
    return max(header.base_offset + header.span for header, _ in split(batches))
