"""Idempotent producers with several batches in flight: each is stored once, and in order."""

from functools import partial
from unittest.mock import patch

from kafka.protocol.producer import InitProducerIdRequest

from brokers.log import producers
from brokers.protocols.kafka.codes import Code
from metadata.topics.topic import update_topic, with_config
from tests.brokers.protocols.kafka.wire import produce_request, produced
from tests.simulator.kafka_client import PASSING, PATIENCE_SECONDS, KafkaClient, Leader
from tests.simulator.kafka_workload import KafkaWorkload
from tests.simulator.world import check
from tierlog.records.plain import Record, encode_batch

IN_FLIGHT_MAX = 5
BEHIND_A_GAP = {Code.OUT_OF_ORDER_SEQUENCE_NUMBER, Code.UNKNOWN_PRODUCER_ID}


class ProducerWorkload(KafkaWorkload):
    partitions = 1

    def __init__(self, world):
        super().__init__(world)
        self._leader = Leader("events", 0)
        self._told = {}
        self._last = {}
        """Each producer's last batch, and its offset."""

    async def run(self):
        """With room for one producer or none, the others live in pages of receipts."""
        with patch.object(producers, "PRODUCERS_MAX", self.random.choice((0, 1, 2000))):
            await super().run()

    def targets(self):
        return self.topic.partition_ids()

    def clients(self):
        return [self._produce(0.3), self._produce(self.random.choice((1, 8)))]

    async def finish(self):
        values = await self.read_both_tiers(0)
        check(values == self._told, "the log is not what the producers were told")
        # With no schema, this refuses every batch that is new.
        refusing = partial(with_config, changes={"value.schema.validation": "true"})
        if self.random.random() < 0.5:
            await update_topic(self.world.etcd.store, self.topic.namespace, "events", refusing)
        owner = self.world.owner(self.topic.partition(0)) or self.world.brokers[0]
        owner.kill()
        owner.start()
        client = KafkaClient(self.world)
        for batch, offset in self._last.values():
            again = await client.produce(self._leader, batch)
            check(again.base_offset == offset, "a retry after the offload is stored again")

    async def _produce(self, pause):
        client, sequence = KafkaClient(self.world, late_copies=True), 0
        request = InitProducerIdRequest(transactional_id=None, transaction_timeout_ms=-1)
        producer_id = (await client.ask(self._leader, request)).producer_id
        while await self.pause(pause):
            window = []
            for _ in range(self.random.randint(1, IN_FLIGHT_MAX)):
                count = self.random.randint(1, 3)
                values = [f"{producer_id}-{sequence + n}".encode() for n in range(count)]
                batch = encode_batch(
                    [Record(value=value) for value in values],
                    producer_id=producer_id,
                    producer_epoch=0,
                    base_sequence=sequence,
                )
                window.append((batch, values))
                sequence += count
            await self._deliver(client, window)

    async def _deliver(self, client, window):
        deadline = self.world.loop.now + PATIENCE_SECONDS
        while True:
            requests = [produce_request("events", b.data, timeout_ms=3000) for b, _ in window]
            failed = False
            for result in map(produced, await client.send(self._leader, requests)):
                if code := result.error_code:
                    check(result.base_offset == -1, "an error carries an offset")
                    retried = code in PASSING or (failed and code in BEHIND_A_GAP)
                    check(retried, f"a producer is told {Code(code).name}")
                    failed = True
                elif not failed:
                    self._hear(*window.pop(0), result.base_offset)
            if not window:
                return
            await client.back_off(self._leader, deadline, "an idempotent write")

    def _hear(self, batch, values, offset):
        _, before = self._last.get(batch.header.producer_id, (None, -1))
        check(offset > before, f"a producer's batch at {offset} follows its batch at {before}")
        self._last[batch.header.producer_id] = batch, offset
        for at, value in enumerate(values, offset):
            check(self._told.setdefault(at, value) == value, f"offset {at} is given twice")
