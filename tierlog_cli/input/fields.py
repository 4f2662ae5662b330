"""The named values of a row or a JSON object."""

import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import msgspec

_NAMES_SHOWN_MAX = 20

Note = Callable[[str], None]
"""Tells the user of something that was left out or assumed."""
Fields = dict[str, Any]

to_json = msgspec.json.Encoder(decimal_format="number").encode
json_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
"""Its values stay raw."""


class BadValue(Exception):
    """Whoever knows the line makes it a BadLine."""


def find_field(names: Collection[str], wanted: str, role: str) -> str | None:
    if wanted in names:
        return wanted
    alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    alike = alike or [name for name in names if folded(name) == folded(wanted)]
    if len(alike) > 1:
        raise BadValue(f"the {role} field {wanted!r} could be {alike[0]!r} or {alike[1]!r}")
    return alike[0] if alike else None


def folded(name: str) -> str:
    """The same for `Unit Price`, `unit_price` and `unitPrice`."""
    return re.sub(r"[\s_-]", "", name).casefold()


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:_NAMES_SHOWN_MAX]) + ", ..." * (len(shown) > _NAMES_SHOWN_MAX)
