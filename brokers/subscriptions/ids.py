"""A message's id. Clients treat it as opaque text."""

import re
from collections.abc import Iterable

from brokers.subscriptions.calls import Delivery
from tierlog.errors import Invalid

_ID = re.compile(r"([0-9]{1,5})-([0-9]{1,18})-([0-9a-f]{8})")


def message_id(delivery: Delivery) -> str:
    """The generation keeps an old id from naming a message after a seek, or in a new topic."""
    return f"{delivery.partition}-{delivery.offset}-{delivery.generation}"


def parse_ids(ids: Iterable[str]) -> dict[tuple[int, str], list[int]]:
    """The offsets, by partition and generation."""
    groups: dict[tuple[int, str], list[int]] = {}
    for text in ids:
        if (found := _ID.fullmatch(text)) is None:
            raise Invalid(f"{text[:50]!r} is no message id")
        groups.setdefault((int(found[1]), found[3]), []).append(int(found[2]))
    return groups
