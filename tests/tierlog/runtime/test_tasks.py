import asyncio

import pytest

from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.runtime.tasks import Signal, Tasks, ahead, gather, outcomes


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


async def counting(made, error=None):
    try:
        for number in range(3):
            await asyncio.sleep(0)
            made.append(number)
            yield number
        if error:
            raise error
    finally:
        made.append("closed")


async def test_ahead_makes_one_item_more_than_was_taken():
    made, seen = [], []
    async with ahead(counting(made)) as items:
        async for item in items:
            await asyncio.sleep(0.01)
            seen.append((item, made[-1]))
    assert seen == [(0, 1), (1, 2), (2, "closed")]


async def test_ahead_raises_an_error_after_the_items_before_it():
    seen = []
    with pytest.raises(Unavailable):
        async with ahead(counting([], Unavailable("gone"))) as items:
            async for item in items:
                seen.append(item)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("pause", [None, 0, 0.01])
async def test_ahead_leaves_nothing_running_when_its_caller_fails(pause):
    made, before = [], asyncio.all_tasks()
    with pytest.raises(KeyError):
        async with ahead(counting(made)) as items:
            await anext(items)
            if pause is not None:
                await asyncio.sleep(pause)
            raise KeyError
    assert made[-1] == "closed"
    assert asyncio.all_tasks() == before
