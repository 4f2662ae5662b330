"""Numbers a writer's batches, so that a batch that is sent again is stored only once."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import TYPE_CHECKING, TypeVar

from tierlog.api.messages import Producer, ProducerId
from tierlog.errors import Invalid, OutcomeUnknown

if TYPE_CHECKING:
    from tierlog.client.session import Session

T = TypeVar("T")

PARTITIONS_MAX = 20_000
_SEQUENCES = 2**31
_FORGOTTEN = ("unknown_producer", "out_of_order_sequence")
"""The codes with which a partition refuses a producer that it does not remember."""


class Sequencer:
    """Partitions start with one producer id between them, since each counts for itself."""

    def __init__(self) -> None:
        self._first_id: asyncio.Task[int] | None = None
        self._next: dict[Hashable, Producer | None] = {}
        """None for a partition that needs an id of its own."""

    async def first_id(self, session: "Session") -> int:
        asked = self._first_id
        if asked is None or (asked.done() and (asked.cancelled() or asked.exception())):
            asked = self._first_id = asyncio.create_task(_new_id(session))
        return await asked

    async def send(
        self,
        session: "Session",
        partition: Hashable,
        record_count: int,
        post: Callable[[Producer], Awaitable[T]],
    ) -> T:
        """Repeats `post` until it is settled. A partition takes one call at a time."""

        async def send_as(producer: Producer) -> T:
            # Should this batch stay in doubt, the next one must not pass for its retry.
            self._next[partition] = None
            try:
                reply = await session.retrying(lambda: post(producer))
            except Invalid:
                self._next[partition] = producer
                raise
            sequence = (producer.sequence + record_count) % _SEQUENCES
            self._next[partition] = Producer(id=producer.id, sequence=sequence)
            return reply

        if partition not in self._next:
            if len(self._next) >= PARTITIONS_MAX:
                self._next, self._first_id = {}, None  # The dropped partitions have seen that id.
            self._next[partition] = Producer(id=await self.first_id(session), sequence=0)
        if known := self._next[partition]:
            try:
                return await send_as(known)
            except Invalid as error:
                if error.code not in _FORGOTTEN:
                    raise
        return await send_as(Producer(id=await _new_id(session), sequence=0))


async def _new_id(session: "Session") -> int:
    """An id that is lost on the way is never used, so for the caller this only reads."""
    try:
        return (await session.call("POST", "/v1/producers", ProducerId, retry=True)).id
    except OutcomeUnknown as error:
        raise session.brokers.unreachable(str(error)) from error
