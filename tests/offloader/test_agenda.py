import asyncio

import pytest

from offloader.agenda import SLOW_FAILURE_SECONDS, Agenda
from tests.simulator.runner import require_success
from tierlog.errors import Unavailable
from tierlog.runtime.tasks import Tasks


@pytest.mark.parametrize(("seconds", "failures"), [(1, 2), (SLOW_FAILURE_SECONDS + 1, 1)])
def test_a_problem_is_two_quick_failures_or_one_slow_one(seconds, failures):
    async def scenario(world):
        seen = []

        async def visit(key):
            seen.append(agenda.problems())
            await asyncio.sleep(seconds)
            if len(seen) <= failures:
                raise Unavailable("no answer")

        agenda, tasks = Agenda(world.clock, visit, bool, str, 1), Tasks()
        agenda.want("work")
        tasks.spawn(agenda.run(tasks))
        await asyncio.sleep(60)
        await tasks.cancel()
        assert seen == [*[[]] * failures, ["work: no answer"]]
        assert agenda.problems() == []

    require_success(scenario, 0)
