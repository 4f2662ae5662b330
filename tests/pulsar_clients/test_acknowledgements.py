import pytest

from tests.pulsar_clients.agents import numbered, only, values

pytestmark = pytest.mark.long


@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared", "Key_Shared"])
def test_only_what_was_not_acknowledged_comes_again(client, topic, kind):
    ids = client.producer(topic, batch=0).send(numbered(6))
    consumer = client.subscribe(topic, kind)
    for message in consumer.take(6)[::2]:
        consumer.ack(message)
    consumer.close()
    again = client.subscribe(topic, kind).take_all(3)
    assert values(again) == numbered(6)[1::2]
    assert [each.id.place for each in again] == [each.place for each in ids[1::2]]


@pytest.mark.parametrize("kind", ["Exclusive", "Shared"])
def test_a_batch_is_done_once_all_of_it_is_acknowledged(client, topic, kind):
    client.producer(topic, batch=3).send(numbered(9))
    consumer = client.subscribe(topic, kind)
    for message in consumer.take(9)[3:6]:
        consumer.ack(message)
    consumer.close()
    assert values(client.subscribe(topic, kind).take_all(6)) == numbered(3) + numbered(3, 6)


@pytest.mark.parametrize("kind", ["Exclusive", "Shared", "Key_Shared"])
@pytest.mark.parametrize("batch", [4, 70])
def test_a_part_of_a_batch_can_be_acknowledged(client, topic, kind, batch):
    """With 70 messages the set of bits has a second word."""
    sent = [{"value": value, "key": "k"} for value in numbered(2 * batch)]
    ids = client.producer(topic, batch=batch).send(sent)
    left = list(range(2 * batch))
    for _ in range(2):
        consumer = client.subscribe(topic, kind, batch_index_acks=True)
        messages = consumer.take_all(len(left))
        assert [(m.value, m.id.place) for m in messages] == [(f"m{n}", ids[n].place) for n in left]
        for message in messages[::3]:
            consumer.ack(message)
        del left[::3]
        consumer.close()
    last = client.subscribe(topic, kind, batch_index_acks=True)
    assert values(last.take_all(len(left))) == [f"m{number}" for number in left]


@pytest.mark.parametrize(("batch", "last"), [(0, 5), (4, 7), (4, 5)])
def test_a_cumulative_acknowledgement_covers_all_before_it(client, topic, batch, last):
    client.producer(topic, batch=batch).send(numbered(12))
    consumer = client.subscribe(topic, batch_index_acks=True)
    consumer.ack_through(consumer.take(12)[last])
    consumer.close()
    again = client.subscribe(topic, batch_index_acks=True).take_all(11 - last)
    assert values(again) == numbered(12)[last + 1 :]


@only("python", "go")
def test_without_batch_indexes_a_cumulative_acknowledgement_covers_whole_batches(client, topic):
    """Such a client names the entry before the batch, by subtracting one."""
    client.producer(topic, batch=4).send(numbered(12))
    consumer = client.subscribe(topic)
    consumer.ack_through(consumer.take(12)[5])
    consumer.close()
    assert values(client.subscribe(topic).take_all(8)) == numbered(8, 4)


@pytest.mark.parametrize("kind", ["Shared", "Key_Shared"])
def test_a_negative_acknowledgement_brings_the_message_again_and_counts(client, topic, kind):
    client.producer(topic, batch=0).send(numbered(3))
    consumer = client.subscribe(topic, kind, nack_ms=100)
    message = consumer.take(3)[1]
    for count in (1, 2):
        consumer.nack(message)
        [message] = consumer.take_all(1)
        assert (message.value, message.redeliveries) == ("m1", count)


def test_a_negative_acknowledgement_in_a_batch_spares_what_is_acknowledged(client, topic):
    client.producer(topic, batch=4).send(numbered(4))
    consumer = client.subscribe(topic, "Shared", nack_ms=1000, batch_index_acks=True)
    messages = consumer.take(4)
    for number in (0, 1, 3):
        consumer.ack(messages[number])
    consumer.nack(messages[2])
    assert [(each.value, each.redeliveries) for each in consumer.take_all(1)] == [("m2", 1)]


def test_a_negative_acknowledgement_rewinds_an_exclusive_consumer(client, topic):
    client.producer(topic, batch=0).send(numbered(3))
    consumer = client.subscribe(topic, nack_ms=1000)
    messages = consumer.take(3)
    consumer.ack(messages[0])
    consumer.nack(messages[1])
    assert values(consumer.take_all(2)) == ["m1", "m2"]


@only("java-4", "java-5", "python")
@pytest.mark.parametrize("kind", ["Exclusive", "Failover", "Shared"])
def test_a_consumer_can_ask_for_all_again(client, topic, kind):
    client.producer(topic, batch=2).send(numbered(4))
    consumer = client.subscribe(topic, kind)
    for _ in range(3):
        assert values(consumer.take_all(4)) == numbered(4)
        consumer.redeliver()


def test_a_message_that_keeps_failing_goes_to_the_dead_letter_topic(client, topic):
    policy = {"redeliveries_max": 2, "dead_letters": f"{topic}-dead"}
    consumer = client.subscribe(topic, "Shared", nack_ms=100, **policy)
    client.producer(topic).send([{"value": "poison", "key": "k", "properties": {"a": "1"}}])
    for count in range(3):
        [message] = consumer.take(1)
        assert message.redeliveries == count
        consumer.nack(message)
    [dead] = client.subscribe(f"{topic}-dead").take_all(1)
    assert (dead.value, dead.key, dead.properties["a"]) == ("poison", "k", "1")
    assert dead.properties["REAL_TOPIC"] == topic
    consumer.close()
    assert client.subscribe(topic, "Shared").poll() is None


@only("java-4", "java-5", "go")
def test_a_message_goes_round_the_retry_topic_and_then_to_the_dead_letters(client, topic):
    policy = {"redeliveries_max": 2, "dead_letters": f"{topic}-dead"}
    consumer = client.subscribe(topic, "Shared", retry=True, **policy)
    client.producer(topic).send(["poison"])
    seen = []
    for _ in range(3):
        [message] = consumer.take(1)
        seen.append((message.topic, message.properties.get("RECONSUMETIMES")))
        consumer.retry(message, delay_ms=1000)
    retries = f"{topic}-readers-RETRY"
    assert seen == [(topic, None), (retries, "1"), (retries, "2")]
    assert values(client.subscribe(f"{topic}-dead").take_all(1)) == ["poison"]
    assert consumer.poll() is None
