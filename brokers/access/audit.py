"""Writing the audit log. An action is recorded before it begins, and again when it has ended."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass

from msgspec.structs import replace

from brokers.tenants.allowance import Allowance
from metadata.store import Store, scan
from metadata.tenancy.audit import AUDIT, OK, Entry, clip, new_entry, put_entry
from tierlog.api.errors import Throttled
from tierlog.errors import TierlogError, Unavailable
from tierlog.runtime import Runtime

WAITING_MAX = 50_000
"""Entries in the metadata store. Past this, only the cluster's admins can add more."""
REFUSALS_PER_SECOND_MAX = 10
BY_HAND_PER_SECOND_MAX = 2
"""For each user."""
_BURST_SECONDS = 10
_WRITES_BETWEEN_COUNTS = 1000
_RECOUNT_SECONDS = 10
_PACED_USERS_MAX = 10_000
log = logging.getLogger(__name__)


@dataclass(slots=True)
class Note:
    """What an action learns on its way. An exception's code overrides `outcome`."""

    target: str
    detail: str
    outcome: str = OK


class Audit:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self.lost = 0
        """How many refusals and outcomes went unrecorded."""
        self._runtime = runtime
        self._store = store
        self._now = runtime.clock.monotonic
        self._sequence = itertools.count()
        self._refusals = Allowance(REFUSALS_PER_SECOND_MAX, self._now(), _BURST_SECONDS)
        self._by_hand: dict[str, Allowance] = {}
        self._uncounted = 0
        self._full_until: float | None = None

    @contextlib.asynccontextmanager
    async def action(
        self, who: str, action: str, target: str, namespace: str = "", detail: str = ""
    ) -> AsyncIterator[Note]:
        """Raises Unavailable, and runs nothing, if the action cannot be recorded.

        `namespace` is given for what a namespace's admin may do.
        """
        entry = self._entry(who, action, target=target, namespace=namespace, detail=detail)
        try:
            if namespace:
                await self._check_room()
            await self._write(entry)
        except TierlogError as error:
            raise Unavailable(f"nothing was done, since it cannot be audited: {error}") from error
        note = Note(target, detail)
        try:
            yield note
        except Exception as error:
            # Only the code: a message may quote what the caller sent.
            note.outcome = error.code if isinstance(error, TierlogError) else "internal"
            await self._end(entry, note)
            raise
        await self._end(entry, note)

    async def record(
        self, who: str, action: str, target: str, outcome: str, namespace: str = ""
    ) -> None:
        """For a refusal, which any caller can bring about at any rate. It never raises."""
        if self._refusals.debt_seconds(self._now()):
            self.lost += 1
            await asyncio.sleep(0)  # One request can bring many thousands.
            return
        self._refusals.charge(1, self._now())
        entry = self._entry(who, action, target=target, namespace=namespace, outcome=outcome)
        try:
            await self._check_room()
            await self._write(entry)
        except TierlogError as error:
            self._lose(entry, error)

    def pace(self, who: str) -> None:
        """Before an action that needs no admin's grant, so that a script cannot flood the log."""
        now = self._now()
        if len(self._by_hand) >= _PACED_USERS_MAX:
            self._by_hand.clear()
        own = self._by_hand.setdefault(who, Allowance(BY_HAND_PER_SECOND_MAX, now, _BURST_SECONDS))
        if own.debt_seconds(now):
            raise Throttled(f"the console takes {BY_HAND_PER_SECOND_MAX} changes a second")
        own.charge(1, now)

    def _entry(self, who: str, action: str, **texts: str) -> Entry:
        return new_entry(self._runtime, who, action, next(self._sequence), **texts)

    async def _end(self, begun: Entry, note: Note) -> None:
        entry = replace(
            begun, target=clip(note.target), detail=clip(note.detail), outcome=clip(note.outcome)
        )
        try:
            await self._store.transact([], [put_entry(entry)])
        except TierlogError as error:
            self._lose(entry, error)

    async def _write(self, entry: Entry) -> None:
        self._uncounted += 1
        await self._store.transact([], [put_entry(entry)])

    def _lose(self, entry: Entry, error: TierlogError) -> None:
        self.lost += 1
        log.error("the audit log may lack %r: %s", entry, error)

    async def _check_room(self) -> None:
        """A long outage of the bucket must not let a tenant fill the metadata store."""
        expired = self._full_until is not None and self._now() >= self._full_until
        if expired or self._uncounted >= _WRITES_BETWEEN_COUNTS:
            self._uncounted = 0
            if expired:
                self._full_until = self._now() + _RECOUNT_SECONDS
            waiting = sum([len(page.items) async for page in scan(self._store, AUDIT)])
            self._full_until = self._now() + _RECOUNT_SECONDS if waiting >= WAITING_MAX else None
        if self._full_until is not None:
            raise Unavailable(f"{WAITING_MAX} entries wait for an offloader to reach the bucket")
