"""What the newer versions of the group requests add."""

from uuid import UUID, uuid4

from kafka.protocol.consumer import (
    JoinGroupRequest,
    OffsetCommitRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)

from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.delete_groups import DeleteGroupsRequest
from tests.brokers.protocols.kafka.steering import create
from tierlog.names import DEFAULT_NAMESPACE

Group = OffsetFetchRequest.OffsetFetchRequestGroup


async def commit(wire, group, offset, version, **topic):
    kind = OffsetCommitRequest.OffsetCommitRequestTopic
    partition = kind.OffsetCommitRequestPartition(partition_index=0, committed_offset=offset)
    request = OffsetCommitRequest(group_id=group, topics=[kind(partitions=[partition], **topic)])
    [answer] = (await wire.call(request, version)).topics
    assert all(getattr(answer, name) == value for name, value in topic.items())
    return answer.partitions[0].error_code


async def fetch(wire, version, *groups):
    response = await wire.call(OffsetFetchRequest(groups=list(groups)), version)
    return {
        (group.group_id, topic.topic_id or topic.name): (each.error_code, each.committed_offset)
        for group in response.groups
        for topic in group.topics
        for each in topic.partitions
    }


def asking(group, **topic):
    topics = [Group.OffsetFetchRequestTopics(partition_indexes=[0], **topic)] if topic else None
    return Group(group_id=group, topics=topics)


async def test_one_request_fetches_the_offsets_of_several_groups(wire):
    assert await commit(wire, "a", 1, 9, name="t") == await commit(wire, "b", 2, 9, name="t") == 0
    found = await fetch(wire, 8, asking("a"), asking("b", name="t"), asking("c", name="t"))
    assert found == {("a", "t"): (0, 1), ("b", "t"): (0, 2), ("c", "t"): (0, -1)}


async def test_offsets_go_by_topic_id_and_never_reach_a_later_topic_of_that_name(node, wire):
    old, unknown = UUID(node.broker.topics.get(DEFAULT_NAMESPACE, "t").id), uuid4()
    assert await commit(wire, "a", 5, 10, topic_id=old) == Code.NONE
    assert await commit(wire, "a", 5, 10, topic_id=unknown) == Code.UNKNOWN_TOPIC_ID
    assert await fetch(wire, 10, asking("a")) == {("a", old): (0, 5)}
    assert await fetch(wire, 9, asking("a")) == {("a", "t"): (0, 5)}
    await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    new = UUID((await create(node, "t")).id)
    assert await commit(wire, "a", 6, 10, topic_id=old) == Code.UNKNOWN_TOPIC_ID
    assert await fetch(wire, 10, asking("a", topic_id=new)) == {("a", new): (0, -1)}
    gone = {("a", old): (Code.UNKNOWN_TOPIC_ID, -1)}
    assert await fetch(wire, 10, asking("a", topic_id=old)) == gone


async def test_a_static_leader_that_comes_back_leads_without_assigning(wire):
    def join():
        return JoinGroupRequest(
            group_id="g",
            session_timeout_ms=30_000,
            rebalance_timeout_ms=30_000,
            group_instance_id="one",
            protocol_type="consumer",
            protocols=[("range", b"m")],
        )

    async def sync(joined, protocol, assignments=()):
        request = SyncGroupRequest(
            group_id="g",
            generation_id=joined.generation_id,
            member_id=joined.member_id,
            protocol_type="consumer",
            protocol_name=protocol,
            assignments=list(assignments),
        )
        return await wire.call(request, 5)

    first = await wire.call(join(), 9)
    assert (first.protocol_type, first.skip_assignment) == ("consumer", False)
    assert (await sync(first, "sticky")).error_code == Code.INCONSISTENT_GROUP_PROTOCOL
    assert (await sync(first, "range", [(first.member_id, b"a")])).protocol_name == "range"
    again = await wire.call(join(), 9)
    assert (again.leader, again.skip_assignment, len(again.members)) == (again.member_id, True, 1)
    assert (await sync(again, "range")).assignment == b"a"
    older = await wire.call(join(), 8)
    assert (older.leader, older.members) == (again.member_id, [])
    [refused] = (await wire.call(DeleteGroupsRequest(groups_names=["g"]), 3)).results
    assert refused.error_code == Code.NON_EMPTY_GROUP
    assert "member" in refused.error_message
