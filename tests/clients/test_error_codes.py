"""What the coordinators answer to requests that a well-behaved client sends only after a fault."""

from kafka import errors
from kafka.protocol import admin, consumer, metadata, producer

from tests.clients.common import new_topic, unique
from tests.clients.wire import ask
from tests.harness.waiting import eventually
from tierlog.records.plain import Record, encode_batch

PASSING = {14, 15, 16, 51}
"""Codes that only say to try again."""


def name_of(code):
    return errors.for_code(code).message if code else "NONE"


def settled(send, code_of=lambda reply: reply.error_code):
    """The first reply that is final, and the name of its error."""

    def attempt():
        reply = send()
        return code_of(reply) not in PASSING and (reply, name_of(code_of(reply)))

    return eventually(attempt)


def first_partition(reply):
    return reply.topics[0].partitions[0].error_code


def offsets(request_type, topic, number=0, note=""):
    topic_type = request_type.fields["topics"].data_class
    place = topic_type.fields["partitions"].data_class(
        partition_index=number, committed_offset=5, committed_metadata=note
    )
    return [topic_type(name=topic, partitions=[place])]


class Group:
    def __init__(self, address):
        self.address, self.name = address, unique("group")
        settled(lambda: ask(address, metadata.FindCoordinatorRequest, 2, key=self.name))

    def ask(self, request_type, version, code_of=lambda reply: reply.error_code, **fields):
        return settled(
            lambda: ask(self.address, request_type, version, group_id=self.name, **fields), code_of
        )

    def join(self, protocol="p", **fields):
        protocols = [
            consumer.JoinGroupRequest.JoinGroupRequestProtocol(name=protocol, metadata=b"")
        ]
        usual = {"session_timeout_ms": 30_000, "rebalance_timeout_ms": 30_000, "protocol_type": "x"}
        return self.ask(consumer.JoinGroupRequest, 5, protocols=protocols, **usual | fields)

    def heartbeat(self, member_id, generation, **fields):
        return self.ask(
            consumer.HeartbeatRequest, 3, member_id=member_id, generation_id=generation, **fields
        )[1]

    def commit(self, topic, member_id="", generation=-1, **place):
        topics = offsets(consumer.OffsetCommitRequest, topic, **place)
        caller = {"member_id": member_id, "generation_id_or_member_epoch": generation}
        return self.ask(consumer.OffsetCommitRequest, 7, first_partition, topics=topics, **caller)[
            1
        ]

    def fetch(self, topic, stable):
        topics = [
            consumer.OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=[0])
        ]
        reply, _ = self.ask(consumer.OffsetFetchRequest, 7, topics=topics, require_stable=stable)
        [place] = reply.topics[0].partitions
        return place.committed_offset, name_of(place.error_code)


class Writer:
    def __init__(self, address, name):
        self.address, self.name = address, name
        settled(lambda: ask(address, metadata.FindCoordinatorRequest, 2, key=name, key_type=1))
        self.id = self.epoch = -1
        assert self.init() == "NONE"

    def ask(self, request_type, version, code_of=lambda reply: reply.error_code, **fields):
        who = {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}
        if request_type is producer.AddPartitionsToTxnRequest:
            who = {f"v3_and_below_{name}": value for name, value in who.items()}
        return settled(lambda: ask(self.address, request_type, version, **who | fields), code_of)

    def init(self):
        reply, outcome = self.ask(producer.InitProducerIdRequest, 4, transaction_timeout_ms=60_000)
        if outcome == "NONE":
            self.id, self.epoch = reply.producer_id, reply.producer_epoch
        return outcome

    def add(self, topic, *numbers):
        def codes(reply):
            results = reply.results_by_topic_v3_and_below[0].results_by_partition
            return [
                code
                for _, code in sorted(
                    (each.partition_index, each.partition_error_code) for each in results
                )
            ]

        request_type = producer.AddPartitionsToTxnRequest
        topics = [
            request_type.fields["v3_and_below_topics"].data_class(name=topic, partitions=numbers)
        ]
        reply, _ = self.ask(
            request_type, 3, lambda reply: codes(reply)[0], v3_and_below_topics=topics
        )
        return [name_of(code) for code in codes(reply)]

    def write(self, topic, sequence=0):
        batch = encode_batch(
            [Record(value=b"v")],
            producer_id=self.id,
            producer_epoch=self.epoch,
            base_sequence=sequence,
            transactional=True,
        )
        topic_type = producer.ProduceRequest.TopicProduceData
        data = [
            topic_type(
                name=topic,
                partition_data=[topic_type.PartitionProduceData(index=0, records=batch.data)],
            )
        ]
        reply = ask(
            self.address,
            producer.ProduceRequest,
            8,
            transactional_id=self.name,
            acks=-1,
            timeout_ms=30_000,
            topic_data=data,
        )
        return name_of(reply.responses[0].partition_responses[0].error_code)

    def stage(self, group, topic):
        topics = offsets(producer.TxnOffsetCommitRequest, topic)
        return self.ask(
            producer.TxnOffsetCommitRequest, 3, first_partition, group_id=group.name, topics=topics
        )[1]

    def end(self, commit, version=3):
        return self.ask(producer.EndTxnRequest, version, committed=commit)[1]


