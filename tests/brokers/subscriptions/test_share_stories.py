"""Share groups through Kafka's requests, on virtual time."""

import asyncio
from uuid import UUID

import pytest
from kafka.protocol import admin

from brokers.memory.pool import NoRoom, Reservation
from brokers.protocols.kafka.alter_share_group_offsets import AlterShareGroupOffsetsRequest
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.delete_groups import DeleteGroupsRequest
from brokers.protocols.kafka.delete_share_group_offsets import DeleteShareGroupOffsetsRequest
from brokers.protocols.kafka.describe_share_group_offsets import DescribeShareGroupOffsetsRequest
from brokers.protocols.kafka.share_group_describe import ShareGroupDescribeRequest
from brokers.subscriptions import pages
from cursor.groups import share_settings as names
from cursor.subscriptions.errors import UnknownSubscription
from cursor.subscriptions.share_acks import Verdict
from metadata.topics.coordinator_logs import GROUP_LOGS, log_of
from tests.brokers.subscriptions.test_stories import offload, offsets, on_broker, write
from tests.simulator.client import Client
from tests.simulator.kafka_client import Refused, serve_kafka
from tests.simulator.restore_workload import lose_etcd, restore, start_again
from tests.simulator.runner import require_success
from tests.simulator.share_member import GROUP, ShareMember, fetch_request
from tests.simulator.subscriber import Subscriber
from tierlog.records.plain import Record

ACCEPT, RELEASE, REJECT, RENEW = Verdict.ACCEPT, Verdict.RELEASE, Verdict.REJECT, Verdict.RENEW


def story(tell):
    def test():
        async def told(world):
            world.broker_parts.append(serve_kafka)
            await world.start()
            await tell(world)

        require_success(told, 0)

    return test


async def first_member(world, settings=(), partitions=1, config=None):
    topic = await world.create_topic("jobs", partitions, config or {})
    member = ShareMember(world, topic)
    await member.configure({names.START: "earliest", **dict(settings)})
    return topic, await member.join()


def counted(messages):
    return [(each.offset, each.count) for each in messages]


async def nothing_comes(member):
    return not [each for _ in range(5) for each in (await member.fetch())[0]]


async def standing(member):
    request = DescribeShareGroupOffsetsRequest(groups=[(GROUP, None)])
    reply = await member.ask(member.coordinator, request, lambda r: r.groups[0].error_code)
    return [(p.start_offset, p.lag) for topic in reply.groups[0].topics for p in topic.partitions]


async def described(member):
    request = ShareGroupDescribeRequest(group_ids=[GROUP])
    reply = await member.ask(member.coordinator, request, lambda r: r.groups[0].error_code)
    return reply.groups[0]


async def refusal(asking):
    with pytest.raises(Refused) as raised:
        await asking
    return raised.value.code


@story
async def test_each_verdict_holds_through_a_crash_of_the_owner(world):
    topic, member = await first_member(world)
    await write(world, topic, 5)
    assert counted(await member.receive()) == [(offset, 1) for offset in range(5)]
    assert await member.acknowledge({1: ACCEPT, 2: RELEASE, 3: REJECT, 4: Verdict.GAP}) == 0
    world.owner(topic.partition(0)).kill()
    assert counted(await member.receive()) == [(0, 1), (2, 2)]
    assert await member.acknowledge({0: ACCEPT, 2: ACCEPT}) == 0
    assert await nothing_comes(member)
    assert await standing(member) == [(5, 0)]


@story
async def test_a_lock_outlasts_silence_runs_out_and_can_be_renewed(world):
    topic, slow = await first_member(world)
    other = await ShareMember(world, topic).join()
    await write(world, topic, 2)
    await slow.receive()
    await asyncio.sleep(20)
    assert await slow.acknowledge({1: RENEW}) == 0
    assert await nothing_comes(other)
    assert counted(await other.receive()) == [(0, 2)]
    assert await slow.acknowledge({0: ACCEPT, 1: ACCEPT}) == Code.INVALID_RECORD_STATE
    assert await slow.acknowledge({1: ACCEPT}) == 0
    assert await standing(slow) == [(0, 1)]


@story
async def test_only_a_connection_that_breaks_counts_as_a_failure(world):
    topic, leaver = await first_member(world)
    dier, heir = [await ShareMember(world, topic).join() for _ in range(2)]
    await write(world, topic, 2)
    await leaver.receive()
    assert await leaver.acknowledge({0: ACCEPT}, close=True) == 0
    began = world.loop.now
    assert counted(await dier.receive()) == [(1, 1)]
    dier.hang_up()
    assert counted(await heir.receive()) == [(1, 2)]
    assert world.loop.now - began < 2


