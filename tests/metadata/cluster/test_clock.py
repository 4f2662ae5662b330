"""Telling a downtime or a sleep from a clock that has jumped, by the machine's uptime."""

import contextlib
import sys
from dataclasses import replace

import pytest

from metadata.cluster.clock import TIME_KEY, ClusterClock
from metadata.cluster.nodes import Nodes
from metadata.connect import open_metadata
from tests.harness.waiting import soon
from tierlog.runtime import Uptime
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.system import system_runtime
from tierlog.runtime.tasks import Tasks

NIGHT_MS = 16 * 3_600_000


class Machine:
    """Its monotonic clock stands still, as it does in a sleep."""

    def __init__(self):
        self.wall_ms, self.up_ms, self.boot_id = 1_800_000_000_000, 1000, "first"

    def now_ms(self):
        return self.wall_ms

    def monotonic(self):
        return 0.0

    def uptime(self):
        return Uptime(self.boot_id, self.up_ms)

    def pass_time(self, time_ms):
        self.wall_ms += time_ms
        self.up_ms += time_ms

    @contextlib.asynccontextmanager
    async def server(self, store):
        runtime, tasks = replace(system_runtime(), clock=self, uptime=self.uptime), Tasks()
        clock = ClusterClock(runtime, store)
        await clock.start(tasks, Nodes(store), RpcClient(runtime, tasks), None)
        try:
            await soon(lambda: store.get(TIME_KEY))
            yield clock
        finally:
            await tasks.cancel()


@pytest.fixture
async def store(tmp_path):
    store = await open_metadata(f"sqlite://{tmp_path}/metadata.db", system_runtime())
    yield store
    await store.close()


@pytest.fixture
async def machine(store):
    """A server has run on it, and stopped."""
    machine = Machine()
    async with machine.server(store):
        return machine


async def test_a_server_that_was_stopped_for_the_night_believes_its_clock(store, machine):
    machine.pass_time(NIGHT_MS)
    async with machine.server(store) as clock:
        assert (clock.problem, clock.earliest_ms()) == ("", machine.wall_ms)


async def test_a_server_that_slept_for_the_night_believes_its_clock(store, machine, monkeypatch):
    monkeypatch.setattr("metadata.cluster.clock.COMPARE_SECONDS", 0.01)
    async with machine.server(store) as clock:
        leaps = []
        clock.listeners.append(lambda: leaps.append(clock.earliest_ms()))
        machine.pass_time(NIGHT_MS)
        await soon(lambda: leaps)
        assert (clock.problem, leaps) == ("", [machine.wall_ms])


@pytest.mark.parametrize("doubt", ["the clock was set", "the machine has booted"])
async def test_what_the_uptime_does_not_bear_out_stays_in_doubt(store, machine, doubt):
    stopped_ms = machine.wall_ms
    machine.pass_time(NIGHT_MS)
    if doubt == "the clock was set":
        machine.wall_ms += NIGHT_MS
    else:
        machine.boot_id = "second"
    async with machine.server(store) as clock:
        assert "ahead of the cluster's time" in clock.problem
        assert clock.earliest_ms() == stopped_ms


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells its uptime")
async def test_the_systems_uptime_runs_within_one_boot():
    first = system_runtime().uptime()
    await soon(lambda: system_runtime().uptime().up_ms > first.up_ms)
    assert system_runtime().uptime().boot_id == first.boot_id
