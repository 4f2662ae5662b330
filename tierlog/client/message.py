"""A subscription's message, and which redriven ones a cumulative acknowledgement must name."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field

from tierlog.api.messages import from_data
from tierlog.api.subscriptions import Delivered
from tierlog.client.records import Record


@dataclass(frozen=True, slots=True, kw_only=True)
class Message(Record):
    """`delivery_count` is 1, plus the number of deliveries that failed before.

    `reason` says why the last of those failed, if that is known. A `redriven` message has been a
    dead letter, and counts from 1 again.
    """

    id: str
    delivery_count: int
    reason: str | None = None
    redriven: bool = False
    _turn: int = field(default=0, repr=False, compare=False)


class Arrivals:
    """A redriven message comes after later offsets, so only its consumer knows the order."""

    def __init__(self) -> None:
        self.are_ordered = False
        self._turns = itertools.count(1)
        self._redriven: dict[str, Message] = {}

    def add(self, delivered: Delivered) -> Message:
        """In the order in which the program gets them."""
        message = Message(
            id=delivered.id,
            delivery_count=delivered.delivery_count,
            reason=delivered.reason,
            redriven=delivered.redriven,
            partition=delivered.partition,
            offset=delivered.offset,
            timestamp=delivered.timestamp_ms,
            key=from_data(delivered.key),
            value=from_data(delivered.value),
            headers=[(header.key, from_data(header.value)) for header in delivered.headers],
            _turn=next(self._turns),
        )
        if message.redriven and self.are_ordered:
            self._redriven[message.id] = message
        return message

    def redriven_up_to(self, messages: Iterable[Message]) -> tuple[Message, ...]:
        """Those not settled yet that came no later than one of these, in its partition."""
        if not self._redriven:
            return ()
        last = {each.partition: each._turn for each in sorted(messages, key=lambda m: m._turn)}
        return tuple(m for m in self._redriven.values() if m._turn <= last.get(m.partition, 0))

    def settle(self, messages: Iterable[Message]) -> None:
        for message in messages if self._redriven else ():
            self._redriven.pop(message.id, None)
