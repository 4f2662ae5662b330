"""What an operator can set for one group. In the consumer protocol, clients cannot set these."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cursor.groups import share_settings as share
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
    share.HEARTBEAT_MS: Setting(3_000, 500, 60_000),
    share.SESSION_MS: Setting(45_000, SESSION_TIMEOUT_MS_MIN, SESSION_TIMEOUT_MS_MAX),
    share.LOCK_MS: Setting(30_000, 100, 86_400_000),
    share.DELIVERIES_MAX: Setting(5, 0, share.DELIVERY_COUNT_MAX),
}
"""Those that are numbers."""
GROUP_DEFAULTS = {name: str(each.default) for name, each in GROUP_SETTINGS.items()} | {
    name: each.default for name, each in share.TEXT_SETTINGS.items()
}


class Timing(NamedTuple):
    session_timeout_ms: int
    heartbeat_ms: int


def timing(own: Mapping[str, str]) -> Timing:
    names = (SESSION_TIMEOUT, HEARTBEAT_INTERVAL)
    return Timing(*(int(own.get(name, GROUP_SETTINGS[name].default)) for name in names))


def share_timing(own: Mapping[str, str]) -> Timing:
    return Timing(*(int(value_of(own, name)) for name in (share.SESSION_MS, share.HEARTBEAT_MS)))


def value_of(own: Mapping[str, str], name: str) -> str:
    return own.get(name, GROUP_DEFAULTS[name])


def changed(own: Mapping[str, str], changes: Mapping[str, str | None]) -> dict[str, str]:
    """None gives a setting its default again."""
    new = {name: value for name, value in {**own, **changes}.items() if value is not None}
    for name, value in new.items():
        if name in share.TEXT_SETTINGS:
            if wanted := share.TEXT_SETTINGS[name].wanted(value):
                raise InvalidGroupSetting(f"{name} takes {wanted}")
            continue
        if name not in GROUP_SETTINGS:
            known = ", ".join(GROUP_DEFAULTS)
            raise InvalidGroupSetting(
                f"a group has no setting {name[:ID_CHARS_MAX]!r}, only {known}"
            )
        _, least, most = GROUP_SETTINGS[name]
        if not (re.fullmatch("[0-9]{1,10}", value) and least <= int(value) <= most):
            raise InvalidGroupSetting(f"{name} takes a whole number from {least} to {most}")
    if (times := timing(new)).heartbeat_ms >= times.session_timeout_ms:
        raise InvalidGroupSetting(f"{HEARTBEAT_INTERVAL} must be less than {SESSION_TIMEOUT}")
    if (times := share_timing(new)).heartbeat_ms >= times.session_timeout_ms:
        raise InvalidGroupSetting(f"{share.HEARTBEAT_MS} must be less than {share.SESSION_MS}")
    return new
