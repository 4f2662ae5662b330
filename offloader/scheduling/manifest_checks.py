"""Looking at a few manifests at a time, so that a loss shows even if its partition is idle."""

import itertools
from collections.abc import Callable, Iterator

from offloader.context import Context
from offloader.files.manifests import checked_end
from offloader.view import View
from tierlog.cold.layout import ColdPartition
from tierlog.errors import Corrupt
from tierlog.names import PartitionId

LOOKS_PER_ROUND = 8


class ManifestChecks:
    def __init__(self, context: Context, view: View, mine: Callable[[PartitionId], bool]) -> None:
        self._context = context
        self._view = view
        self._mine = mine
        self._problems: dict[PartitionId, str] = {}
        self._rest: Iterator[PartitionId] = iter(())

    def problems(self) -> list[str]:
        return list(self._problems.values())

    def forget(self, partition: PartitionId) -> None:
        self._problems.pop(partition, None)

    async def round(self) -> None:
        """The next partitions in turn, and as many of those that were found wrong."""
        wrong = list(itertools.islice(self._problems, LOOKS_PER_ROUND))
        for partition in dict.fromkeys([*wrong, *(self._next() or self._start_over())]):
            await self._look(partition)

    def _next(self) -> list[PartitionId]:
        return list(itertools.islice(self._rest, LOOKS_PER_ROUND))

    def _start_over(self) -> list[PartitionId]:
        """At a random place, or frequent restarts would never reach the end."""
        known = list(self._view.summaries)
        first = self._context.runtime.random.randrange(len(known) or 1)
        self._rest = filter(self._mine, known[first:] + known[:first])
        return self._next()

    async def _look(self, partition: PartitionId) -> None:
        topic = self._view.topic(partition.topic_id)
        try:
            if topic and self._mine(partition):
                cold = ColdPartition(topic.namespace, *partition)
                await checked_end(self._context, cold, self._view.summary(partition))
        except Corrupt as error:
            if topic:
                self.forget(partition)  # To the back of the queue.
                name = f"{topic.namespace}/{topic.name} partition {partition.number}"
                self._problems[partition] = f"{name}: {error}"
        else:
            self.forget(partition)
