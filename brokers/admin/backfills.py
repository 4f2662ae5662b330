"""A broker's part in a backfill: to begin it, and to decide it. The offloader does the rest."""

import asyncio
import contextlib
from collections.abc import Sequence

from msgspec.structs import replace

from brokers.admin.partitions import Partitions
from brokers.log.context import LogContext
from brokers.log.takeover import retire
from brokers.ownership.owners import Owners
from brokers.tenants.service import Tenants
from metadata.store import Unchanged
from metadata.topics.backfills import (
    ENDED,
    UNDECIDED,
    Backfill,
    Backfills,
    LoadedBackfills,
    abort_backfill,
    advance_backfill,
    load_backfills,
    swap_backfills,
    update_backfill,
)
from metadata.topics.manifest_summaries import load_summary
from metadata.topics.partitions import load_partitions
from metadata.topics.settings import UNLIMITED, TopicSettings
from metadata.topics.topic import Mirrored, Terminated, Topic, UnknownTopic, load_topic, topic_key
from tierlog import formats
from tierlog.api import backfills as api
from tierlog.api.errors import Throttled
from tierlog.api.messages import Offload, PartitionState
from tierlog.errors import AlreadyExists, Fenced, Invalid, NotFound, Unavailable
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX
from tierlog.runtime.tasks import in_parallel

SILENT_SECONDS = 5 * api.HEARTBEAT_SECONDS
"""After so long without a word from its driver, a backfill gives way to a new one."""
_WAIT_SECONDS_MAX = 2 * SILENT_SECONDS
_POLL_SECONDS_MIN, _POLL_SECONDS_MAX = 0.01, 0.25
_WRITERS_CHECK_MS = 30_000


