"""Mending the Iceberg tables that have an earlier format, lay in another place, or Glue lacks.

A table that changes mends itself. The others are looked at whenever an offloader starts or leaves,
until one round has begun at this place, in a cluster that no server of that release can join.
"""

from collections.abc import Callable
from typing import Annotated

from metadata.store import Put
from offloader.agenda import Agenda
from offloader.context import Context
from offloader.view import View
from tierlog import formats
from tierlog.errors import TierlogError

MENDED_KEY = "iceberg-mended"
_WORK = "mending of the Iceberg tables"


class Mended(formats.Stored, frozen=True, kw_only=True):
    store_url: str
    glue_prefix: Annotated[str, formats.Since(2)] = ""


class TableMender:
    def __init__(self, context: Context, view: View, mine: Callable[[str], bool]) -> None:
        self._context = context
        self._view = view
        self._seen: dict[str, int] = {}
        """By topic id, the cluster's format when its table was looked at."""
        self.agenda = Agenda[str](context.runtime.clock, self._visit, mine, str, 1)

    def plan(self) -> None:
        self._seen.clear()
        self.agenda.want(_WORK)

    async def _visit(self, _: str) -> None:
        context, view = self._context, self._view
        if context.tables is None:
            return
        done = Mended(store_url=context.objects.url, glue_prefix=context.config.glue_prefix)
        item = await context.store.get(MENDED_KEY)
        if item and item.value == formats.encode(done):
            return
        cluster_format, failure = context.format.current, None
        for topic_id in [*view.topics, *view.deleted]:
            topic, is_seen = view.topic(topic_id), self._seen.get(topic_id) == cluster_format
            if topic and not is_seen and any(map(view.partition, topic.partition_ids())):
                try:
                    await context.tables.mend(topic)
                    self._seen[topic_id] = cluster_format
                except TierlogError as error:
                    failure = error  # One damaged table must not hold up the others.
        if failure:
            raise failure
        if cluster_format >= 2:
            await context.store.transact([], [Put(MENDED_KEY, formats.encode(done))])
        self._seen.clear()
