"""The replication factor reads back, and changes without harm."""

import pytest
from kafka.protocol import admin
from kafka.protocol.metadata import MetadataRequest

from brokers.protocols.kafka.codes import Code
from tests.brokers.protocols.kafka.wire import batch_of, values


async def replicas(wire, name):
    [topic] = (await wire.call(MetadataRequest(topics=[(name,)]))).topics
    assert all(place.isr_nodes == place.replica_nodes for place in topic.partitions)
    return [place.replica_nodes for place in topic.partitions]


async def create(wire, count=-1, factor=-1, assignments=()):
    asked = ("new", count, factor, list(assignments), [])
    [result] = (await wire.call(admin.CreateTopicsRequest(topics=[asked]))).topics
    return result


async def reassign(wire, assignments, version=1, **fields):
    request = admin.AlterPartitionReassignmentsRequest(topics=[("t", assignments)], **fields)
    [topic] = (await wire.call(request, version)).responses
    return {place.error_code for place in topic.partitions}


@pytest.mark.parametrize(("factor", "shown"), [(-1, 1), (1, 1), (3, 3)])
async def test_the_factor_reads_back(node, wire, factor, shown):
    assert (await create(wire, 2, factor)).replication_factor == shown
    assert await replicas(wire, "new") == [[node.broker.id] * shown] * 2


async def test_an_assignment_gives_the_partitions_and_the_factor(node, wire):
    async def grow(count, *assignments):
        asked = ("new", count, [(brokers,) for brokers in assignments])
        return (
            (await wire.call(admin.CreatePartitionsRequest(topics=[asked]))).results[0].error_code
        )

    two = [node.broker.id] * 2
    for bad in ([(1, two)], [(0, two), (1, two[:1])], [(0, [])], [(0, [node.broker.id + 1])]):
        assert (await create(wire, assignments=bad)).error_code == Code.INVALID_REPLICA_ASSIGNMENT
    assert (await create(wire, 1, 2, [(0, two)])).error_code == Code.INVALID_REQUEST
    assert (await create(wire, assignments=[(1, two), (0, two)])).error_code == Code.NONE
    assert await grow(4, two) == await grow(3, two[:1]) == Code.INVALID_REPLICA_ASSIGNMENT
    assert await grow(3, two) == Code.NONE
    assert await replicas(wire, "new") == [two] * 3


async def test_a_reassignment_changes_the_factor_and_keeps_the_records(node, wire):
    await wire.produce("t", batch_of(b"kept"))
    three = [node.broker.id] * 3
    for assignments, code in [
        ([(0, three), (1, three[:2])], Code.INVALID_REPLICA_ASSIGNMENT),
        ([(2, three)], Code.UNKNOWN_TOPIC_OR_PARTITION),
        ([(0, None)], Code.NO_REASSIGNMENT_IN_PROGRESS),
    ]:
        assert await reassign(wire, assignments) == {code}
    forbidden = await reassign(wire, [(0, three)], allow_replication_factor_change=False)
    assert forbidden == {Code.INVALID_REPLICATION_FACTOR}
    assert await replicas(wire, "t") == [three[:1]] * 2

    assert await reassign(wire, [(0, three), (1, three)], version=0) == {Code.NONE}
    assert (await wire.call(admin.ListPartitionReassignmentsRequest(topics=None))).topics == []
    assert await replicas(wire, "t") == [three] * 2
    assert values(await wire.fetch("t", 0)) == [b"kept"]
