"""Seeded records, written and read with confluent-kafka."""

from collections import defaultdict
from random import Random
from typing import NamedTuple

from confluent_kafka import Producer

from tests.clients.common import SECONDS, read_messages, settings

FIRST_MS = 1_700_000_000_000


class Sent(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list
    timestamp: int


def seeded(numbers, value_bytes=40):
    """A record's timestamp rises with its number. Some have no key, no value or no headers."""
    for number in numbers:
        random = Random(number)
        yield Sent(
            None if number % 7 == 0 else b"key-%d" % random.randrange(50),
            None if number % 11 == 0 else b"order %d " % number * 5 + random.randbytes(value_bytes),
            [("trace", random.randbytes(4)), ("trace", b""), ("ü", None)][: number % 4],
            FIRST_MS + 10 * number,
        )


class Writer:
    """`acknowledged` has each record under the partition and offset that it was given."""

    def __init__(self, bootstrap, topic, **others):
        self.acknowledged, self.errors = {}, []
        self.producer = Producer(settings(bootstrap, enable_idempotence=True, **others))
        self._topic = topic

    def send(self, records):
        for record in records:

            def report(error, message, record=record):
                place = message.partition(), message.offset()
                if error or place in self.acknowledged:
                    self.errors.append(error or f"{place} was given twice")
                self.acknowledged[place] = record

            self.producer.produce(self._topic, **record._asdict(), on_delivery=report)
            self.producer.poll(0)

    def write(self, records=()):
        """Returns once all that was sent is acknowledged."""
        self.send(records)
        assert (self.producer.flush(2 * SECONDS), self.errors) == (0, [])
        return self.acknowledged


def read_all(bootstrap, topic, partitions):
    """By partition and offset. Each partition must come in order from 0, without a gap."""
    found, next_offsets = {}, defaultdict(int)
    for message in read_messages(bootstrap, topic, partitions):
        assert message.offset() == next_offsets[message.partition()]
        next_offsets[message.partition()] += 1
        found[message.partition(), message.offset()] = Sent(
            message.key(), message.value(), message.headers() or [], message.timestamp()[1]
        )
    return found
