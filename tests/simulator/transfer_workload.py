"""Transfers between accounts in three partitions, each an atomic append. No money may be made or
lost, whoever looks: a history, a consumer at either isolation level, or the bucket."""

import asyncio
import itertools
import json
from functools import partial

from brokers.log.parts import AtomicPart, Expected
from brokers.transactions import calls
from brokers.transactions.append_routing import append_key, pack
from metadata.topics.coordinator_logs import TRANSACTION_LOGS, log_of
from tests.brokers.protocols.kafka.wire import fetch_request, shares
from tests.simulator.event_workload import KeyClient
from tests.simulator.kafka_client import KafkaClient, Leader
from tests.simulator.kafka_workload import KafkaWorkload
from tests.simulator.world import check
from tierlog import NO_EVENTS
from tierlog.api.partitioner import partition_for
from tierlog.records.batch import split
from tierlog.records.plain import Record, decode_batches, encode_batch

PARTITIONS = 3
LOGS = (0, 1)
"""The request ids are chosen to hash onto these, at whose coordinators the faults are aimed."""
TELLERS = 4


def keys_in(number):
    names = (b"account-%d" % n for n in itertools.count())
    return [*itertools.islice((n for n in names if partition_for(n, PARTITIONS) == number), 2)]


KEYS = [key for number in range(PARTITIONS) for key in keys_in(number)]


class Teller(KeyClient):
    def of(self, key):
        return KeyClient(self.world, self.topic, partition_for(key, PARTITIONS), self.broker)

    def prepare_atomically(self, *events, logs=LOGS):
        """Each call of the result sends the same request, for these (key, value, expected)."""
        while True:
            request_id = self.world.random.randbytes(12)
            if log_of(*append_key(pack(self.topic, request_id, [])[0])) in logs:
                break
        parts, now_ms = [], self.world.clock.now_ms()
        for number in range(PARTITIONS):
            if own := [each for each in events if partition_for(each[0], PARTITIONS) == number]:
                expected = [Expected(k, e, row, False) for row, (k, _, e) in enumerate(own)]
                batch = encode_batch(Record(key, value, (), now_ms) for key, value, _ in own)
                parts.append(AtomicPart(number, expected, batch, request_id))
        request, data = pack(self.topic, request_id, parts)
        method = calls.APPEND_ATOMICALLY if len(parts) > 1 else calls.APPEND_PART

        async def send():
            """The keys' new versions, or a key and the other version that it is at."""
            offsets, conflict = await self._call(method, request, [data])
            return conflict or {
                each.key: offset + each.last_row
                for part, offset in zip(parts, offsets, strict=True)
                for each in part.expected
            }

        return send


async def read_uncommitted(client, leader, offset):
    """One fetch at Java's default isolation level."""
    request = fetch_request({leader: offset}, max_wait_ms=500, isolation_level=0)
    [share] = shares(await client.ask(leader, request, lambda r: shares(r)[0].error_code))
    records = [each for each in decode_batches(share.records) if each.offset >= offset]
    ends = (header.base_offset + header.span for header, _ in split(share.records))
    return records, max(ends, default=offset)


class TransferWorkload(KafkaWorkload):
    partitions = PARTITIONS
    config = (("key.index", "true"),)

    def __init__(self, world):
        super().__init__(world)
        self._numbers = itertools.count()
        self._heard = dict.fromkeys(KEYS, NO_EVENTS)
        self._stored = {}
        """The value at each (key, version) that a teller was told of."""
        self._seen = set()
        """Each (key, version, value) that any reader got."""

    def targets(self):
        return [*map(TRANSACTION_LOGS.partition, LOGS), *self.topic.partition_ids()]

    def clients(self):
        reads = (read_uncommitted, KafkaClient.read_committed)
        return [*(self._tell() for _ in range(TELLERS)), self._audit(), *map(self._follow, reads)]

    async def recover(self):
        count = len(self._stored)
        await self.world.until(lambda: len(self._stored) > count, "a transfer")

    async def finish(self):
        teller, found = Teller(self.world, self.topic), {}
        for key in KEYS:
            version = NO_EVENTS
            for record in await teller.of(key).history(key):
                expected = json.loads(record.value)["expected"]
                check(expected == version, f"{record.value} came after version {version}")
                found[key, (version := record.offset)] = record.value
        check(found == self._stored, "the histories are not what the tellers were told")
        total = sum(json.loads(value)["cents"] for value in found.values())
        check(total == 0, f"the accounts add up to {total}")
        for key, version, value in self._seen:
            check(found.get((key, version)) == value, f"a reader got {value}, which is not stored")
        for number in range(PARTITIONS):
            own = {at: value for (key, at), value in found.items() if key in keys_in(number)}
            check(await self.read_both_tiers(number) == own, "a consumer and the histories differ")

    async def _tell(self):
        teller, random = Teller(self.world, self.topic), self.random
        while await self._next_round():
            keys, number = random.sample(KEYS, random.choice((1, 2, 2, 2, 3))), next(self._numbers)
            cents = [random.randint(1, 99) for _ in keys[1:]]
            before, values = {key: self._heard[key] for key in keys}, {}
            for key, amount in zip(keys, [-sum(cents), *cents], strict=True):
                event = {"transfer": number, "cents": amount, "expected": before[key]}
                values[key] = json.dumps({**event, "keys": [k.decode() for k in keys]}).encode()
            send = teller.prepare_atomically(*((k, values[k], before[k]) for k in keys))
            insist = partial(teller.insist, send, 600)
            answer, *others = await asyncio.gather(*(insist() for _ in range(random.randint(1, 2))))
            if isinstance(answer, dict):
                self._stored |= {(key, version): values[key] for key, version in answer.items()}
                others += [await insist()] if random.random() < 0.2 else []
                check(all(each == answer for each in others), f"{answer} became {others}")
            else:
                check(not any(isinstance(each, dict) for each in others), "refused, and stored")
                check(answer[1] > before[answer[0]], f"{answer} is no reason to refuse {before}")
            for key, version in answer.items() if isinstance(answer, dict) else [answer]:
                self._heard[key] = max(self._heard[key], version)

    async def _audit(self):
        """Who has seen a transfer in one account finds it in the others."""
        teller = Teller(self.world, self.topic)

        async def events_of(key):
            records = await teller.of(key).history(key)
            self._seen.update((key, each.offset, each.value) for each in records)
            return [json.loads(each.value) for each in records]

        while await self._next_round():
            await asyncio.sleep(self.random.uniform(0, 0.04))
            for event in (await events_of(self.random.choice(KEYS)))[-1:]:
                for key in event["keys"]:
                    numbers = [each["transfer"] for each in await events_of(key.encode())]
                    check(event["transfer"] in numbers, f"{key} lacks {event}")

    async def _follow(self, read):
        client, offset = KafkaClient(self.world), 0
        leader = Leader(self.topic.name, self.random.randrange(PARTITIONS))
        while await self.pause(0.2):
            if self.random.random() < 0.1:
                offset = self.random.randint(0, offset)
            records, offset = await read(client, leader, offset)
            self._seen.update((each.key, each.offset, each.value) for each in records)

    async def _next_round(self):
        """All wake together, so that their appends meet."""
        await asyncio.sleep(1 - self.world.loop.now % 1 + 1e-6)
        return not self.stopping