class BackfillAdmin:
    def __init__(
        self, context: LogContext, owners: Owners, partitions: Partitions, tenants: Tenants
    ) -> None:
        self._context = context
        self._store = context.store
        self._clock = context.runtime.clock
        self._owners = owners
        self._partitions = partitions
        self._tenants = tenants

    async def begin(self, topic: Topic, new: api.NewBackfill) -> api.Backfill:
        formats.require(2, self._context.format.current, "a backfill")
        old = await self._wait_for_turn(topic, new.id)
        if (latest := old.record.latest) and latest.id == new.id:
            return _with_plan(topic, old.record, latest)
        if topic.mirror:
            raise Mirrored.of(topic)
        if topic.settings.terminated:
            raise Terminated.of(topic)
        states = await self._partitions.states(topic)
        has_records = await self._has_records(topic, states)
        if has_records and (repeated := _check_addition(topic, old.record, new)):
            return repeated
        self._check_quota(topic)
        # The files must follow all that is there, and the store must name the topic.
        await self._partitions.offload(
            topic, Offload(evict=True, timeout_seconds=_WAIT_SECONDS_MAX)
        )
        now_ms, ends = self._clock.now_ms(), tuple(each.end_offset for each in states)
        begun = Backfill(
            id=new.id, stage="open", first_offsets=ends, began_ms=now_ms, heard_ms=now_ms
        )
        if problem := await self._find_writes(topic, begun):
            raise Invalid(problem)
        _, same_topic = await self._current(topic)
        record = replace(old.record, latest=begun)
        if not await swap_backfills(self._store, old, record, [same_topic]):
            raise Unavailable(f"topic {topic.name!r} has just changed; try again")
        return _with_plan(topic, record, begun)

    async def heartbeat(self, topic: Topic, backfill_id: str) -> api.Backfill:
        """Now and then it looks for writes, so that a job which cannot commit ends early."""
        now_ms, before = self._clock.now_ms(), (await load_backfills(self._store, topic.id)).record
        record = await update_backfill(
            self._store, topic.id, backfill_id, UNDECIDED, lambda old: replace(old, heard_ms=now_ms)
        )
        if (old := before.latest) and (old.id, old.stage) == (backfill_id, "open"):
            is_due = old.heard_ms // _WRITERS_CHECK_MS < now_ms // _WRITERS_CHECK_MS
            if is_due and (problem := await self._find_writes(topic, old)):
                record = await abort_backfill(self._store, topic.id, backfill_id, problem)
        return _describe(record, backfill_id)

    async def abort(self, topic: Topic, backfill_id: str) -> api.Backfill:
        record = await abort_backfill(self._store, topic.id, backfill_id, api.GIVEN_UP)
        return _describe(record, backfill_id)

    async def commit(
        self, topic: Topic, backfill_id: str, commit: api.BackfillCommit
    ) -> api.Backfill:
        """It waits for a while only. Any broker can go on from where another has stopped."""

        def submitted(old: Backfill) -> Backfill:
            if len(commit.records) != len(old.first_offsets) or not any(commit.records):
                raise Invalid(f"records takes {len(old.first_offsets)} counts, not all of them 0")
            return replace(
                old,
                stage="checking",
                records=commit.records,
                fingerprint=commit.fingerprint,
                unknown_schema_ids=commit.unknown_schema_ids,
            )

        await update_backfill(self._store, topic.id, backfill_id, ["open"], submitted)
        began = self._clock.monotonic()
        while True:
            loaded = await load_backfills(self._store, topic.id)
            shown, latest = _describe(loaded.record, backfill_id), loaded.record.latest
            if latest is None or shown.state in ENDED:
                return shown
            if latest.stage in ("checked", "holding"):
                await self._decide(topic, latest)
            if not await self._pause(began):
                self._check_attended()
                return shown

    async def _decide(self, topic: Topic, backfill: Backfill) -> None:
        store, (topic, same_topic) = self._store, await self._current(topic)
        if backfill.stage == "checked":
            # Before the hold, so that a producer which is at work is not disturbed.
            if problem := self._obstacle(topic, backfill, await self._ends(topic)):
                await abort_backfill(store, topic.id, backfill.id, problem)
            else:
                await advance_backfill(store, topic.id, backfill, "holding")
            return
        await self._owners.rollback_check.require()
        try:
            await in_parallel(retire(self._context, each) for each in topic.partition_ids())
        except Fenced as error:
            raise Unavailable("another broker is deciding the same backfill") from error
        # Every owner is fenced, and no broker can become one, so these ends are final.
        records = [each.record for each in await load_partitions(store, topic.partition_ids())]
        loaded = await load_backfills(store, topic.id)
        latest = loaded.record.latest
        if latest is None or (latest.id, latest.stage) != (backfill.id, "holding"):
            return
        ends = [record.next_offset for record in records]
        if problem := self._obstacle(topic, backfill, ends):
            await abort_backfill(store, topic.id, backfill.id, problem)
        else:
            committed = replace(loaded.record, latest=replace(latest, stage="committed"))
            await swap_backfills(store, loaded, committed, [same_topic])

    async def _wait_for_turn(self, topic: Topic, backfill_id: str) -> LoadedBackfills:
        began = self._clock.monotonic()
        while True:
            loaded = await load_backfills(self._store, topic.id)
            other = loaded.record.latest
            if other is None or other.id == backfill_id or other.stage in ENDED:
                return loaded
            is_undecided = other.stage in UNDECIDED
            if is_undecided and other.heard_ms + SILENT_SECONDS * 1000 < self._clock.now_ms():
                problem = "its driver fell silent, and another backfill took its place"
                await abort_backfill(self._store, topic.id, other.id, problem)
            elif not await self._pause(began):
                self._check_attended()
                kind = AlreadyExists if is_undecided else Unavailable
                raise kind(f"another backfill of topic {topic.name!r} is under way")

    async def _pause(self, began: float) -> bool:
        """False once the caller has waited long enough."""
        waited = self._clock.monotonic() - began
        await asyncio.sleep(min(max(waited / 20, _POLL_SECONDS_MIN), _POLL_SECONDS_MAX))
        return waited < _WAIT_SECONDS_MAX

    def _check_attended(self) -> None:
        if not self._context.pool.nodes.offloaders:
            raise Unavailable("no offloader is running: start `tierlog offloader`")

    def _check_quota(self, topic: Topic) -> None:
        with contextlib.suppress(Throttled):  # The rates are for what passes through the brokers.
            self._tenants.check_write(topic.namespace)

    async def _current(self, topic: Topic) -> tuple[Topic, Unchanged]:
        current, revision = await load_topic(self._store, topic.namespace, topic.name)
        if current.id != topic.id:
            raise UnknownTopic(f"topic {topic.name!r} was deleted and made anew meanwhile")
        return current, Unchanged(topic_key(topic.namespace, topic.name), revision)

    async def _has_records(self, topic: Topic, states: Sequence[PartitionState]) -> bool:
        """A restore may have raised the offsets of a partition that has none."""
        for each in states:
            if each.end_offset > each.hot_offset:
                return True
            if each.end_offset > each.start_offset:
                summary = await load_summary(self._store, topic.partition(each.partition))
                if summary.record.rows:
                    return True
        return False

    async def _ends(self, topic: Topic) -> list[int]:
        return [each.end_offset for each in await self._partitions.states(topic)]

    async def _find_writes(self, topic: Topic, backfill: Backfill) -> str:
        return _moved(topic, backfill, await self._ends(topic))

    def _obstacle(self, topic: Topic, backfill: Backfill, ends: Sequence[int]) -> str:
        if topic.mirror:
            return str(Mirrored.of(topic))
        if topic.settings.terminated:
            return str(Terminated.of(topic))
        try:
            self._check_quota(topic)
        except Invalid as refusal:
            return str(refusal)
        return _moved(topic, backfill, ends)


