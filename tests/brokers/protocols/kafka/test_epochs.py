"""Leader epochs, on the wire."""

import struct

from kafka.protocol.consumer import FetchRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from msgspec.structs import replace

from brokers.core.long_poll import Share
from brokers.protocols.kafka import epochs
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.fetch_response import Fetched, encode_response
from tests.brokers.protocols.kafka.steering import create, evict
from tests.brokers.protocols.kafka.test_configs import format_1  # noqa: F401
from tests.brokers.protocols.kafka.wire import batch_of, fetch_request, shares
from tests.harness.waiting import soon
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.batch import split


def epochs_in(records):
    return [struct.unpack_from(">i", data, 12)[0] for _, data in split(records)]


async def leader_epoch(wire, name="t"):
    [topic] = (await wire.call(MetadataRequest(topics=[name]), 8)).topics
    return topic.partitions[0].leader_epoch


async def end_of(wire, epoch, name="t", current=-1):
    request = OffsetForLeaderEpochRequest(topics=[(name, [(0, current, epoch)])])
    answer = (await wire.call(request)).topics[0].partitions[0]
    return answer.error_code or (answer.leader_epoch, answer.end_offset)


async def make_again(node, **fields):
    """As if a minute later."""
    old = await node.broker.topics.delete(DEFAULT_NAMESPACE, "t")
    new = replace(old, id=node.broker.runtime.new_id(), created_ms=old.created_ms + 60_000)
    return await node.broker.topics.add(replace(new, **fields))


def test_every_batch_of_a_buffer_gets_the_epoch_and_nothing_else_changes():
    small, large = batch_of(b"v"), batch_of(b"v" * 3000)
    buffers = [small, large, small * 40, large * 2 + small + large, memoryview(large)]
    share = Share("t", 0, 0, 0, batches=buffers, size=sum(map(len, buffers)))
    reply = b"".join(encode_response(11, [Fetched(b"t", 7, [share])]))
    stamped = b"".join(buffers)
    for batch in (small, large):
        stamped = stamped.replace(batch, batch[:12] + (7).to_bytes(4) + batch[16:])
    assert reply.endswith(len(stamped).to_bytes(4) + stamped)
    assert epochs_in(stamped) == [7] * 47


async def test_both_tiers_have_one_epoch_and_no_position_is_ever_cut_short(node, wire):
    await wire.produce("t", batch_of(b"cold"))
    await evict(node, "t")
    await wire.produce("t", batch_of(b"hot"))
    cold, hot = await wire.fetch("t", 0), await wire.fetch("t", 1)
    [epoch] = {*epochs_in(cold.records), *epochs_in(hot.records)}
    assert 0 < (await wire.offset_at("t", -2)).leader_epoch == epoch < await leader_epoch(wire)
    # A client may have made one up, or have brought it from Kafka.
    for asked in (0, 5000, epoch, await leader_epoch(wire)):
        assert await end_of(wire, asked) == (asked, 2)
    assert await end_of(wire, -1) == (-1, -1)
    assert await end_of(wire, epoch, "none") == Code.UNKNOWN_TOPIC_OR_PARTITION


async def test_a_position_in_an_earlier_topic_of_that_name_is_sent_to_the_start(node, wire):
    await wire.produce("t", batch_of(b"old"))
    [old], old_leader = epochs_in((await wire.fetch("t", 0)).records), await leader_epoch(wire)
    await make_again(node)
    await wire.produce("t", batch_of(b"a", b"b"))
    assert await leader_epoch(wire) > old_leader
    assert await end_of(wire, old, current=old_leader) == Code.FENCED_LEADER_EPOCH
    request = fetch_request({("t", 0): 1})
    request.topics[0].partitions[0].current_leader_epoch = old_leader
    assert shares(await wire.call(request))[0].error_code == Code.FENCED_LEADER_EPOCH
    assert await end_of(wire, old, current=await leader_epoch(wire)) == (old, 0)


async def test_a_client_from_a_mirrors_source_keeps_its_position_and_meets_higher_epochs(
    node, wire
):
    await wire.produce("t", batch_of(b"old"))
    [source] = epochs_in((await wire.fetch("t", 0)).records)
    topic = await make_again(node, promoted_ms=1)
    await wire.produce("t", batch_of(b"old", b"new"))
    assert await end_of(wire, source) == (source, 2)
    # The source's partitions go on moving for hours after the promotion.
    later = replace(topic, promoted_ms=0, created_ms=topic.created_ms + 12 * 3_600_000)
    assert await leader_epoch(wire) > epochs.leader_epoch(node.broker.core, later)


async def test_a_committed_epoch_is_never_above_that_of_the_batches(node):
    core, topic = node.broker.core, await create(node, "u")
    own = epochs.batch_epoch(core, topic)
    asked = [-1, 0, own - 1, own + 1, 2**31 - 1]
    assert [epochs.committed_epoch(core, topic, each) for each in asked] == [*asked[:3], own, own]


async def test_format_1_has_no_epochs_and_asks_for_no_topic_ids(node, wire, format_1):  # noqa: F811
    await soon(lambda: node.broker.format.current == 1)
    await wire.produce("t", batch_of(b"v"))
    assert epochs_in((await wire.fetch("t", 0)).records) == [-1]
    assert await leader_epoch(wire) == (await wire.offset_at("t", -1)).leader_epoch == -1
    offered = {
        it.api_key: it.max_version for it in (await wire.call(ApiVersionsRequest())).api_keys
    }
    assert offered[FetchRequest.API_KEY] == 12
