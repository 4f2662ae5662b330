"""A message's id. Clients treat it as opaque text."""

import re
from collections.abc import Iterable

from brokers.subscriptions.calls import Delivery
from tierlog.errors import Invalid

MessageIds = dict[tuple[int, str], dict[int, int]]
"""By partition and generation: each offset, and from where it covers cumulatively."""
_ID = re.compile(r"([0-9]{1,5})-([0-9]{1,18})-([0-9a-f]{8})(?:-([0-9]{1,18}))?")


def message_id(delivery: Delivery) -> str:
    """The generation keeps an old id from naming a message after a seek, or in a new topic."""
    text = f"{delivery.partition}-{delivery.offset}-{delivery.generation}"
    return f"{text}-{delivery.covers_from}" if delivery.covers_from else text


def parse_id(text: str) -> tuple[int, str, int, int]:
    """The partition, the generation, the offset, and from where it covers."""
    if (found := _ID.fullmatch(text)) is None or int(found[4] or 0) > int(found[2]):
        raise Invalid(f"{text[:50]!r} is no message id")
    return int(found[1]), found[3], int(found[2]), int(found[4] or 0)


def parse_ids(ids: Iterable[str]) -> MessageIds:
    groups: MessageIds = {}
    for partition, generation, offset, covers_from in map(parse_id, ids):
        groups.setdefault((partition, generation), {})[offset] = covers_from
    return groups
