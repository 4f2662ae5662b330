"""When calls to bookies wait for more entries, on virtual time."""

import asyncio

from bookies.client.linger import REST_SECONDS_MAX, WAIT_SECONDS_MAX, Linger
from tests.simulator.loop import VirtualLoop

CALL_SECONDS = 0.0005
TURN_AROUND_SECONDS = 0.00005


class Bookie:
    """It takes one call at a time, as an outbox sees to."""

    def __init__(self):
        self.linger = Linger()
        self.calls = []
        self._held, self._busy = [], False

    async def write(self):
        """Returns how long that took."""
        loop = asyncio.get_running_loop()
        began, written = loop.time(), loop.create_future()
        self.linger.batch_began()
        self._held.append(written)
        self._flush_soon()
        await written
        return loop.time() - began

    def _flush_soon(self):
        if self._held and not self._busy:
            self._busy = True
            self.linger.then(self._flush)

    def _flush(self):
        call, self._held = self._held, []
        self.calls.append(len(call))
        asyncio.get_running_loop().call_later(CALL_SECONDS, self._answer, call)

    def _answer(self, call):
        for written in call:
            self.linger.batches_ended(1)
            written.set_result(None)
        self._busy = False
        self._flush_soon()


def run(*writers):
    """The sizes of the calls, and how long each write waited. A writer is a list of pauses."""
    bookie, waits = Bookie(), []

    async def write(pauses):
        for seconds in pauses:
            await asyncio.sleep(seconds)
            waits.append(await bookie.write() - CALL_SECONDS)

    async def story():
        await asyncio.gather(*map(write, writers))

    VirtualLoop().run(story())
    return bookie.calls, waits


def test_a_lone_writer_never_waits():
    calls, waits = run([0, 0, 0.001, 5, 0])
    assert calls == [1] * 5
    assert max(waits) < 1e-9


def test_writes_that_are_in_flight_together_come_to_share_one_call():
    calls, _ = run(*([TURN_AROUND_SECONDS * number] * 20 for number in range(1, 6)))
    assert calls == [1, *[5] * 19, 4]


def test_a_writer_that_does_not_return_delays_the_others_once():
    _, waits = run([0] * 3, [0] * 20)
    assert [round(wait, 6) for wait in waits if wait > 1e-9] == [WAIT_SECONDS_MAX]


def test_waits_in_vain_become_rare():
    seconds = 10 * REST_SECONDS_MAX
    busy, rare = [0] * round(seconds / CALL_SECONDS), [0.01] * round(seconds / 0.01)
    _, waits = run(busy, rare)
    assert 0 < sum(wait > WAIT_SECONDS_MAX / 2 for wait in waits) < 30


def test_a_hurried_call_does_not_wait():
    async def story():
        bookie = Bookie()
        await asyncio.gather(bookie.write(), bookie.write())
        writing = asyncio.ensure_future(bookie.write())
        await asyncio.sleep(TURN_AROUND_SECONDS)
        bookie.linger.hurry()
        assert await writing < CALL_SECONDS + 2 * TURN_AROUND_SECONDS

    VirtualLoop().run(story())
