"""Pulsar's Python client."""

import contextlib

import pulsar


@contextlib.contextmanager
def pulsar_client(url, **options):
    client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error), **options)
    try:
        yield client
    finally:
        client.close()


def from_start(client, topic, name="s", kind=pulsar.ConsumerType.Shared, **options):
    earliest = pulsar.InitialPosition.Earliest
    return client.subscribe(topic, name, kind, initial_position=earliest, **options)


def receive(consumer, count):
    take = consumer.read_next if isinstance(consumer, pulsar.Reader) else consumer.receive
    return [take(30_000) for _ in range(count)]


def send_all(producer, messages):
    """Each is a value, or the keywords of `send`. Returns their ids."""
    outcomes = []
    for message in messages:
        fields = message if isinstance(message, dict) else {"content": message}
        producer.send_async(callback=lambda *outcome: outcomes.append(outcome), **fields)
    producer.flush()
    assert [result for result, _ in outcomes] == [pulsar.Result.Ok] * len(messages)
    return [place_of(message_id) for _, message_id in outcomes]


def place_of(message_id):
    return message_id.ledger_id(), message_id.entry_id(), message_id.batch_index()
