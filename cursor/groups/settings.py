"""What an operator can set for one group. In the consumer protocol, clients cannot set these."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cursor.groups.errors import InvalidGroupSetting
from cursor.groups.members import ID_CHARS_MAX, SESSION_TIMEOUT_MS_MAX, SESSION_TIMEOUT_MS_MIN

SESSION_TIMEOUT = "consumer.session.timeout.ms"
HEARTBEAT_INTERVAL = "consumer.heartbeat.interval.ms"


class Setting(NamedTuple):
    default: int
    least: int
    most: int


GROUP_SETTINGS = {
    HEARTBEAT_INTERVAL: Setting(3_000, 500, 60_000),
    SESSION_TIMEOUT: Setting(45_000, SESSION_TIMEOUT_MS_MIN, SESSION_TIMEOUT_MS_MAX),
}


class Timing(NamedTuple):
    session_timeout_ms: int
    heartbeat_ms: int


def timing(own: Mapping[str, str]) -> Timing:
    names = (SESSION_TIMEOUT, HEARTBEAT_INTERVAL)
    return Timing(*(int(own.get(name, GROUP_SETTINGS[name].default)) for name in names))


def changed(own: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """None gives a setting its default again."""
    new = {name: value for name, value in {**own, **changes}.items() if value is not None}
    for name, value in new.items():
        if name not in GROUP_SETTINGS:
            known = ", ".join(GROUP_SETTINGS)
            raise InvalidGroupSetting(
                f"a group has no setting {name[:ID_CHARS_MAX]!r}, only {known}"
            )
        _, least, most = GROUP_SETTINGS[name]
        if not (re.fullmatch("[0-9]{1,10}", value) and least <= int(value) <= most):
            raise InvalidGroupSetting(f"{name} takes a whole number from {least} to {most}")
    if (times := timing(new)).heartbeat_ms >= times.session_timeout_ms:
        raise InvalidGroupSetting(f"{HEARTBEAT_INTERVAL} must be less than {SESSION_TIMEOUT}")
    return new
