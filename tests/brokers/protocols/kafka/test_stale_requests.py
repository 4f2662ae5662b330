import pytest
from kafka.protocol import producer

from brokers.protocols.kafka import stale_requests
from brokers.protocols.kafka.stale_requests import StaleRequests
from brokers.transactions.machine import Producer
from tests.brokers.protocols.kafka.wire import connect
from tierlog.errors import Invalid


async def test_a_late_commit_does_not_end_the_next_transaction(node, wire):
    begun = await wire.call(
        producer.InitProducerIdRequest(transactional_id="w", transaction_timeout_ms=60_000)
    )
    who = {"transactional_id": "w", "producer_id": begun.producer_id, "producer_epoch": 0}
    begin = producer.AddOffsetsToTxnRequest(group_id="g", **who)
    commit = producer.EndTxnRequest(committed=True, **who)
    assert (await wire.call(begin)).error_code == 0
    async with connect(node.kafka_address) as newer:
        assert [(await newer.call(each)).error_code for each in (commit, begin)] == [0, 0]
        wire.send(commit)
        assert await wire.receive_frame() is None
        assert (await newer.call(producer.EndTxnRequest(committed=False, **who))).error_code == 0


def test_each_coordinator_has_its_own_connection_and_the_idlest_is_forgotten(monkeypatch):
    monkeypatch.setattr(stale_requests, "PRODUCERS_MAX", 2)
    known = StaleRequests()
    known.check(5, "a/b", Producer(7, 0))
    known.check(4, "a/b", Producer(7, 0), "group")
    with pytest.raises(Invalid):
        known.check(3, "a/b", Producer(7, 0), "group")
    with pytest.raises(Invalid):
        known.check(4, "a/b", Producer(7, 0))
    known.check(1, "a/b", Producer(7, 1))
    known.check(4, "a/b", Producer(7, 0))
    known.check(0, "c/d", Producer(7, 0))