@story
async def test_a_fetch_whose_member_has_gone_takes_nothing(world):
    topic, gone = await first_member(world)
    waiting = asyncio.ensure_future(gone.fetch(max_wait_ms=3000))
    await asyncio.sleep(1.5)
    gone.hang_up()
    await asyncio.sleep(0.2)
    await write(world, topic, 1)
    await waiting
    assert counted(await (await ShareMember(world, topic).join()).receive()) == [(0, 1)]


@story
async def test_records_for_which_the_reply_has_no_room_come_again_uncounted(world):
    topic, member = await first_member(world)
    await write(world, topic, [Record(value=bytes(100_000))])
    grow, refused = Reservation.grow, []

    async def refusing_once(reservation, size_bytes, **options):
        if 100_000 < size_bytes < 101_000 and not refused:
            refused.append(world.loop.now)
            raise NoRoom("a test")
        await grow(reservation, size_bytes, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Reservation, "grow", refusing_once)
        assert counted(await member.receive()) == [(0, 1)]
    assert world.loop.now - refused[0] < 1


@story
async def test_a_record_that_kills_its_workers_takes_no_other_with_it(world):
    topic, member = await first_member(world, {names.DELIVERIES_MAX: 3})
    await write(world, topic, 4)
    done, deaths = [], 0
    while len(done) < 3:
        if 1 in (got := offsets(await member.receive())):
            deaths += 1
            member.hang_up()
            member = await ShareMember(world, topic).join()
        else:
            assert await member.acknowledge(dict.fromkeys(got, ACCEPT)) == 0
            done += got
    assert (sorted(done), deaths) == ([0, 2, 3], 3)
    assert await nothing_comes(member)
    assert await standing(member) == [(4, 0)]
    assert "offset 1 failed too often" in (await Subscriber(world, topic).describe())[0].problem


@story
async def test_settings_reach_a_running_group_and_dead_letters_are_kept(world):
    topic, member = await first_member(world)
    await member.configure({names.DEAD_LETTER_TOPIC: "dead", names.DELIVERIES_MAX: 1})
    await write(world, topic, [Record(value=b"released"), Record(value=b"rejected")])
    await member.receive()
    assert await member.acknowledge({0: RELEASE, 1: REJECT}) == 0
    assert await nothing_comes(member)
    dead = await on_broker(world, lambda broker: broker.topics.find(topic.namespace, "dead"))
    letters = await Client(world, dead).read_all()
    assert [each.value for each in letters] == [b"released", b"rejected"]
    await member.configure({names.DELIVERIES_MAX: None})
    assert (await Subscriber(world, topic).ensure()).settings.max_deliveries == 5


@story
async def test_the_start_is_the_end_unless_a_setting_says_otherwise(world):
    for name, start, first in [("a", None, 3), ("b", "by_duration:PT1H30M", 1)]:
        topic = await world.create_topic(name)
        now_ms = world.runtime(world.outside).clock.now_ms()
        await write(world, topic, [Record(timestamp=now_ms - h * 3600_000) for h in (2, 1, 0)])
        member = ShareMember(world, topic)
        await member.configure({names.START: start})
        await member.join()
        await write(world, topic, 1)
        assert offsets(await member.receive())[0] == first


@story
async def test_plain_batches_are_not_decoded_and_a_large_one_is_cut(world):
    topic, member = await first_member(world)
    await write(world, topic, [Record(value=b"%0100d" % index) for index in range(1000)])
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(pages, "iterate_records")
        for first in (0, 3):
            messages = await member.receive(max_records=3)
            assert [int(each.value) for each in messages] == [first, first + 1, first + 2]
        found = await member._try(0, fetch_request(topic, 0, 0, (), member.id, max_records=1))
        assert 100 < len(found.records) < 200


@story
async def test_cold_and_compacted_records_come_and_their_gaps_do_not(world):
    topic, member = await first_member(world, config={"cleanup.policy": "compact"})
    await write(world, topic, [Record(key.encode(), b"v") for key in "abacbd"])
    assert offsets(await member.receive(max_records=1)) == [0]
    assert await member.acknowledge({0: RELEASE}) == 0
    await offload(world, topic, compact=True)
    await asyncio.sleep(5)
    assert offsets(await member.receive()) == [2, 3, 4, 5]
    assert await member.acknowledge(dict.fromkeys([2, 3, 4, 5], ACCEPT)) == 0
    assert await standing(member) == [(6, 0)]


