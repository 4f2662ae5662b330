"""The same two jobs for each client, with its default settings but for where a new group starts."""

import asyncio

import aiokafka
import confluent_kafka
import kafka

from tests.clients.jvm import run, run_java
from tests.harness.processes import program
from tests.harness.waiting import eventually

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
"""In the order of their numbers in a batch's header."""


def _optional(codec):
    return None if codec == "none" else codec


class Java:
    def produce(self, address, topic, values_by_codec):
        lines = [" ".join([codec, *values]) for codec, values in values_by_codec.items()]
        run_java("Client", "produce", address, topic, input="\n".join(lines))

    def consume(self, address, topic, group, count):
        return run_java("Client", "consume", address, topic, group, count).split()


class Confluent:
    def produce(self, address, topic, values_by_codec):
        errors = []
        for codec, values in values_by_codec.items():
            producer = confluent_kafka.Producer(
                {"bootstrap.servers": address, "compression.type": codec}
            )
            for value in values:
                producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
            assert producer.flush(60) == 0
        assert set(errors) == {None}

    def consume(self, address, topic, group, count):
        settings = {
            "bootstrap.servers": address,
            "group.id": group,
            "auto.offset.reset": "earliest",
        }
        with confluent_kafka.Consumer(settings) as consumer:
            consumer.subscribe([topic])
            messages = consumer.consume(count, timeout=60)
            consumer.commit(asynchronous=False)
        return [message.value().decode() for message in messages]


class KafkaPython:
    def produce(self, address, topic, values_by_codec):
        for codec, values in values_by_codec.items():
            producer = kafka.KafkaProducer(
                bootstrap_servers=address, compression_type=_optional(codec)
            )
            for sent in [producer.send(topic, value.encode()) for value in values]:
                sent.get(60)
            producer.close()

    def consume(self, address, topic, group, count):
        consumer = kafka.KafkaConsumer(
            topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest"
        )
        values = []

        def poll():
            for records in consumer.poll(500).values():
                values.extend(record.value.decode() for record in records)
            return len(values) >= count

        try:
            eventually(poll, 60)
            consumer.commit()
        finally:
            consumer.close()
        return values


class Aiokafka:
    def produce(self, address, topic, values_by_codec):
        async def send(codec, values):
            async with aiokafka.AIOKafkaProducer(
                bootstrap_servers=address, compression_type=_optional(codec)
            ) as producer:
                await asyncio.gather(
                    *[await producer.send(topic, each.encode()) for each in values]
                )

        for codec, values in values_by_codec.items():
            asyncio.run(send(codec, values))

    def consume(self, address, topic, group, count):
        async def receive():
            consumer = aiokafka.AIOKafkaConsumer(
                topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest"
            )
            async with asyncio.timeout(60), consumer:
                values = [(await consumer.getone()).value.decode() for _ in range(count)]
                await consumer.commit()
                return values

        return asyncio.run(receive())


class Kcat:
    def produce(self, address, topic, values_by_codec):
        for codec, values in values_by_codec.items():
            flags = ["-P", "-t", topic, "-X", f"compression.codec={codec}"]
            run([program("kcat"), "-b", address, *flags], "\n".join(values))

    def consume(self, address, topic, group, count):
        flags = ["-X", "auto.offset.reset=earliest", "-c", str(count), "-G", group, topic]
        return run([program("kcat"), "-b", address, *flags]).split()


DRIVERS = {
    "java": Java(),
    "confluent-kafka": Confluent(),
    "kafka-python": KafkaPython(),
    "aiokafka": Aiokafka(),
    "kcat": Kcat(),
}
