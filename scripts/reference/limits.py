"""A constant's value, in the unit that its name gives."""

import importlib
import re

from scripts.reference.source import modules

_UNITS = {
    "BYTES": {"MiB": 1 << 20, "KiB": 1 << 10, "bytes": 1},
    "SECONDS": {"s": 1},
    "MS": {"days": 86_400_000, "minutes": 60_000, "s": 1000},
    "CHARS": {"characters": 1},
}


def shown(reference: str) -> str:
    """`reference` is a name. If several modules define it, a part of one's path comes first."""
    place, _, name = reference.rpartition(" ")
    defines = re.compile(rf"^{name}\b[^=\n]*=", re.M).search
    found = [
        path for path, text in modules().items() if place in path and name in text and defines(text)
    ]
    if len(found) != 1:
        raise LookupError(f"docs/reference names {reference!r}, which is defined in {found}")
    value = getattr(importlib.import_module(found[0].replace("/", ".")), name)
    units = next((_UNITS[word] for word in name.split("_") if word in _UNITS), {"": 1})
    unit = next(unit for unit, size in units.items() if value % size == 0)
    return f"{int(value // units[unit]):,} {unit}".rstrip()
