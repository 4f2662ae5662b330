"""The bytes of the cluster's records in the metadata store, which every later release must read."""

import pytest

from metadata.cluster import Cluster, ProducerIds
from metadata.nodes import BookieNode, BookieRecord, BrokerNode, OffloaderNode
from metadata.partitions import Owner, PartitionRecord, Replica, Segment
from metadata.topics import Topic
from tierlog import formats
from tierlog.errors import Corrupt, NewerFormat

REPLICAS = (Replica("a", 1), Replica("b", 2))
SHARED = {"ack_quorum": 2, "copies": 3, "replicas": REPLICAS, "opened_ms": 5}
GOLDEN = {
    b'{"format":1,"id":"c1","created_ms":5}': Cluster(id="c1", created_ms=5),
    b'{"format":1,"next":1000}': ProducerIds(next=1000),
    b'{"format":1,"id":"t1","namespace":"shop/eu","name":"orders","partitions":4,'
    b'"config":{"segment.ms":"9"},"created_ms":5,"producer_floor":7}': Topic(
        id="t1",
        namespace="shop/eu",
        name="orders",
        partitions=4,
        config={"segment.ms": "9"},
        created_ms=5,
        producer_floor=7,
    ),
    b'{"format":1,"epoch":3,"start_offset":1,"next_offset":20,"stable_offset":15,'
    b'"producers":"AQI=","segments":[{"id":"s1","first_offset":10,"end_offset":20,'
    b'"ack_quorum":2,"copies":3,"replicas":[["a",1],["b",2]],"opened_ms":5,"sealed_ms":6,'
    b'"size_bytes":700},{"id":"s2","first_offset":20,"ack_quorum":2,"copies":3,'
    b'"replicas":[["a",1],["b",2]],"opened_ms":5}]}': PartitionRecord(
        epoch=3,
        start_offset=1,
        next_offset=20,
        stable_offset=15,
        producers=b"\x01\x02",
        segments=(
            Segment(id="s1", first_offset=10, end_offset=20, sealed_ms=6, size_bytes=700, **SHARED),
            Segment(id="s2", first_offset=20, **SHARED),
        ),
    ),
    b'{"format":1,"broker":2,"epoch":3}': Owner(broker=2, epoch=3),
    b'{"format":1,"id":2,"zone":"z","rpc_address":"h:1","kafka_address":"h:2",'
    b'"http_url":"http://h:3","draining":true,"problem":""}': BrokerNode(
        id=2, zone="z", rpc_address="h:1", kafka_address="h:2", http_url="http://h:3", draining=True
    ),
    b'{"format":1,"id":"a","address":"h:4","zone":"z","state":"lost"}': BookieRecord(
        id="a", address="h:4", zone="z", state="lost"
    ),
    b'{"format":1,"id":"a","address":"h:4","zone":"","boot":2,"used_bytes":8,"free_bytes":9,'
    b'"read_only":false,"damaged_through":1,"problem":""}': BookieNode(
        id="a", address="h:4", boot=2, used_bytes=8, free_bytes=9, damaged_through=1
    ),
    b'{"format":1,"id":"o1","problem":"down"}': OffloaderNode(id="o1", problem="down"),
}

pytestmark = pytest.mark.parametrize(
    ("data", "record"), GOLDEN.items(), ids=[type(record).__name__ for record in GOLDEN.values()]
)


def test_a_value_keeps_its_bytes(data, record):
    assert formats.decode(data, type(record), "the key") == record
    assert formats.encode(record) == data


def test_a_newer_or_damaged_value_is_refused_by_name(data, record):
    with pytest.raises(NewerFormat, match="the key has format version 2"):
        formats.decode(data.replace(b'"format":1', b'"format":2'), type(record), "the key")
    with pytest.raises(Corrupt, match="the key is damaged"):
        formats.decode(data[:-1], type(record), "the key")
