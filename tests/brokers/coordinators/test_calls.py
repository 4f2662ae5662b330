import pytest

from brokers.subscriptions.calls import SEEK
from tests.simulator.runner import require_success
from tierlog.errors import NotOwner, OutcomeUnknown


@pytest.mark.parametrize("first", [OutcomeUnknown, NotOwner])
def test_a_repeated_call_fails_as_unavailable_only_if_no_try_can_have_had_an_effect(first):
    failures = [first("at first")]

    async def fail(*_):
        raise failures.pop() if failures else NotOwner("ever after")

    async def story(world):
        await world.start()
        router = world.brokers[0].server.router
        router.ask_once = fail
        with pytest.raises(first):
            await router.ask_owner(None, SEEK, None)

    require_success(story, 0)
