"""Transactions of version 2, request by request and through Java's client."""

import pytest
from kafka.protocol import admin, metadata, producer

from tests.brokers.protocols.kafka.wire import produced
from tests.clients.apache import ApacheKafka
from tests.clients.common import committed, new_topic, produce, read, unique
from tests.clients.jvm import run_java
from tests.clients.test_error_codes import (
    PASSING,
    Group,
    Writer,
    first_partition,
    name_of,
    offsets,
)
from tests.clients.wire import ask
from tests.harness.waiting import eventually
from tierlog.records.plain import Record, encode_batch

NOT_LEADER = 6


class NewWriter(Writer):
    """It keeps its epoch until the test moves it on."""

    def send(self, topic, value, sequence=0):
        who = {"producer_id": self.id, "producer_epoch": self.epoch, "base_sequence": sequence}
        batch = encode_batch([Record(value=value)], transactional=True, **who)
        fields = {"transactional_id": self.name, "acks": -1, "timeout_ms": 30_000}
        data = [(topic, [(0, batch.data)])]

        def attempt():
            reply = ask(self.address, producer.ProduceRequest, 12, topic_data=data, **fields)
            code = produced(reply).error_code
            return code not in (NOT_LEADER, *PASSING) and name_of(code)

        return eventually(attempt)

    def send_offset(self, group, topic):
        kind = producer.TxnOffsetCommitRequest
        fields = {"group_id": group.name, "topics": offsets(kind, topic)}
        return self.ask(kind, 5, first_partition, **fields)[1]

    def finish(self, commit):
        """The next epoch, or the error."""
        reply, outcome = self.ask(producer.EndTxnRequest, 5, committed=commit)
        return reply.producer_epoch if outcome == "NONE" else outcome


def described(address, name):
    reply = ask(address, admin.DescribeTransactionsRequest, 0, transactional_ids=[name])
    return reply.transaction_states[0]


def test_the_feature_and_the_versions_are_those_of_kafka_4_4(address):
    software = {"client_software_name": "test", "client_software_version": "1"}
    reply = ask(address, metadata.ApiVersionsRequest, 4, **software)
    levels = {each.name: each.max_version_level for each in reply.finalized_features}
    assert levels["transaction.version"] == 2
    last = {each.api_key: each.max_version for each in reply.api_keys}
    assert [last[key] for key in (22, 24, 25, 26, 28, 61, 65, 66)] == [5, 5, 4, 5, 6, 0, 0, 2]


def test_writes_join_by_themselves_and_each_end_raises_the_epoch(address):
    writer, group, topic = NewWriter(address, unique("writer")), Group(address), new_topic(address)
    assert (writer.finish(True), writer.finish(False)) == ("INVALID_TXN_STATE", 1)
    for writer.epoch, commit in [(1, False), (2, True)]:
        assert writer.send(topic, f"commit={commit}".encode()) == "NONE"
        assert writer.send_offset(group, topic) == "NONE"
        assert [writer.finish(commit), writer.finish(commit)] == [writer.epoch + 1] * 2
        assert writer.finish(not commit) == "INVALID_TXN_STATE"
        eventually(lambda c=commit: group.fetch(topic, True) == (5 if c else -1, "NONE"))
    eventually(lambda: read(address, topic) == ["commit=True"])


def test_no_late_request_acts_on_the_next_transaction(address):
    writer, group, topic = NewWriter(address, unique("writer")), Group(address), new_topic(address)
    assert (writer.send(topic, b"aborted"), writer.finish(False)) == ("NONE", 1)
    writer.epoch = 1
    assert writer.send(topic, b"next") == "NONE"
    writer.epoch = 0
    assert writer.send(topic, b"late", 1) == "INVALID_PRODUCER_EPOCH"
    assert writer.send_offset(group, topic) == "INVALID_PRODUCER_EPOCH"
    assert writer.finish(False) == "PRODUCER_FENCED"
    writer.epoch = 1
    assert writer.finish(True) == 2
    eventually(lambda: read(address, topic) == ["next"])
    assert group.fetch(topic, True) == (-1, "NONE")


