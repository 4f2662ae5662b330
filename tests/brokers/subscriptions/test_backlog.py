"""A backlog that is larger than a broker's memory drains without waiting for pages to expire."""

import asyncio
import contextlib

import pulsar
import pytest
from confluent_kafka import ShareConsumer

import tierlog
from brokers.subscriptions import pages
from tests.clients.common import settings
from tests.clients.test_share_groups import new_group
from tests.harness.pulsar import pulsar_client
from tests.harness.waiting import eventually
from tierlog_cli.servers import wiring

PARTITIONS, RECORDS, VALUE = 16, 16 * 20, bytes(200_000)
SECONDS = 15


def natively(node):
    with (
        tierlog.Client(node.http_url) as client,
        client.subscribe("t", "w", start="earliest", prefetch=4) as subscription,
    ):
        for _ in range(RECORDS):
            message = subscription.receive(SECONDS)
            assert message
            subscription.ack(message)
            yield message.key


def in_a_share_group(node):
    member = settings(node.kafka_address, group_id=new_group(node.kafka_address))
    keys = []
    with contextlib.closing(ShareConsumer(member)) as consumer:
        consumer.subscribe(["t"])

        def has_all():
            keys.extend(message.key() for message in consumer.poll(0.5))
            return len(keys) >= RECORDS

        eventually(has_all, 4 * SECONDS)
    return keys


def pushed(node, kind):
    with pulsar_client(node.broker.core.cluster.this_broker.pulsar_url) as client:
        # With another consumer there, a page is worth keeping.
        client.subscribe("t", "at-the-end")
        start = pulsar.InitialPosition.Earliest
        consumer = client.subscribe("t", "w", kind, initial_position=start)
        for _ in range(RECORDS):
            consumer.acknowledge(message := consumer.receive(1000 * SECONDS))
            yield message.partition_key().encode()


def shared(node):
    return pushed(node, pulsar.ConsumerType.Shared)


def key_shared(node):
    return pushed(node, pulsar.ConsumerType.KeyShared)


@pytest.mark.parametrize("drain", [natively, in_a_share_group, shared, key_shared])
async def test_pages_that_have_been_sent_make_room_for_the_next(tmp_path, monkeypatch, drain):
    monkeypatch.setattr(pages, "KEPT_SECONDS", 3600)
    keys = [b"%03d" % number for number in range(RECORDS)]

    def fill_and_drain(node):
        with tierlog.Client(node.http_url) as client:
            client.create_topic("t", partitions=PARTITIONS)
            for key in keys:
                client.produce("t", VALUE, key=key)
        return sorted(drain(node))

    async with wiring.standalone(tmp_path, pulsar_port=0, memory_bytes=128 << 20) as node:
        assert await asyncio.to_thread(fill_and_drain, node) == keys
