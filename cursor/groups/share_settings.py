"""The names of a share group's settings, and the checks of those that are no numbers."""

import re
from collections.abc import Callable
from typing import NamedTuple

from tierlog.names import InvalidName, check_name

START = "share.auto.offset.reset"
LOCK_MS = "share.record.lock.duration.ms"
DELIVERIES_MAX = "share.delivery.count.limit"
DEAD_LETTER_TOPIC = "errors.deadletterqueue.topic.name"
SESSION_MS = "share.session.timeout.ms"
HEARTBEAT_MS = "share.heartbeat.interval.ms"
DELIVERY_COUNT_MAX = 2**15 - 1
"""A reply has 16 bits for it."""

_DURATION = re.compile(
    r"by_duration:P(?=.)(?:(\d{1,5})D)?(?:T(?=.)(?:(\d{1,7})H)?(?:(\d{1,9})M)?"
    r"(?:(\d{1,11}(?:\.\d{1,9})?)S)?)?",
    re.ASCII | re.IGNORECASE,
)
_UNITS_MS = (86_400_000, 3_600_000, 60_000, 1000)


class Text(NamedTuple):
    default: str
    wanted: Callable[[str], str]
    """Says what a wrong value should have been, and nothing of a right one."""


def look_back_ms(start: str) -> int | None:
    """None unless it is `by_duration:` with a duration of ISO 8601, in days at most."""
    if found := _DURATION.fullmatch(start):
        return round(
            sum(float(n or 0) * ms for n, ms in zip(found.groups(), _UNITS_MS, strict=True))
        )
    return None


def _start(text: str) -> str:
    if text in ("earliest", "latest") or look_back_ms(text) is not None:
        return ""
    return "earliest, latest, or a duration such as by_duration:PT12H"


def _fixed(value: str, reason: str) -> Text:
    return Text(value, lambda text: "" if text.lower() == value else f"only {value}: {reason}")


def _topic(text: str) -> str:
    try:
        check_name(text or "none")
    except InvalidName:
        return "a topic's name"
    return ""


TEXT_SETTINGS = {
    START: Text("latest", _start),
    DEAD_LETTER_TOPIC: Text("", _topic),
    "errors.deadletterqueue.copy.record.enable": _fixed("true", "a dead letter is a whole copy"),
    "share.isolation.level": _fixed("read_committed", "aborted records are not kept"),
    "share.renew.acknowledge.enable": _fixed("true", "any lock can be renewed"),
}