def test_joining(address):
    group = Group(address)
    assert group.join(session_timeout_ms=100)[1] == "INVALID_SESSION_TIMEOUT"
    assert group.join(member_id="stranger")[1] == "UNKNOWN_MEMBER_ID"
    invited, outcome = group.join()
    assert (outcome, invited.generation_id) == ("MEMBER_ID_REQUIRED", -1)
    joined, outcome = group.join(member_id=invited.member_id)
    assert (outcome, joined.generation_id, joined.leader) == ("NONE", 1, invited.member_id)
    assert group.join("other")[1] == "INCONSISTENT_GROUP_PROTOCOL"
    assert group.heartbeat(joined.member_id, 1) == "NONE"
    assert group.heartbeat(joined.member_id, 0) == "ILLEGAL_GENERATION"
    assert group.ask(consumer.LeaveGroupRequest, 1, member_id=joined.member_id)[1] == "NONE"
    assert (
        group.ask(consumer.LeaveGroupRequest, 1, member_id=joined.member_id)[1]
        == "UNKNOWN_MEMBER_ID"
    )


def test_a_replaced_static_member(address):
    group = Group(address)
    old, _ = group.join(group_instance_id="i")
    group.ask(consumer.SyncGroupRequest, 3, member_id=old.member_id, generation_id=1)
    new, _ = group.join(group_instance_id="i")
    assert (new.generation_id, new.leader, new.members) == (1, old.member_id, [])
    assert group.heartbeat(old.member_id, 1, group_instance_id="i") == "FENCED_INSTANCE_ID"


def test_committing(address):
    group, topic = Group(address), new_topic(address)
    assert group.fetch(topic, False) == (-1, "NONE")
    assert group.commit(topic, "stranger", 3) == "ILLEGAL_GENERATION"
    assert group.commit("absent") == "UNKNOWN_TOPIC_OR_PARTITION"
    assert group.commit(topic, number=1) == "UNKNOWN_TOPIC_OR_PARTITION"
    assert group.commit(topic, note="x" * 4097) == "OFFSET_METADATA_TOO_LARGE"
    member_id = group.join(group_instance_id="i")[0].member_id
    assert group.commit(topic, member_id, 1) == "REBALANCE_IN_PROGRESS"
    group.ask(consumer.SyncGroupRequest, 3, member_id=member_id, generation_id=1)
    assert group.commit(topic) == "UNKNOWN_MEMBER_ID"
    assert group.commit(topic, member_id, 0) == "ILLEGAL_GENERATION"
    assert group.fetch(topic, False) == (-1, "NONE")
    assert group.commit(topic, member_id, 1) == "NONE"
    assert group.fetch(topic, True) == (5, "NONE")


def test_an_unknown_group(address):
    name = Group(address).name

    def describe(version):
        reply, outcome = settled(
            lambda: ask(address, admin.DescribeGroupsRequest, version, groups=[name]),
            lambda reply: reply.groups[0].error_code,
        )
        return reply.groups[0].group_state, outcome

    assert describe(5) == ("Dead", "NONE")
    assert describe(6) == ("Dead", "GROUP_ID_NOT_FOUND")
    [deleted] = ask(address, admin.DeleteGroupsRequest, 2, groups_names=[name]).results
    assert name_of(deleted.error_code) == "GROUP_ID_NOT_FOUND"


def test_writing_outside_a_transaction(address):
    writer, topic = Writer(address, unique("writer")), new_topic(address)
    assert writer.end(True) == "INVALID_TXN_STATE"
    assert writer.add(topic, 0, 1) == ["OPERATION_NOT_ATTEMPTED", "UNKNOWN_TOPIC_OR_PARTITION"]
    assert writer.write(topic) == "INVALID_TXN_STATE"
    assert writer.stage(Group(address), topic) == "INVALID_TXN_STATE"
    assert writer.add(topic, 0) == ["NONE"]
    assert writer.write(topic) == "NONE"
    assert [writer.end(True), writer.end(True), writer.end(False)] == [
        "NONE",
        "NONE",
        "INVALID_TXN_STATE",
    ]
    assert writer.write(topic, 1) == "INVALID_TXN_STATE"
    writer.id += 1
    assert writer.add(topic, 0) == ["INVALID_PRODUCER_ID_MAPPING"]


def test_a_fenced_producer(address):
    old, topic = Writer(address, unique("writer")), new_topic(address)
    old.add(topic, 0)
    new = Writer(address, old.name)
    assert (new.id, new.epoch) == (old.id, old.epoch + 2)
    assert old.write(topic) == "INVALID_PRODUCER_EPOCH"
    assert old.add(topic, 0) == ["PRODUCER_FENCED"]
    assert [old.end(True), old.end(True, version=1)] == [
        "PRODUCER_FENCED",
        "INVALID_PRODUCER_EPOCH",
    ]
    assert old.init() == "PRODUCER_FENCED"


def test_a_producer_renews_its_own_epoch_once_however_often_it_asks(address):
    writer = Writer(address, unique("writer"))
    for _ in range(2):
        writer.epoch = 0
        assert (writer.init(), writer.epoch) == ("NONE", 1)


def test_undecided_offsets(address):
    writer, group, topic = Writer(address, unique("writer")), Group(address), new_topic(address)
    writer.ask(producer.AddOffsetsToTxnRequest, 3, group_id=group.name)
    assert writer.stage(group, topic) == "NONE"
    assert group.fetch(topic, False) == (-1, "NONE")
    assert group.fetch(topic, True) == (-1, "UNSTABLE_OFFSET_COMMIT")
    writer.end(True)
    eventually(lambda: group.fetch(topic, True) == (5, "NONE"))


def test_transactions_are_listed_by_state(address):
    writer = Writer(address, unique("writer"))
    writer.add(new_topic(address), 0)
    for states, names in [(["Ongoing"], [writer.name]), (["Empty"], [])]:
        filters = {"state_filters": [*states, "Odd"], "producer_id_filters": [writer.id]}
        reply = ask(address, admin.ListTransactionsRequest, 1, **filters)
        assert [each.transactional_id for each in reply.transaction_states] == names
        assert reply.unknown_state_filters == ["Odd"]