def _moved(topic: Topic, backfill: Backfill, ends: Sequence[int]) -> str:
    if topic.partitions != len(backfill.first_offsets):
        return f"topic {topic.name!r} got more partitions during the backfill"
    for number, (first, end) in enumerate(zip(backfill.first_offsets, ends, strict=True)):
        if first != end:
            return (
                f"partition {number} of topic {topic.name!r} was written to during the backfill: "
                "stop the topic's producers, or load the history into a new topic"
            )
    return ""


def _check_addition(topic: Topic, record: Backfills, new: api.NewBackfill) -> api.Backfill | None:
    """For a topic that has records. Returns the earlier backfill that this one repeats, if any."""
    if record.receipts and new.fingerprint is None:
        raise api.FingerprintNeeded(f"topic {topic.name!r} holds a backfill: give a fingerprint")
    for receipt in record.receipts:
        if receipt.fingerprint == new.fingerprint:
            return api.Backfill(id=receipt.id, state="done", records=receipt.records)
    if not new.append:
        raise api.TopicHasRecords(
            f"topic {topic.name!r} has records, and these rows would follow them as each key's "
            "latest: load them into a new topic, or pass append=True if they are the newer ones"
        )
    return None


def _describe(record: Backfills, backfill_id: str) -> api.Backfill:
    latest = record.latest
    if latest is None or latest.id != backfill_id:
        if receipt := record.receipt(backfill_id):
            return api.Backfill(id=backfill_id, state="done", records=receipt.records)
        raise NotFound(
            f"the topic has no backfill {backfill_id[:32]!r}: it was given up for another, or the "
            "cluster was restored"
        )
    shown = api.Backfill(id=latest.id, state="open", records=sum(latest.records))
    if latest.stage in ("aborting", "aborted"):
        return api.Backfill(id=latest.id, state="aborted", problem=latest.problem)
    if latest.stage in UNDECIDED:
        return shown
    return replace(shown, state="done" if latest.stage == "done" else "committed")


def _with_plan(topic: Topic, record: Backfills, backfill: Backfill) -> api.Backfill:
    plan = api.BackfillPlan(
        topic_id=topic.id,
        first_offsets=backfill.first_offsets,
        arrival_ms=backfill.began_ms,
        rules=_rules(topic.settings, backfill.began_ms),
    )
    return replace(_describe(record, backfill.id), plan=plan)


def _rules(settings: TopicSettings, now_ms: int) -> api.RecordRules:
    either_ms, expires = settings.timestamp_difference_max_ms, settings.expires
    return api.RecordRules(
        indexes_keys=settings.indexes_keys,
        bounded_text=settings.bounded_text,
        validates_values=settings.validates_values,
        log_append_time=settings.timestamp_type == "LogAppendTime",
        record_bytes_max=settings.max_message_bytes,
        earliest_ms=max(now_ms - min(settings.timestamp_before_max_ms, either_ms), 0),
        latest_ms=min(now_ms + min(settings.timestamp_after_max_ms, either_ms), TIMESTAMP_MS_MAX),
        retention_ms=settings.retention_ms
        if expires and settings.retention_ms != UNLIMITED
        else None,
    )
