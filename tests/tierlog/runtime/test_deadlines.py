import asyncio

from tests.simulator.loop import VirtualLoop
from tierlog.runtime.deadlines import LATE_SECONDS_MAX, Deadlines


def expiries(story):
    """The key and the time of each, within a minute."""
    loop, found = VirtualLoop(), []

    async def run():
        await story(Deadlines(lambda key: found.append((key, loop.time()))))
        await asyncio.sleep(60)

    loop.run(run())
    return found


def test_each_key_expires_once_and_on_time_in_whatever_order_they_come():
    due = {"late": 30, "early": 1, "just after": 1.001, "just before": 0.999, "between": 7}

    async def story(deadlines):
        for key, deadline in due.items():
            deadlines.add(key, deadline)

    found = expiries(story)
    assert sorted(key for key, _ in found) == sorted(due)
    assert all(due[key] <= time <= due[key] + LATE_SECONDS_MAX for key, time in found)


def test_a_key_that_is_done_in_time_does_not_expire_and_the_next_still_does():
    async def story(deadlines):
        deadlines.add("done", 1)
        deadlines.add("forgotten", 2)
        deadlines.discard("done")

    assert expiries(story) == [("forgotten", 2)]


def test_it_can_be_used_again_after_it_is_cleared():
    async def story(deadlines):
        deadlines.add("cleared", 1)
        deadlines.clear()
        deadlines.add("later", 5)

    assert expiries(story) == [("later", 5)]
