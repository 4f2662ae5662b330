"""Running one seed."""

import logging
from typing import NamedTuple

from tests.simulator.world import World


class Outcome(NamedTuple):
    failure: Exception | None
    trace: int
    steps: int
    seconds: float
    notes: list[str]


class _Notes(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        self._world.note(f"{record.name}: {record.getMessage()}")


def simulate(scenario, seed):
    world, failure, root = World(seed), None, logging.getLogger()
    handlers, root.handlers = root.handlers, [_Notes(world)]
    notes = []

    async def run():
        try:
            await scenario(world)
        finally:
            notes.extend(world.notes)

    try:
        world.run(run())
    except Exception as error:
        failure = error
    finally:
        root.handlers = handlers
    return Outcome(failure, world.trace, world.loop.steps, world.loop.now, notes)


def require_success(scenario, seed):
    """Raise the run's failure, with the story that led to it."""
    outcome = simulate(scenario, seed)
    if outcome.failure:
        outcome.failure.add_note("\n".join([f"seed {seed}:", *outcome.notes[-80:]]))
        raise outcome.failure
