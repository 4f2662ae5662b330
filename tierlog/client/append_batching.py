"""Appends that are made at the same time share a request, since HTTP costs more than they do.

Only a first try is shared. Whatever it leaves open is sent alone, with the same idempotency key.
"""

import asyncio
import secrets
from dataclasses import dataclass, field

from tierlog.api.events import (
    APPENDS_PER_REQUEST_MAX,
    AppendMany,
    AppendOutcome,
    AppendOutcomes,
    KeyAppend,
)
from tierlog.api.messages import Problem
from tierlog.client import wire
from tierlog.client.session import Session
from tierlog.errors import OutcomeUnknown, TierlogError

SHARED_BYTES_MAX = 16 << 10
"""Of one append. A larger one gains little, and would keep the others waiting."""
_BUSY_REQUESTS = 4
_BUSY_LINGER_SECONDS = 0.001


@dataclass(slots=True)
class _Batch:
    idempotency_key: str = field(default_factory=lambda: secrets.token_hex(16))
    appends: list[KeyAppend] = field(default_factory=list)
    outcomes: dict[bytes, asyncio.Future[AppendOutcome | None]] = field(default_factory=dict)


class AppendBatches:
    def __init__(self, session: Session) -> None:
        self.under_way = 0
        """Requests that append, shared or not."""
        self._session = session
        self._open: dict[str, _Batch] = {}
        self._sending: set[asyncio.Task[None]] = set()

    def join(
        self, path: str, key: bytes, append: KeyAppend, size_bytes: int
    ) -> tuple[str, asyncio.Future[AppendOutcome | None] | None]:
        """The append's idempotency key, and its outcome. Without one, it is to be sent alone."""
        batch = self._open.get(path)
        if size_bytes > SHARED_BYTES_MAX or (batch and key in batch.outcomes):
            return secrets.token_hex(16), None
        if batch is None or len(batch.appends) >= APPENDS_PER_REQUEST_MAX:
            batch = self._open[path] = _Batch()
            self._sending.add(task := asyncio.create_task(self._send(path, batch)))
            task.add_done_callback(self._sending.discard)
        batch.appends.append(append)
        outcome = batch.outcomes[key] = asyncio.get_running_loop().create_future()
        return batch.idempotency_key, outcome

    async def close(self) -> None:
        await asyncio.gather(*self._sending, return_exceptions=True)

    async def _send(self, path: str, batch: _Batch) -> None:
        # Without a pause, the batch has the calls of one turn of the loop.
        if self.under_way >= _BUSY_REQUESTS:
            await asyncio.sleep(_BUSY_LINGER_SECONDS)
        if self._open.get(path) is batch:
            del self._open[path]
        answers = _in_doubt(batch, "the request was cut short")
        try:
            answers = await self._ask(path, batch)
        finally:
            for outcome, answer in zip(batch.outcomes.values(), answers, strict=True):
                if not outcome.done():
                    outcome.set_result(answer)

    async def _ask(self, path: str, batch: _Batch) -> list[AppendOutcome | None]:
        unanswered: list[AppendOutcome | None] = [None] * len(batch.appends)
        if len(unanswered) == 1:
            return unanswered
        self.under_way += 1
        try:
            body = wire.encode(AppendMany(appends=batch.appends))
            headers = {"Idempotency-Key": batch.idempotency_key}
            reply = await self._session.request(
                "POST", f"{path}/appends", None, body, headers=headers
            )
            return [*self._session.brokers.decode(reply.content, AppendOutcomes).outcomes]
        except OutcomeUnknown as error:
            return _in_doubt(batch, str(error))
        except TierlogError:
            return unanswered
        finally:
            self.under_way -= 1


def _in_doubt(batch: _Batch, why: str) -> list[AppendOutcome | None]:
    return [AppendOutcome(error=Problem(OutcomeUnknown.code, why))] * len(batch.appends)
