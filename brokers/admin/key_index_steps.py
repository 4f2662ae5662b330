"""Leading a topic through the stages in which its key index is turned on or off.

One broker, chosen by hashing, does it. All its writes require that the topic is unchanged, so any
other can go on, or work beside it. The architecture's page has the steps.
"""

import logging

from msgspec.structs import replace

from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.ownership.routing import Logs
from metadata.cluster.nodes import choose
from metadata.store import Put, Unchanged
from metadata.topics.backfills import ENDED, load_backfills
from metadata.topics.key_indexing import KeyCheck, LoadedCheck, check_key_of, load_checks
from metadata.topics.partitions import load_partitions
from metadata.topics.topic import Topic, load_topic, topic_key, with_config
from tierlog import formats
from tierlog.api.key_index import CHANGING
from tierlog.cold.catalog import KeyIndexing, NamesRecord
from tierlog.cold.documents import fetch_document
from tierlog.cold.layout import names_key
from tierlog.errors import TierlogError
from tierlog.runtime.tasks import Signal, each_of, in_parallel, outcomes

_ROUND_SECONDS = 0.5
log = logging.getLogger(__name__)


class KeyIndexSteps:
    def __init__(self, context: LogContext, topics: Catalog, owners: Owners, logs: Logs) -> None:
        self._context = context
        self._store = context.store
        self._topics = topics
        self._owners = owners
        self._logs = logs
        self._changing: dict[str, Topic] = {}
        self._wake = Signal()

    def start(self) -> None:
        self._topics.cache.listeners.append(self._topic_changed)
        for name, topic in self._topics.cache.values.items():
            self._topic_changed(name, None, topic)
        self._context.tasks.spawn(self._run())

    def _topic_changed(self, name: str, _: Topic | None, new: Topic | None) -> None:
        self._changing.pop(name, None)
        if new and new.key_index in CHANGING:
            self._changing[name] = new
            self._wake.set()

    async def _run(self) -> None:
        reported: set[str] = set()
        while True:
            own = [topic for topic in self._changing.values() if self._leads(topic)]
            results = zip(own, await each_of(own, self._advance, outcomes), strict=True)
            problems = {f"{t.name!r}: {e}" for t, e in results if isinstance(e, TierlogError)}
            for problem in sorted(problems - reported):
                log.warning("cannot go on with the key index of %s", problem)
            reported = problems
            await self._wake.wait(_ROUND_SECONDS if self._changing else None)

    def _leads(self, topic: Topic) -> bool:
        return choose(topic.id, self._context.pool.nodes.brokers) == str(self._owners.id)

    async def _advance(self, seen: Topic) -> None:
        topic, revision = await load_topic(self._store, seen.namespace, seen.name)
        same_topic = Unchanged(topic_key(topic.namespace, topic.name), revision)
        if (indexing := topic.key_indexing) is None or indexing.stage in ("on", "refused"):
            return
        if indexing.stage == "ending":
            new = await self._after_ending(topic)
        else:
            new = await self._after_checks(topic, indexing, same_topic)
        if new != topic:
            await self._store.transact([same_topic], [Put(same_topic.key, formats.encode(new))])

    async def _after_checks(
        self, topic: Topic, indexing: KeyIndexing, same_topic: Unchanged
    ) -> Topic:
        loaded = await load_checks(self._store, topic)
        checks = {n: each.check for n, each in loaded.items() if each.check.indexing == indexing}
        is_done = sum(each.is_done for each in checks.values()) == topic.partitions
        is_misplaced = any(each.misplaced_records for each in checks.values())
        # While producers are being refused, it does not wait for the whole count.
        if is_misplaced and (is_done or indexing.stage == "indexing"):
            refused = indexing._replace(stage="refused")
            return replace(with_config(topic, {"key.index": None}), key_indexing=refused)
        if is_done and indexing.stage == "checking":
            return replace(topic, key_indexing=indexing._replace(stage="indexing"))
        if is_done:
            return replace(topic, key_indexing=indexing._replace(stage="on"))
        missing = [number for number in range(topic.partitions) if number not in checks]
        if missing and not await has_backfill(self._context, topic):
            records = await load_partitions(self._store, [topic.partition(n) for n in missing])
            await in_parallel(
                self._ask(topic, indexing, same_topic, number, loaded.get(number), bool(revision))
                for number, (_, revision) in zip(missing, records, strict=True)
            )
        return topic

    async def _ask(
        self,
        topic: Topic,
        indexing: KeyIndexing,
        same_topic: Unchanged,
        number: int,
        old: LoadedCheck | None,
        was_used: bool,
    ) -> None:
        """Whoever takes a partition from now on knows of the stage, so an unused one is no risk."""
        end_offset = await self._logs.seal_at_stage(topic, number) if was_used else 0
        check = KeyCheck(indexing=indexing, partitions=topic.partitions, end_offset=end_offset)
        if old and old.check.indexing.id == indexing.id:
            check = replace(check, checked_offset=old.check.checked_offset)
        key = check_key_of(topic.partition(number))
        unchanged = [same_topic, Unchanged(key, old.revision if old else 0)]
        await self._store.transact(unchanged, [Put(key, formats.encode(check))])

    async def _after_ending(self, topic: Topic) -> Topic:
        """Misplaced keys are refused until no owner would trust the index, and no restore."""
        objects, key = self._context.cold.objects, names_key(topic.namespace, topic.name)
        found = await fetch_document(objects, key, NamesRecord)
        named = found.document.topic if found else None
        if not named or (named.id, named.key_indexing) != (topic.id, topic.key_indexing):
            return topic
        records = await load_partitions(self._store, topic.partition_ids())
        used = (number for number, (_, revision) in enumerate(records) if revision)
        await in_parallel(self._logs.seal_at_stage(topic, number) for number in used)
        return replace(topic, key_indexing=None)


async def has_backfill(context: LogContext, topic: Topic) -> bool:
    """Its files pass no owner. One that begins after the setting has changed goes by it."""
    latest = (await load_backfills(context.store, topic.id)).record.latest
    return latest is not None and latest.stage not in ENDED
