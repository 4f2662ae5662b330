"""A real event loop that computes for longer than its lease lasts."""

import asyncio
import contextlib
import time

import pytest

from metadata.cluster import lease_guard
from metadata.cluster.membership import Membership
from metadata.cluster.nodes import OffloaderNode
from metadata.connect import open_metadata
from metadata.store import etcd_members
from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

KEY = "nodes/a"
LEASE_SECONDS = 2


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


@contextlib.asynccontextmanager
async def joined(url):
    runtime, tasks = system_runtime(), Tasks()
    store = await open_metadata(url, runtime)
    member = Membership(runtime, store, tasks, OffloaderNode(id="a"), LEASE_SECONDS)
    try:
        await member.join(KEY)
        await asyncio.sleep(0)
        yield member, store
    finally:
        await tasks.cancel()
        await store.close()


@pytest.mark.parametrize("kind", ["etcd", pytest.param("sqlite", marks=pytest.mark.long)])
async def test_the_lease_is_kept_and_the_cause_is_named(etcd, tmp_path, kind, caplog):
    async with joined(etcd if kind == "etcd" else f"sqlite://{tmp_path}/db") as (member, store):
        lease = member.lease
        compute(LEASE_SECONDS + 1.5)
        await soon(lambda: "short of CPU" in caplog.text)
        await store.refresh_lease(lease)
        assert ((await store.get(KEY)).lease, member.lease) == (lease, lease)
        assert "cannot reach" not in caplog.text


@pytest.mark.long
async def test_a_stuck_loop_loses_the_lease_and_says_why(etcd, monkeypatch, caplog):
    monkeypatch.setattr(lease_guard, "STUCK_SECONDS", 1)
    async with joined(etcd) as (member, _):
        lease = member.lease
        compute(LEASE_SECONDS + 3)
        assert not member.sure
        await soon(lambda: member.lease not in (0, lease))
        assert "is gone, since this server was short of CPU" in caplog.text


async def test_a_call_that_a_busy_loop_cuts_short_does_not_blame_etcd(etcd, monkeypatch):
    store = await open_metadata(etcd, system_runtime())
    monkeypatch.setattr(etcd_members, "CALL_SECONDS_MAX", 0.2)
    monkeypatch.setattr(etcd_members, "_LATE_SECONDS_MAX", 0.05)
    asyncio.get_running_loop().call_soon(compute, 0.4)
    with pytest.raises(Unavailable, match=r"cannot ask etcd at .*: this server was short of CPU"):
        await store.refresh_lease(1)
    await store.close()
