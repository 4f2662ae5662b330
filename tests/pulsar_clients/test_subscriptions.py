import pytest

from tests.harness.waiting import eventually
from tests.pulsar_clients.agents import Refused, numbered, values

pytestmark = pytest.mark.long
KINDS = ["Exclusive", "Failover", "Shared", "Key_Shared"]


def gather(consumers, count):
    """What each of them gets, and acknowledges, until that many have come in all."""
    found = [[] for _ in consumers]

    def poll():
        for consumer, own in zip(consumers, found, strict=True):
            while message := consumer.poll(20):
                consumer.ack(message)
                own.append(message)
        return sum(map(len, found)) >= count

    eventually(poll)
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_a_new_subscription_begins_at_the_end_and_keeps_its_place(client, topic, kind):
    producer = client.producer(topic)
    producer.send(["old"])
    client.subscribe(topic, kind, earliest=False).close()
    producer.send(["new"])
    assert values(client.subscribe(topic, kind).take_all(1)) == ["new"]


def test_an_exclusive_subscription_refuses_a_second_consumer(server, connect, topic):
    client = connect(server.url, patience_ms=5000)
    first = client.subscribe(topic)
    with pytest.raises(Refused, match="ConsumerBusy"):
        client.subscribe(topic)
    first.close()
    client.producer(topic).send(["hello"])
    assert values(client.subscribe(topic).take(1)) == ["hello"]


def test_the_type_is_fixed_only_while_a_consumer_is_there(server, connect, topic):
    client = connect(server.url, patience_ms=5000)
    client.producer(topic, batch=0).send(numbered(2))
    shared = client.subscribe(topic, "Shared")
    with pytest.raises(Refused, match="ConsumerBusy"):
        client.subscribe(topic, "Failover")
    shared.ack(shared.take(2)[0])
    shared.close()
    assert values(client.subscribe(topic, "Failover").take_all(1)) == ["m1"]


def test_a_standby_takes_over_what_was_not_acknowledged(client, topic):
    consumers = [client.subscribe(topic, "Failover") for _ in range(2)]
    client.producer(topic, batch=0).send(numbered(6))

    def first_to_get_one():
        return next(((each, message) for each in consumers if (message := each.poll())), None)

    active, first = eventually(first_to_get_one)
    [standby] = [each for each in consumers if each is not active]
    messages = [first, *active.take_all(5)]
    assert values(messages) == numbered(6)
    assert standby.poll() is None
    active.ack_through(messages[2])
    active.close()
    assert values(standby.take_all(3)) == numbered(3, 3)


@pytest.mark.parametrize("batch", [0, 5])
def test_shared_consumers_divide_the_messages(client, topic, batch):
    consumers = [client.subscribe(topic, "Shared", queue=10) for _ in range(3)]
    client.producer(topic, batch=batch).send(numbered(150))
    found = gather(consumers, 150)
    assert all(found)
    assert sorted(value for own in found for value in values(own)) == sorted(numbered(150))


def test_a_consumer_gets_no_more_than_its_permits(client, topic):
    idle = client.subscribe(topic, "Shared", queue=5)
    client.producer(topic, batch=0).send(numbered(40))
    [held] = idle.take(1)
    busy = client.subscribe(topic, "Shared")
    # Go's client has a channel of ten behind its queue.
    found = busy.take(20)
    while message := busy.poll():
        found.append(message)
    idle.close()
    found += busy.take_all(40 - len(found))
    assert held.value in values(found[20:])
    assert sorted(values(found)) == sorted(numbered(40))


@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_larger_than_the_queue_still_arrives(client, topic, kind):
    client.producer(topic, batch=50).send(numbered(150))
    assert values(client.subscribe(topic, kind, queue=4).take_all(150)) == numbered(150)


@pytest.mark.parametrize("field", ["key", "ordering_key"])
def test_key_shared_gives_each_key_to_one_consumer_in_order(client, topic, field):
    consumers = [client.subscribe(topic, "Key_Shared") for _ in range(3)]
    sent = [{"value": f"m{n}", "key": f"other-{n}", field: f"k{n % 40}"} for n in range(200)]
    client.producer(topic, batch=0).send(sent)
    found = gather(consumers, 200)
    assert all(found)
    for first in range(40):
        shares = [[m.value for m in own if getattr(m, field) == f"k{first}"] for own in found]
        assert sorted(shares) == [[], [], numbered(200)[first::40]]


def test_a_key_moves_to_a_new_consumer_only_once_its_messages_are_acknowledged(client, topic):
    producer, first = client.producer(topic, batch=0), client.subscribe(topic, "Key_Shared")
    producer.send({"value": "early", "key": f"k{n}"} for n in range(40))
    early = first.take(40)
    second = client.subscribe(topic, "Key_Shared")
    producer.send({"value": "late", "key": f"k{n}"} for n in range(40))
    assert second.poll(1000) is None
    for message in early:
        first.ack(message)
    found = gather([first, second], 40)
    assert all(found)
    assert values(found[0] + found[1]) == ["late"] * 40


def test_subscriptions_are_independent_and_unsubscribing_forgets_one(client, topic):
    client.producer(topic, batch=0).send(numbered(3))
    one, other = (client.subscribe(topic, name=name) for name in ("one", "other"))
    one.ack_through(one.take(3)[-1])
    other.ack(other.take(3)[0])
    one.unsubscribe()
    other.close()
    assert values(client.subscribe(topic, name="one").take_all(3)) == numbered(3)
    assert values(client.subscribe(topic, name="other").take_all(2)) == numbered(2, 1)
