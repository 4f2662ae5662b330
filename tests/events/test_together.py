"""Appends to several keys that share one batch."""

import pytest

from brokers.ownership.routing import Logs
from metadata.upgrade import upgrade_cluster
from tests.brokers.log.test_retries import TOPIC, serving
from tests.events.test_versions import KEY, Accounts, story
from tests.simulator.hot_mistakes import found_in_format_1
from tests.simulator.script import scripted
from tierlog import NO_EVENTS, OutcomeUnknown, Unavailable
from tierlog.records.batch import split
from tierlog.records.plain import Record, encode_batch

INDEXED = {"key.index": "true"}


@story
async def test_only_the_appends_that_are_right_are_stored_and_as_one_batch(accounts):
    await accounts.append_if(KEY, [b"a"], NO_EVENTS)
    together, alone = accounts.prepare_together(
        (b"new", [b"n1", b"n2"], NO_EVENTS),
        (b"wrong", [b"w"], 0),
        (KEY, [b"b", b"c", b"d"], 0),
        (b"new", [b"twin"], NO_EVENTS),
    )
    assert await together() == {b"new": 2, KEY: 5}
    log = [record.value for record in await accounts.read_all()]
    assert log == [b"a", b"n1", b"n2", b"b", b"c", b"d"]
    assert len((await accounts.fetch(1)).parts) == 1
    for change in (accounts.offsets, accounts.fail_over, accounts.offload, accounts.fail_over):
        await change()
        assert await accounts.insist(together) == {}
        outcomes = [await accounts.insist(send) for send in alone]
        assert outcomes == [(True, 2), (False, NO_EVENTS), (True, 5), (False, 2)]


@story
async def test_a_pending_write_or_an_open_transaction_keeps_its_key_out(accounts):
    await accounts.append_if(KEY, [b"a"], NO_EVENTS)
    await accounts.begin(7, (b"held", b"undecided"))
    client = accounts.through(accounts.owner)
    together, _ = client.prepare_together(
        (KEY, [b"late"], 0), (b"held", [b"h"], NO_EVENTS), (b"free", [b"f"], NO_EVENTS)
    )
    plain = client.append(encode_batch([Record(KEY, b"plain")]))
    assert await together() == {b"free": 3}
    assert (await plain).offset == 2


@story
async def test_a_retry_is_not_stored_again_once_its_key_is_gone(accounts):
    together, alone = accounts.prepare_together((b"a", [b"a"], NO_EVENTS), (KEY, [b"b"], NO_EVENTS))
    assert await accounts.insist(together) == {b"a": 0, KEY: 1}
    await accounts.trim(2)
    assert await together() == {}
    assert [await send() for send in alone] == [(True, 0), (True, 1)]
    again, _ = accounts.prepare_together((KEY, [b"c"], 1), (b"a", [b"c"], NO_EVENTS))
    assert await again() == {b"a": 2}


@scripted
async def test_no_batch_is_shared_while_an_old_release_may_take_over(world):
    found_in_format_1(world)
    await world.start()
    accounts = Accounts(world, await world.create_topic("accounts", 1, INDEXED))
    await accounts.insist(accounts.offsets)
    parts, batch = accounts.together((b"a", [b"a"], NO_EVENTS), (b"b", [b"b"], NO_EVENTS))
    owner = accounts.owner

    def send():
        return owner.call(owner.server.logs.append_together(accounts.topic, 0, parts, batch))

    assert await send() == {}
    await upgrade_cluster(world.etcd.store)
    await world.until(lambda: owner.server.logs._context.format.current == 2, "the new format")
    assert await send() == {b"a": 0, b"b": 1}


async def append_over_http(server, *appends, **headers):
    """The version or the error's code for each (key, expected version, more of the event)."""
    body = [
        {"key": key, "expected_version": expected, "events": [{"value": key, **dict(more)}]}
        for key, expected, *more in appends
    ]
    reply = await server.http("POST", f"{TOPIC}/appends", {"appends": body}, **headers)
    return [
        each.get("version", each.get("error", {}).get("code")) for each in reply.body["outcomes"]
    ]


async def test_a_request_is_one_batch_unless_an_append_is_at_fault(tmp_path):
    async with serving(tmp_path, 1, **INDEXED) as server:
        appends = [("a", -1), ("b", 7), ("c", -1), ("k" * 3000, -1)]
        for _ in range(2):
            outcomes = await append_over_http(server, *appends, Idempotency_Key="one")
            assert outcomes == [0, "version_conflict", 1, "invalid"]
        read = await server.broker.owners.owned(server.topic.partition(0)).read(0, 1 << 20)
        assert [header.span for part in read.batches for header, _ in split(part)] == [2]
        for version, timestamp_ms in ((0, 2**62), (2, 2**45)):
            await server.configure({"message.timestamp.after.max.ms": "60000"})
            early = ("c", 1, ("timestamp_ms", timestamp_ms))
            outcomes = await append_over_http(server, ("a", version), early)
            assert outcomes == [await server.stored() - 1, "invalid_timestamp"]


@pytest.mark.parametrize("arrives", [True, False])
async def test_a_shared_batch_whose_reply_is_lost_is_settled_or_stays_in_doubt(
    tmp_path, monkeypatch, arrives
):
    append_together = Logs.append_together

    async def lossy(*arguments):
        if arrives:
            await append_together(*arguments)
        raise OutcomeUnknown("lost")

    async def away(*_):
        raise Unavailable("no owner")

    monkeypatch.setattr(Logs, "append_together", lossy)
    async with serving(tmp_path, 1, **INDEXED) as server:
        assert sorted(await append_over_http(server, ("a", -1), ("b", -1))) == [0, 1]
        assert await server.stored() == 2
        monkeypatch.setattr(Logs, "append_if", away)
        assert await append_over_http(server, ("c", -1), ("d", -1)) == ["outcome_unknown"] * 2