def test_partitions_are_verified_and_added_in_batches(address):
    writer, topic = Writer(address, unique("writer")), new_topic(address, 2)
    kind = producer.AddPartitionsToTxnRequest

    def outcomes(numbers, verify_only):
        asked = [(writer.name, writer.id, writer.epoch, verify_only, [(topic, numbers)])]
        [result] = ask(address, kind, 5, transactions=asked).results_by_transaction
        results = result.topic_results[0].results_by_partition
        return {each.partition_index: each.partition_error_code for each in results}

    assert outcomes([0], False) == {0: 0}
    assert outcomes([0, 1], True) == {0: 0, 1: 120}


def test_producers_are_described_with_their_open_transactions(address):
    topic = new_topic(address)
    produce(address, topic, ["plain"])
    writer = NewWriter(address, unique("writer"))
    assert [writer.send(topic, b"v", sequence) for sequence in range(2)] == ["NONE"] * 2
    reply = ask(address, admin.DescribeProducersRequest, 0, topics=[(topic, [0, 1])])
    found, absent = sorted(reply.topics[0].partitions, key=lambda each: each.partition_index)
    states = [(p.current_txn_start_offset, p.last_sequence) for p in found.active_producers]
    assert sorted(states) == [(-1, 0), (1, 1)]
    assert writer.id in {each.producer_id for each in found.active_producers}
    assert name_of(absent.error_code) == "UNKNOWN_TOPIC_OR_PARTITION"


def test_transactional_ids_are_listed_by_a_pattern_of_the_whole_name(address):
    stem = unique("job")
    for end in ("-1", "-22", "-1x"):
        Writer(address, stem + end)

    def listed(pattern):
        reply = ask(address, admin.ListTransactionsRequest, 2, transactional_id_pattern=pattern)
        return reply.error_code or sorted(t.transactional_id for t in reply.transaction_states)

    assert listed(rf"{stem}-\d+|other") == [f"{stem}-1", f"{stem}-22"]
    assert (listed(stem), listed("a)|(b")) == ([], 128)
    assert f"{stem}-1x" in listed("")


@pytest.mark.long
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_java_copies_exactly_once_with_a_new_epoch_for_each_transaction(address, protocol):
    source, target, name = new_topic(address), new_topic(address), unique("copier")
    produce(address, source, range(5))
    run_java("Transact", address, source, target, name, protocol, 5)
    eventually(lambda: read(address, target) == list("01234"))
    assert committed(address, name) == {(source, 0): 5}
    assert described(address, name).producer_epoch == 10
    tool = ["org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", address]
    shown = run_java(*tool, "describe-producers", "--topic", target, "--partition", 0)
    assert str(described(address, name).producer_id) in shown.split()
    assert len(run_java(*tool, "find-hanging", "--topic", target).splitlines()) == 1


@pytest.mark.long
def test_kafkas_script_ends_an_abandoned_transaction(address):
    writer, topic = NewWriter(address, unique("writer")), new_topic(address)
    assert writer.send(topic, b"abandoned") == "NONE"
    produce(address, topic, ["plain"])
    tool = ["org.apache.kafka.tools.TransactionsCommand", "--bootstrap-server", address]
    run_java(*tool, "forceTerminateTransaction", "--transactionalId", writer.name)
    eventually(lambda: read(address, topic) == ["plain"], 20)


@pytest.mark.long
def test_an_abort_after_the_time_out_differs_as_the_manual_says(server, address):
    writer, topic = NewWriter(address, unique("writer")), new_topic(address)
    reply, _ = writer.ask(producer.InitProducerIdRequest, 5, transaction_timeout_ms=1000)
    writer.epoch = reply.producer_epoch
    assert writer.send(topic, b"v") == "NONE"
    eventually(lambda: described(address, writer.name).transaction_state == "CompleteAbort")
    is_apache = isinstance(server, ApacheKafka)
    assert writer.finish(False) == (writer.epoch + 1 if is_apache else "PRODUCER_FENCED")
