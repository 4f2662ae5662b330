"""An offload or a compaction that its caller does not wait for, and asks after on any broker."""

from typing import Literal, NamedTuple

from brokers.admin.partitions import Partitions
from brokers.calls import Calls
from metadata.topics.topic import Topic
from tierlog.api.messages import Offload
from tierlog.errors import AlreadyExists, TierlogError, Unavailable
from tierlog.runtime import Clock
from tierlog.runtime.rpc import Method
from tierlog.runtime.tasks import Tasks

CHORES_MAX = 1000
"""That one broker remembers. Those that have ended make room for new ones."""


class Chore(NamedTuple):
    topic_id: str
    kind: Literal["offload", "compaction"]


class Progress(NamedTuple):
    began_ms: int
    has_ended: bool = False
    problem: str = ""


PROGRESS = Method("chores.progress", Chore, list[Progress])


class Chores:
    """A broker that stops forgets its own, though an offloader still does the work."""

    def __init__(self, clock: Clock, tasks: Tasks, calls: Calls, partitions: Partitions) -> None:
        self._clock = clock
        self._tasks = tasks
        self._calls = calls
        self._partitions = partitions
        self._known: dict[Chore, Progress] = {}
        calls.serve(PROGRESS, self._progress_here)

    async def progress(self, chore: Chore) -> Progress | None:
        """Of the latest."""
        answers, silent = await self._calls.ask_all(PROGRESS, chore)
        if silent:
            raise Unavailable(f"{silent} of the brokers did not answer; try again")
        return max((each for some in answers for each in some), default=None)

    async def begin(self, topic: Topic, chore: Chore) -> None:
        known = await self.progress(chore), self._known.get(chore)
        if any(each and not each.has_ended for each in known):
            raise AlreadyExists(f"the {chore.kind} of topic {topic.name!r} is running already")
        self._known.pop(chore, None)
        if len(self._known) >= CHORES_MAX:
            ended = next((key for key, each in self._known.items() if each.has_ended), None)
            if ended is None:
                raise Unavailable(f"this broker has {CHORES_MAX} offloads and compactions running")
            del self._known[ended]
        self._known[chore] = Progress(self._clock.now_ms())
        self._tasks.spawn(self._run(topic, chore))

    async def _run(self, topic: Topic, chore: Chore) -> None:
        problem = ""
        try:
            await self._partitions.offload(topic, Offload(compact=chore.kind == "compaction"))
        except TierlogError as error:
            problem = str(error)
        self._known[chore] = self._known[chore]._replace(has_ended=True, problem=problem)

    async def _progress_here(self, chore: Chore) -> list[Progress]:
        return [self._known[chore]] if chore in self._known else []
