"""Showing how far a topic's key index is, and which records rule it out."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from brokers.admin.key_index_steps import has_backfill
from brokers.log.context import LogContext
from brokers.memory.decoding import inspect
from brokers.ownership.routing import Logs
from metadata.topics.key_indexing import KeyCheck, load_checks
from metadata.topics.topic import Topic
from tierlog.api.events import KEY_BYTES_MAX
from tierlog.api.key_index import KeyIndex, MisplacedKey, MisplacedRecords
from tierlog.api.messages import to_data
from tierlog.api.partitioner import partition_for
from tierlog.errors import OffsetOutOfRange
from tierlog.records.plain import iterate_records
from tierlog.runtime.network import Buffer

MISPLACED_SHOWN_MAX = 20


class KeyIndexes:
    def __init__(self, context: LogContext, logs: Logs) -> None:
        self._context = context
        self._logs = logs

    async def describe(self, topic: Topic) -> KeyIndex:
        shown, indexing = KeyIndex(topic=topic.name, state=topic.key_index), topic.key_indexing
        if indexing is None or indexing.stage == "on":
            return shown
        if indexing.stage == "ending":
            return replace(shown, problem=self._lack_of_offloaders())
        loaded = sorted((await load_checks(self._context.store, topic)).items())
        checks = {n: each.check for n, each in loaded if each.check.indexing.id == indexing.id}
        misplaced = [
            MisplacedRecords(
                partition=number,
                records=check.misplaced_records,
                last_offset=check.last_misplaced_offset,
            )
            for number, check in checks.items()
            if check.misplaced_records
        ]
        if indexing.stage == "refused":
            keys = await self._misplaced_keys(topic, checks)
            return replace(shown, misplaced=misplaced, misplaced_keys=keys)
        begun = {number: check for number, check in checks.items() if check.indexing == indexing}
        percent = sum(check.percent for check in begun.values()) // topic.partitions
        problem = self._lack_of_offloaders() or await self._problem(topic, begun)
        return replace(shown, percent=percent, problem=problem, misplaced=misplaced)

    def _lack_of_offloaders(self) -> str:
        is_attended = self._context.pool.nodes.offloaders
        return "" if is_attended else "no offloader is running: start `tierlog offloader`"

    async def _problem(self, topic: Topic, checks: Mapping[int, KeyCheck]) -> str:
        for number, check in checks.items():
            if check.problem:
                return f"partition {number}: {check.problem}"
        if len(checks) == topic.partitions:
            return ""
        if await has_backfill(self._context, topic):
            return "it waits for a backfill to end"
        return "it waits for the partitions' owners"

    async def _misplaced_keys(
        self, topic: Topic, checks: Mapping[int, KeyCheck]
    ) -> list[MisplacedKey]:
        """From each partition in turn. They are read from the log, so no erased one is shown."""
        noted = ([(n, offset) for offset in each.misplaced_offsets] for n, each in checks.items())
        places = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*noted)))
        found: dict[tuple[int, bytes], MisplacedKey] = {}
        for number, offset in itertools.islice(places, MISPLACED_SHOWN_MAX):
            if (key := await self._key_at(topic, number, offset)) is not None:
                own = partition_for(key, checks[number].partitions)
                data = to_data(key[:KEY_BYTES_MAX])
                shown = MisplacedKey(key=data, partition=number, offset=offset, belongs_in=own)
                found.setdefault((number, key[:KEY_BYTES_MAX]), shown)
        return sorted(found.values(), key=lambda each: (each.partition, each.offset))

    async def _key_at(self, topic: Topic, number: int, offset: int) -> bytes | None:
        context = self._context
        with contextlib.suppress(OffsetOutOfRange):
            batches = (await self._logs.read(topic, number, offset, 1)).batches
            with context.budget.for_read(topic.namespace) as memory:
                return await inspect(context.runtime.blocking, memory, _key_in, batches, offset)
        return None


def _key_in(batches: Sequence[Buffer], offset: int) -> bytes | None:
    records = (record for data in batches for record in iterate_records(data, offset))
    record = next((each for each in records if each.offset >= offset), None)
    return record.key if record and record.offset == offset else None