@story
async def test_a_subscription_keeps_its_filter_and_its_own_consumers(world):
    topic = await world.create_topic("jobs")
    native = await Subscriber.attached(world, topic, routing_keys=("a",), ack_timeout_ms=77_000)
    await write(world, topic, [Record(headers=[("routing-key", key)]) for key in (b"a", b"b") * 2])
    [held] = await native.receive(1)
    member = await ShareMember(world, topic).join()
    assert (held.offset, offsets(await member.receive())) == (0, [2])
    assert (await native.ensure()).settings.ack_timeout_ms == 77_000
    assert (await native.describe())[0].held == {native.name: 1, member.id: 1}


@story
async def test_a_delayed_record_waits(world):
    topic, member = await first_member(world)
    due_ms = world.runtime(world.outside).clock.now_ms() + 20_000
    await write(world, topic, [Record(headers=[("deliver-at-ms", b"%d" % due_ms)]), Record()])
    assert offsets(await member.receive()) == [1]
    assert await nothing_comes(member)
    assert counted(await member.receive()) == [(0, 1)]


@story
async def test_another_type_of_subscription_is_neither_joined_nor_deleted(world):
    topic = await world.create_topic("jobs")
    native, member = (
        await Subscriber.attached(world, topic, type="failover"),
        ShareMember(world, topic),
    )
    assert await refusal(member.heartbeat()) == Code.INVALID_REQUEST
    request = DeleteGroupsRequest(groups_names=[GROUP])
    await member.ask(member.coordinator, request, lambda r: r.results[0].error_code)
    await native.heartbeat()


@story
async def test_members_survive_their_coordinator_and_not_their_silence(world):
    topic, member = await first_member(world, partitions=2)
    epoch = member.epoch
    world.owner(GROUP_LOGS.partition(log_of(topic.namespace, GROUP))).kill()
    await member.heartbeat()
    [seen] = (await described(member)).members
    assert (member.epoch, seen.member_id) == (epoch, member.id)
    assert [(t.topic_id, t.partitions) for t in seen.assignment.topic_partitions] == [
        (UUID(topic.id), [0, 1])
    ]
    await asyncio.sleep(46)
    assert (await described(member)).group_state == "Empty"


@story
async def test_only_an_empty_group_is_moved_or_deleted(world):
    topic, member = await first_member(world)
    await write(world, topic, 5)

    def ask(request, code_of=lambda reply: reply.error_code):
        return member.ask(member.coordinator, request, code_of)

    def delete():
        return ask(DeleteGroupsRequest(groups_names=[GROUP]), lambda r: r.results[0].error_code)

    move = AlterShareGroupOffsetsRequest(group_id=GROUP, topics=[("jobs", [(0, 3), (1, 0)])])
    drop = DeleteShareGroupOffsetsRequest(group_id=GROUP, topics=[("jobs",)])
    for asking in (ask(move), ask(drop), delete()):
        assert await refusal(asking) == Code.NON_EMPTY_GROUP
    await member.heartbeat(leave=True)
    codes = [each.error_code for each in (await ask(move)).responses[0].partitions]
    assert (codes, await standing(member)) == ([0, Code.UNKNOWN_TOPIC_OR_PARTITION], [(3, 2)])
    assert ((await ask(drop)).responses[0].error_code, await standing(member)) == (0, [])
    await ask(move)
    await delete()
    assert not (await ask(admin.ListGroupsRequest(types_filter=["Share"]))).groups
    with pytest.raises(UnknownSubscription):
        await on_broker(world, lambda broker: broker.subscriptions.definitions.find(topic, GROUP))
    again = await ShareMember(world, topic).join()
    assert offsets(await again.receive()) == [0, 1, 2, 3, 4]


@story
async def test_a_restore_brings_the_group_back_without_its_members(world):
    topic, member = await first_member(world)
    await write(world, topic, 3)
    await member.receive()
    assert await member.acknowledge({0: ACCEPT, 2: ACCEPT}) == 0
    await offload(world, topic)
    await asyncio.sleep(120)
    await member.heartbeat()
    await member.heartbeat()
    await asyncio.sleep(30)
    await lose_etcd(world, survivors=[])
    await restore(world)
    await start_again(world)
    member = ShareMember(world, topic)
    assert (await described(member)).group_state == "Empty"
    assert [start for start, _ in await standing(member)] == [1]
    assert offsets(await (await member.join()).receive()) == [1]
    beyond_the_gap = await write(world, topic, 1)
    assert offsets(await member.receive()) == [beyond_the_gap.offset]


@story
async def test_only_a_share_group_leaves_a_limit_without_dead_letters(world):
    topic, _ = await first_member(world)
    native = Subscriber(world, topic)
    assert (await native.ensure(backoff_ms=5)).settings.dead_letter_topic == ""
    for named in ({"max_deliveries": 3}, {"dead_letter_topic": ""}):
        assert (await native.ensure(**named)).settings.dead_letter_topic == "jobs-workers-DLQ"
