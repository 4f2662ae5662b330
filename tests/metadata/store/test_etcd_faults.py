"""The etcd store on three members, of which some are killed or frozen."""

import asyncio
import contextlib

import pytest

from metadata.connect import open_metadata
from metadata.store import HistoryCompacted, Put, etcd_members
from tests.harness.etcd import Etcd
from tests.harness.processes import free_port
from tests.harness.waiting import soon
from tierlog.errors import Invalid, OutcomeUnknown, Unavailable
from tierlog.runtime.system import system_runtime

RETRIED = (Unavailable, OutcomeUnknown)


@pytest.fixture(scope="module")
def shared_trio(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("trio"), members=3) as trio:
        yield trio


@pytest.fixture
def trio(shared_trio):
    yield shared_trio
    for member in shared_trio.members:
        member.resume()
    shared_trio.start()


@pytest.fixture
def own_trio(tmp_path):
    """An etcd that holds other tests' keys is never compacted."""
    with Etcd(tmp_path, members=3) as trio:
        yield trio


@pytest.fixture
async def connect(request):
    """Opens a store that asks the members in the order given."""
    root = "".join(filter(str.isalnum, request.node.name))
    async with contextlib.AsyncExitStack() as stack:

        async def connect(*members):
            url = f"etcd://{','.join(member.address for member in members)}/{root}"
            store = await open_metadata(url, system_runtime())
            stack.push_async_callback(store.close)
            return store

        yield connect


def put(store, key, lease=0):
    return store.transact([], [Put(key, b"", lease)])


@contextlib.asynccontextmanager
async def background(work):
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await task


async def collect(watch, keys):
    async for events in watch:
        keys += [event.key for event in events]


async def keep_alive(store, lease, refreshes):
    while True:
        await store.refresh_lease(lease)
        refreshes.append(lease)
        await asyncio.sleep(1)


@pytest.mark.parametrize(
    ("fault", "role"),
    [
        ("kill", "leader"),
        ("pause", "leader"),
        ("pause", "follower"),
        pytest.param("kill", "follower", marks=pytest.mark.long),
    ],
)
async def test_losing_one_member_costs_no_lease_and_no_event(trio, connect, fault, role):
    leader = trio.leader()
    victim = next(member for member in trio.members if (member is leader) == (role == "leader"))
    store = await connect(*sorted(trio.members, key=lambda member: member is not victim))
    lease = await store.grant_lease(4)
    revision = await put(store, "held", lease)
    seen, refreshes = [], []
    async with (
        background(keep_alive(store, lease, refreshes)) as refreshing,
        background(collect(store.watch("", revision), seen)),
    ):
        await put(store, "before")
        await soon(lambda: seen and refreshes)
        getattr(victim, fault)()
        refreshes.clear()
        await soon(lambda: len(refreshes) >= 5 or refreshing.done())
        await put(store, "after")
        await soon(lambda: "after" in seen)
        assert await store.get("held")
        await store.revoke_lease(lease)
    assert seen[:2] == ["before", "after"]


async def test_a_write_is_unknown_once_sent_and_unavailable_before(trio, connect):
    store = await connect(*trio.members)
    await put(store, "first")
    for member in trio.members:
        member.pause()
    with pytest.raises(OutcomeUnknown):
        await put(store, "sent")
    with pytest.raises(Unavailable, match="no answer"):
        await put(store, "held back")
    for member in trio.members:
        member.resume()
    await soon(lambda: put(store, "last"), ignoring=RETRIED)
    assert await store.get("held back") is None


async def test_a_watch_that_misses_compacted_events_says_so(own_trio, connect):
    leader = own_trio.leader()
    follower = next(member for member in own_trio.members if member is not leader)
    cut_off, other = await connect(follower), await connect(leader)
    seen = []
    watching = asyncio.create_task(collect(cut_off.watch("", await put(other, "a")), seen))
    await put(other, "b")
    await soon(lambda: seen)
    follower.kill()
    await other.compact(await put(other, "c"))
    follower.start()
    with pytest.raises(HistoryCompacted):
        await asyncio.wait_for(watching, 60)
    assert seen == ["b"]


async def test_an_unreachable_etcd_is_named():
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(Unavailable, match=f"^cannot reach etcd at {address}: connection refused$"):
        await open_metadata(f"etcd://{address}", system_runtime())


@pytest.mark.parametrize(
    "url", ["127.0.0.1:1", "etcd://", "etcd://127.0.0.1", "etcd://127.0.0.1:99999", "sqlite://"]
)
async def test_a_malformed_url_is_refused(url):
    with pytest.raises(Invalid):
        await open_metadata(url, system_runtime())


async def test_quiet_watches_share_one_probe(trio, connect, monkeypatch):
    monkeypatch.setattr(etcd_members, "_PROBE_SECONDS", 0.01)
    store = await connect(*trio.members)
    revision = await put(store, "start")
    member, asking = store._members.current, []
    ask = member.kv.Range

    def counted(request, **options):
        asking.extend([asyncio.current_task()] * request.serializable)
        return ask(request, **options)

    monkeypatch.setattr(member.kv, "Range", counted)
    async with contextlib.AsyncExitStack() as stack:
        for number in range(10):
            first_event = anext(store.watch(f"{number}/", revision))
            await stack.enter_async_context(background(first_event))
        await soon(lambda: len(asking) >= 30)
    assert len(set(asking)) == 1
