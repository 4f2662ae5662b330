"""A mirror as an operator handles it, and what its tests compare."""

from confluent_kafka import Producer, TopicPartition

from tests.clients.common import SECONDS, consumer, read_messages, settings, transactional, unique
from tests.harness.waiting import eventually


class Mirror:
    """As a context manager it is deleted at the end."""

    def __init__(self, target, source, topics, *flags):
        self.target, self.name = target, unique("mirror")
        self.flags = ("--from", source, "--topics", topics, *flags)
        self.created = target.cli("mirror", "create", self.name, *self.flags).stdout

    def __enter__(self):
        return self

    def __exit__(self, error, *_):
        if not error:
            self.run("delete")

    def run(self, command, *more, **options):
        return self.target.cli("mirror", command, self.name, *more, **options)

    def detail(self):
        return self.target.get(f"/v1/mirrors/{self.name}")

    def states(self, topic):
        return [each for each in self.detail()["partition_states"] if each["topic"] == topic]

    def wait_for(self, topic, *ends):
        def reached():
            states = self.states(topic)
            assert [(s["end_offset"], s["problem"]) for s in states] == [(end, "") for end in ends]
            return all(state["current_ms"] for state in states)

        eventually(reached, 2 * SECONDS, ignoring=(AssertionError, OSError))

    def wait_stopped(self, topic):
        """Why the first partition has."""
        return eventually(
            lambda: self.states(topic)[0]["stopped"] and self.states(topic)[0], SECONDS
        )["problem"]


def contents(address, topic, partitions=1, **others):
    """In the order in which a consumer gets each partition."""
    found = read_messages(address, topic, partitions, **others)
    rows = [
        (m.partition(), m.offset(), m.timestamp(), m.key(), m.value(), m.headers()) for m in found
    ]
    return sorted(rows, key=lambda row: row[0])


def watermarks(address, topic, partitions=1):
    with consumer(address, "unused") as reader:
        places = (TopicPartition(topic, number) for number in range(partitions))
        return [reader.get_watermark_offsets(place, SECONDS) for place in places]


def ends(address, topic, partitions=1):
    return [end for _, end in watermarks(address, topic, partitions)]


def write(address, topic, records, **others):
    """Each record is the keywords of `produce`."""
    producer, errors = Producer(settings(address, **others)), set()
    for record in records:
        producer.produce(topic, **record, on_delivery=lambda error, _: errors.add(error))
    assert (producer.flush(SECONDS), errors) == (0, {None})


def numbered(count, first=0, prefix="v"):
    return [{"value": f"{prefix}{n}", "key": f"k{n}"} for n in range(first, first + count)]


def write_transactions(address, topic, outcomes, partitions=1):
    """Two producers take turns, and each transaction is still open when the next begins."""
    producers, before = [transactional(address, unique("writer")) for _ in range(2)], None
    for number, commits in enumerate(outcomes):
        producer = producers[number % 2]
        producer.begin_transaction()
        for partition in range(partitions):
            for _ in range(3):
                producer.produce(
                    topic, f"{'kept' if commits else 'aborted'} {number}", partition=partition
                )
        producer.flush(SECONDS)
        if before:
            before(SECONDS)
        before = producer.commit_transaction if commits else producer.abort_transaction
    before(SECONDS)
