"""The audit log, from its writer through the metadata store to the bucket, and back."""

import pytest

from brokers.access import audit
from metadata.tenancy.audit import AUDIT, TEXT_CHARS_MAX, id_prefix
from metadata.tenancy.audit_archive import PAGE_ENTRIES_MAX, read_audit
from offloader.backup.audit_archiving import archive_audit
from tests.offloader.backup.test_restore import restore
from tests.offloader.rig import DAY_MS, becomes
from tierlog.errors import NotFound, OutcomeUnknown, Unavailable


async def entries(rig, since_ms=0):
    found, page = [], None
    while page is None or len(page) == PAGE_ENTRIES_MAX:
        after = found[-1].id if found else id_prefix(since_ms)
        found += (page := await read_audit(rig.store, rig.objects, after))
    return found


async def outcomes(rig):
    return [(entry.action, entry.outcome) for entry in await entries(rig)]


async def waiting(rig):
    return len((await rig.store.range(AUDIT)).items)


async def act(rig, action, target="", namespace=""):
    async with rig.broker.audit.action("ada", action, target, namespace):
        pass


def refuse_entries(rig, monkeypatch):
    real = rig.store.transact

    async def transact(conditions, operations):
        if any(operation.key.startswith(AUDIT) for operation in operations):
            raise Unavailable("the store is away")
        return await real(conditions, operations)

    monkeypatch.setattr(rig.store, "transact", transact)


async def test_an_action_is_on_record_before_it_runs_and_once_with_its_outcome(rig):
    async with rig.broker.audit.action("ada", "slow", "") as note:
        await becomes(lambda: waiting(rig), 0)
        assert await outcomes(rig) == [("slow", "unknown")]
        note.target = "orders"
    with pytest.raises(NotFound):
        async with rig.broker.audit.action("ada", "failing", "\udc80" + "x" * 10**6):
            raise NotFound("there is no hunter2")
    assert await outcomes(rig) == [("slow", "ok"), ("failing", "not_found")]
    await becomes(lambda: waiting(rig), 0)
    slow, failing = await entries(rig)
    assert (slow.who, slow.target, slow.outcome) == ("ada", "orders", "ok")
    assert len(failing.target) < TEXT_CHARS_MAX + 10 and "hunter2" not in repr(failing)


async def test_an_action_that_cannot_be_recorded_does_not_run(rig, monkeypatch):
    async with rig.broker.audit.action("ada", "begun", ""):
        refuse_entries(rig, monkeypatch)
    with pytest.raises(Unavailable, match="nothing was done, since it cannot be audited"):
        async with rig.broker.audit.action("ada", "refused", ""):
            pytest.fail("it ran")
    await rig.broker.audit.record("eve", "denied", "", "forbidden")
    assert (await outcomes(rig), rig.broker.audit.lost) == ([("begun", "unknown")], 2)


async def test_a_backlog_stops_tenants_and_not_the_clusters_admins(rig, monkeypatch):
    for name, value in {
        "WAITING_MAX": 5,
        "_WRITES_BETWEEN_COUNTS": 1,
        "_RECOUNT_SECONDS": 0,
    }.items():
        monkeypatch.setattr(audit, name, value)
    rig.refused = "@admin/audit"
    for _ in range(5):
        await act(rig, "create_topic", namespace="acme/shop")
    with pytest.raises(Unavailable, match="5 entries wait"):
        await act(rig, "create_topic", namespace="acme/shop")
    await act(rig, "revoke_token")
    await rig.problem_with("archive of the audit log")
    rig.refused = None
    await becomes(lambda: waiting(rig), 0)
    await act(rig, "create_topic", namespace="acme/shop")
    assert len(await entries(rig)) == 7


async def test_a_flood_of_refusals_is_cut_off_and_counted(rig, monkeypatch):
    monkeypatch.setattr(rig.broker.audit, "_now", lambda: 1e9)
    for _ in range(300):
        await rig.broker.audit.record("eve", "create_user", "", "forbidden")
    assert (len(await entries(rig)), rig.broker.audit.lost) == (101, 199)


async def test_pages_are_in_order_across_days_repeats_and_both_places(rig):
    await rig.stop_offloaders()
    starts_ms = []
    for number in range(500):
        if number % 170 == 0:
            rig.clock.shift_ms += DAY_MS
            starts_ms.append(rig.clock.now_ms())
        await act(rig, "step", str(number))
    rig.trap("put_if", "@admin/audit", after=True, error=OutcomeUnknown("the reply is lost"))
    with pytest.raises(OutcomeUnknown):
        await archive_audit(rig.context())
    while await waiting(rig) > 100:
        await archive_audit(rig.context())
    assert [int(entry.target) for entry in await entries(rig)] == list(range(500))
    assert [int(entry.target) for entry in await entries(rig, starts_ms[1])] == list(
        range(170, 500)
    )


async def test_the_log_outlives_a_restore_and_tells_of_it(rig, new_rig):
    await act(rig, "create_tenant")
    await becomes(lambda: waiting(rig), 0)
    await rig.stop()
    await restore(new := new_rig())
    assert await outcomes(new) == [("create_tenant", "ok"), ("restore", "ok")]
