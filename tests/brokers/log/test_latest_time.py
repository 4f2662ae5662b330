import random

from brokers.log.latest_time import find_latest
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX


async def search(times_ms, guesses_ms):
    asked = []

    async def first_from(least_ms):
        asked.append(least_ms)
        return next((each for each in enumerate(times_ms) if each[1] >= least_ms), None)

    return await find_latest(first_from, guesses_ms), len(asked)


async def test_it_finds_the_first_of_the_largest_whatever_it_guesses():
    draw = random.Random(1)
    for _ in range(300):
        top_ms = draw.choice([3, 1000, TIMESTAMP_MS_MAX])
        times_ms = [draw.randint(-1, top_ms) for _ in range(draw.randrange(200))]
        times_ms += draw.choice([[], [top_ms, top_ms]])
        if draw.random() < 0.5:
            times_ms.sort()
        found, count = await search(times_ms, [draw.randint(-1, 2 * top_ms) for _ in range(2)])
        largest_ms = max(times_ms, default=-1)
        assert found == ((times_ms.index(largest_ms), largest_ms) if largest_ms >= 0 else None)
        assert count <= 100


async def test_a_right_guess_takes_two_look_ups():
    assert await search(list(range(10_000)), [17, 9999]) == ((9999, 9999), 2)
