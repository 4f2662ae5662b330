"""On virtual time, against the store in memory."""

import asyncio
import dataclasses
import functools

from metadata.cluster.membership import Membership
from metadata.cluster.nodes import OffloaderNode
from metadata.store import Delete
from metadata.store.sqlite import MEMORY, SqliteStore
from tests.simulator.loop import Process
from tests.simulator.runner import require_success
from tierlog import formats
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

KEY = "nodes/a"
LEASE_SECONDS = 10


class LoopClock:
    def monotonic(self):
        return asyncio.get_running_loop().time()


class Node:
    """A member, and its way to the store: `faults` has a stand-in for the calls that fail."""

    def __init__(self, runtime, store):
        self.store, self.faults, self.losses, self.tasks = store, {}, [], Tasks()
        self.member = Membership(
            runtime, self, self.tasks, OffloaderNode(id="a"), LEASE_SECONDS, self._lost
        )

    def __getattr__(self, name):
        return self.faults.get(name) or getattr(self.store, name)

    def _lost(self):
        self.losses.append((self.member.lease, self.member.sure))


def with_joined_node(test):
    async def scenario(world):
        repeat = Process(world.loop, "node").repeat_on_thread
        runtime = dataclasses.replace(system_runtime(), clock=LoopClock(), repeat_on_thread=repeat)
        node = Node(runtime, SqliteStore(runtime, MEMORY))
        await node.member.join(KEY)
        await test(node, node.member, functools.partial(Node, runtime, node.store))
        await node.tasks.cancel()
        await node.store.close()

    return lambda: require_success(scenario, 0)


def lose_a_reply(node):
    async def unanswered(*arguments):
        node.faults.clear()
        await node.store.transact(*arguments)
        raise OutcomeUnknown("no reply")

    node.faults["transact"] = unanswered


async def down(*_):
    raise Unavailable("down")


@with_joined_node
async def test_the_lease_is_kept_until_the_node_leaves(node, member, _):
    lease = member.lease
    await asyncio.sleep(10 * LEASE_SECONDS)
    assert ((await node.get(KEY)).lease, member.sure, node.losses) == (lease, True, [])
    await member.leave()
    await asyncio.sleep(LEASE_SECONDS)
    assert (await node.get(KEY), member.sure, member.lease) == (None, False, 0)


@with_joined_node
async def test_a_change_is_published_at_once(node, member, _):
    member.publish(changed := OffloaderNode(id="a", problem="new"))
    await asyncio.sleep(0.01)
    assert (await node.get(KEY)).value == formats.encode(changed)


@with_joined_node
async def test_a_change_that_hangs_does_not_cost_the_lease(node, member, _):
    async def hang(*_):
        await asyncio.sleep(2 * LEASE_SECONDS)
        raise OutcomeUnknown("no reply")

    node.faults["transact"] = hang
    member.publish(OffloaderNode(id="a", problem="new"))
    await asyncio.sleep(3 * LEASE_SECONDS)
    assert (node.losses, member.sure) == ([], True)


@with_joined_node
async def test_a_change_whose_reply_is_lost_can_be_taken_back(node, member, _):
    first = member.record
    lose_a_reply(node)
    member.publish(OffloaderNode(id="a", problem="passing"))
    await asyncio.sleep(0.01)
    member.publish(first)
    await asyncio.sleep(LEASE_SECONDS)
    assert (await node.get(KEY)).value == formats.encode(first)


@with_joined_node
async def test_doubt_comes_before_the_lease_runs_out(node, member, _):
    async def slow_reply(lease):
        node.faults["refresh_lease"] = down
        await node.store.refresh_lease(lease)
        await asyncio.sleep(LEASE_SECONDS / 2)

    node.faults["refresh_lease"] = slow_reply
    while member.sure:
        await asyncio.sleep(0.1)
        assert await node.get(KEY)


@with_joined_node
async def test_a_short_outage_costs_nothing_and_a_long_one_the_lease(node, member, _):
    lease = member.lease
    for seconds, losses in ((LEASE_SECONDS / 2, []), (2 * LEASE_SECONDS, [(0, False)])):
        node.faults["refresh_lease"] = down
        await asyncio.sleep(seconds)
        node.faults.clear()
        await asyncio.sleep(LEASE_SECONDS)
        assert (node.losses, member.sure, member.lease == lease) == (losses, True, not losses)
        assert (await node.get(KEY)).lease == member.lease


@with_joined_node
async def test_a_removed_key_is_not_put_back_under_the_old_lease(node, member, _):
    lease = member.lease
    await node.transact([], [Delete(KEY)])
    member.publish(OffloaderNode(id="a", problem="new"))
    await asyncio.sleep(0.01)
    assert node.losses == [(0, False)]
    assert (await node.get(KEY)).lease == member.lease != lease


@with_joined_node
async def test_a_registration_whose_reply_is_lost_does_not_block_the_next(node, member, _):
    lose_a_reply(node)
    await node.revoke_lease(member.lease)
    await asyncio.sleep(LEASE_SECONDS / 2)
    assert not node.faults
    assert member.sure and (await node.get(KEY)).lease == member.lease


@with_joined_node
async def test_a_successor_joins_at_once_and_is_not_displaced(node, member, new_node):
    successor = new_node()
    await successor.member.join(KEY)
    await asyncio.sleep(2 * LEASE_SECONDS)
    assert ((await node.get(KEY)).lease, successor.losses) == (successor.member.lease, [])
    assert (member.lease, member.sure) == (0, False)
    await successor.tasks.cancel()
