"""Acknowledgements that their caller does not wait for, as plain requests."""

import asyncio
from collections.abc import Awaitable, Callable

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX
from tierlog.errors import TierlogError


class UnawaitedAcks:
    """One request is on its way at a time, and those that gather meanwhile share the next."""

    def __init__(self, store: Callable[[list[str], bool], Awaitable[None]]) -> None:
        self._store = store
        self._queued: tuple[list[str], list[str]] = [], []
        """The single ones, and the cumulative ones."""
        self._sending: asyncio.Task[None] | None = None
        self._error: TierlogError | None = None

    @property
    def full(self) -> bool:
        return sum(map(len, self._queued)) >= RECORDS_PER_REQUEST_MAX

    def add(self, ids: list[str], cumulative: bool) -> None:
        self._queued[cumulative].extend(ids)
        self._sending = self._sending or asyncio.create_task(self._send())

    def check(self) -> None:
        """Raise the first failure since the last check."""
        error, self._error = self._error, None
        if error:
            raise error

    async def flush(self) -> None:
        if self._sending:
            await asyncio.wait([self._sending])
        self.check()

    async def _send(self) -> None:
        try:
            while any(self._queued):
                for cumulative, queued in enumerate(self._queued):
                    if ids := queued[:RECORDS_PER_REQUEST_MAX]:
                        del queued[: len(ids)]
                        await self._try(ids, bool(cumulative))
        finally:
            self._sending = None

    async def _try(self, ids: list[str], cumulative: bool) -> None:
        try:
            await self._store(ids, cumulative)
        except TierlogError as error:
            error.add_note("It is the failure of an earlier ack(wait=False).")
            self._error = self._error or error
