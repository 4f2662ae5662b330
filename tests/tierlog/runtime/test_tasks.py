import asyncio

import pytest

from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.runtime.tasks import Signal, Tasks, gather, outcomes


async def raising(error):
    raise error


async def test_the_first_error_that_escapes_is_the_nodes_failure():
    tasks = Tasks()
    with pytest.raises(Unavailable):
        await tasks.attempt(raising(Unavailable("an outcome")))
    tasks.attempt(raising(KeyError("first")))
    tasks.spawn(raising(Unavailable("second")))
    with pytest.raises(KeyError):
        await tasks.failure()


async def test_cancel_also_ends_what_is_started_meanwhile():
    tasks, late = Tasks(), []

    async def stubborn():
        try:
            await asyncio.Event().wait()
        finally:
            late.append(tasks.spawn(asyncio.Event().wait()))

    tasks.spawn(stubborn())
    await asyncio.sleep(0)
    await tasks.cancel()
    assert late[0].cancelled()


async def test_a_repeated_step_keeps_its_wake_and_logs_a_lasting_error_once(caplog):
    tasks, wake, steps = Tasks(), Signal(), []

    async def step():
        steps.append(None)
        if len(steps) < 3:
            wake.set()
        raise Unavailable("still down")

    tasks.every(3600, step, wake)
    await soon(lambda: len(steps) == 3)
    await tasks.cancel()
    assert caplog.text.count("still down") == 1


async def test_gather_leaves_nothing_running():
    slow = asyncio.ensure_future(asyncio.sleep(0.01, "slow"))
    with pytest.raises(Unavailable):
        await gather([raising(Unavailable()), slow])
    assert slow.result() == "slow"


async def test_outcomes_returns_expected_errors_and_raises_bugs():
    error = Unavailable()
    assert await outcomes([raising(error), asyncio.sleep(0, 1)]) == [error, 1]
    with pytest.raises(KeyError):
        await outcomes([raising(error), raising(KeyError())])
