import pytest

from brokers.subscriptions.calls import REPEATABLE, SEEK
from brokers.transactions.calls import Calls
from tests.simulator.runner import require_success
from tierlog.errors import NotOwner, OutcomeUnknown


@pytest.mark.parametrize("first", [OutcomeUnknown, NotOwner])
def test_a_repeated_call_fails_as_unavailable_only_if_no_try_can_have_had_an_effect(first):
    failures = [first("at first")]

    class Failing(Calls):
        async def ask_once(self, *_):
            raise failures.pop() if failures else NotOwner("ever after")

    async def story(world):
        await world.start()
        with pytest.raises(first):
            await Failing(world.brokers[0].server, REPEATABLE).ask_owner(None, SEEK, None)

    require_success(story, 0)
