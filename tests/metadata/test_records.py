"""The values that describe a cluster, its nodes, its topics and its partitions."""

import pytest

from metadata.cluster.identity import Cluster, ProducerIds
from metadata.cluster.nodes import (
    BookieNode,
    BookieRecord,
    BrokerNode,
    OffloaderNode,
    choose,
    stable_hash,
)
from metadata.topics.partitions import (
    Owner,
    PartitionRecord,
    Replica,
    Segment,
    owner_key,
    partition_key,
)
from metadata.topics.topic import DeletedTopic, Topic, deleted_key, topic_key
from tierlog import formats
from tierlog.errors import Corrupt, NewerFormat

TOPIC = Topic(
    id="t",
    namespace="a/b",
    name="orders",
    partitions=2,
    config={"retention.ms": "5"},
    created_ms=3,
    producer_floor=4,
)
TOPIC_BYTES = (
    b'{"format":1,"id":"t","namespace":"a/b","name":"orders","partitions":2,'
    b'"config":{"retention.ms":"5"},"created_ms":3,"producer_floor":4}'
)
SEALED = Segment(
    id="s1",
    first_offset=5,
    end_offset=9,
    ack_quorum=2,
    copies=3,
    replicas=(Replica("x", 1), Replica("y", 2)),
    opened_ms=10,
    sealed_ms=11,
    size_bytes=12,
    has_aborts=True,
)
OPEN = Segment(
    id="s2", first_offset=9, ack_quorum=1, copies=1, replicas=(Replica("x", 1),), opened_ms=11
)
GOLDEN = [
    (Cluster(id="c", created_ms=1), b'{"format":1,"id":"c","created_ms":1}'),
    (ProducerIds(next=7), b'{"format":1,"next":7}'),
    (
        BrokerNode(
            id=1,
            zone="z",
            rpc_address="h:1",
            kafka_address="h:2",
            http_url="http://h:3",
            draining=True,
            problem="p",
        ),
        b'{"format":1,"id":1,"zone":"z","rpc_address":"h:1","kafka_address":"h:2",'
        b'"http_url":"http://h:3","draining":true,"problem":"p"}',
    ),
    (
        BookieRecord(id="x", address="h:1", zone="z", state="draining"),
        b'{"format":1,"id":"x","address":"h:1","zone":"z","state":"draining"}',
    ),
    (
        BookieNode(
            id="x",
            address="h:1",
            zone="z",
            boot=2,
            used_bytes=3,
            free_bytes=4,
            read_only=True,
            damaged_through=1,
            problem="p",
        ),
        b'{"format":1,"id":"x","address":"h:1","zone":"z","boot":2,"used_bytes":3,"free_bytes":4,'
        b'"read_only":true,"damaged_through":1,"problem":"p"}',
    ),
    (OffloaderNode(id="o", problem="p"), b'{"format":1,"id":"o","problem":"p"}'),
    (Owner(broker=1, epoch=2), b'{"format":1,"broker":1,"epoch":2}'),
    (formats.Stored(), b'{"format":1}'),
    (
        PartitionRecord(
            epoch=2,
            start_offset=3,
            next_offset=9,
            stable_offset=8,
            producers=b"\x01\xff",
            segments=(SEALED, OPEN),
        ),
        b'{"format":1,"epoch":2,"start_offset":3,"next_offset":9,"stable_offset":8,'
        b'"producers":"Af8=","segments":[{"id":"s1","first_offset":5,"end_offset":9,'
        b'"ack_quorum":2,"copies":3,"replicas":[["x",1],["y",2]],"opened_ms":10,"sealed_ms":11,'
        b'"size_bytes":12,"has_aborts":true},{"id":"s2","first_offset":9,"ack_quorum":1,'
        b'"copies":1,"replicas":[["x",1]],"opened_ms":11}]}',
    ),
    (TOPIC, TOPIC_BYTES),
    (
        DeletedTopic(topic=TOPIC, deleted_ms=6, purging=True),
        b'{"format":1,"topic":%s,"deleted_ms":6,"purging":true}' % TOPIC_BYTES,
    ),
]
each_record = pytest.mark.parametrize(
    ("record", "golden"), GOLDEN, ids=[type(record).__name__ for record, _ in GOLDEN]
)


@each_record
def test_golden_bytes(record, golden):
    assert formats.encode(record) == golden
    assert formats.decode(golden, type(record), "key") == record


@each_record
def test_a_newer_format_is_refused_whatever_its_fields(record, golden):
    for newer in (golden.replace(b'"format":1', b'"format":3', 1), b'{"id":[],"format":3}'):
        with pytest.raises(NewerFormat, match=r"^key has format version 3, .* upgrade tierlog"):
            formats.decode(newer, type(record), "key")


@each_record
def test_a_cut_value_is_damaged(record, golden):
    for cut in range(len(golden)):
        with pytest.raises(Corrupt, match=r"^key is damaged"):
            formats.decode(golden[:cut], type(record), "key")


def test_golden_keys():
    assert topic_key(TOPIC.namespace, TOPIC.name) == "topics/a/b/orders"
    assert deleted_key(TOPIC) == "deleted/a/b/orders/t"
    assert partition_key(TOPIC.partition(1)) == "partitions/t/1"
    assert owner_key(TOPIC.partition(1)) == "owners/t/1"


def test_every_release_hashes_alike():
    """Brokers of two releases must name the same owner. The value is from `b2sum -l 64`."""
    assert stable_hash("t/0 1") == 0x08D1A80AD7AF2A99


def test_a_new_broker_takes_its_share_from_all_and_nothing_else_moves():
    keys = [f"t/{number}" for number in range(2000)]
    moved = [key for key in keys if choose(key, [1, 2, 3]) != choose(key, [4, 3, 2, 1])]
    assert {choose(key, [1, 2, 3, 4]) for key in moved} == {4}
    assert {choose(key, [1, 2, 3]) for key in moved} == {1, 2, 3}
    assert 425 < len(moved) < 575
