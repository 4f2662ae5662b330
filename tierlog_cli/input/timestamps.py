"""A record's timestamp, from one of its fields."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from tierlog_cli.input.cells import Spelling, is_missing
from tierlog_cli.input.fields import BadValue, Note, find_field, json_object, listed

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UNIT_NAMES = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_EPOCH = datetime.fromtimestamp(0, UTC)
_MILLISECOND = timedelta(milliseconds=1)
_END_MS = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND + 1
_LIKELY_FROM_SECONDS = int(datetime(1980, 1, 1, tzinfo=UTC).timestamp())
_LIKELY_AHEAD_SECONDS = 366 * 86_400
"""Between these two, no number is a time in two units, and none is a date such as 20250131."""
_NUMBER = re.compile(r"[-+]?[0-9][0-9,. ]*([eE][-+]?[0-9]+)?")

_from_json = msgspec.json.Decoder(float_hook=Decimal).decode


@dataclass(frozen=True, slots=True)
class TimestampOptions:
    field: str | None = None
    unit: str | None = None
    allow_undated: bool = False


class _Undated(BadValue):
    pass


class _NoField(_Undated):
    pass


class Timestamps:
    """Those of one file, whose numbers all have one unit."""

    def __init__(self, options: TimestampOptions, spelling: Spelling, note: Note) -> None:
        self._options = options
        self._name = options.field or ""
        self._unit = options.unit
        self._spelling = spelling
        self._note = note
        self._noted: set[str] = set()
        self._likely = range(_LIKELY_FROM_SECONDS, int(time.time()) + _LIKELY_AHEAD_SECONDS)

    def of(self, fields: Mapping[str, Any], is_row: bool = False) -> int | None:
        """In milliseconds. None leaves it to the broker. A value may still be raw JSON."""
        try:
            value = self._find(fields, self._name)
            try:
                return self._milliseconds(value)
            except BadValue as error:
                shown = "null" if value is None else repr(str(value)[:40])
                raise type(error)(f"{shown} in the field {self._name!r} {error}") from None
        except _Undated as error:
            if is_row and isinstance(error, _NoField):  # Then no row has it.
                raise
            if not self._options.allow_undated:
                raise BadValue(f"{error}. --allow-undated dates such records now") from None
            self._note_once("undated", f"Some records are dated now. For the first, {error}.")
            return None

    def _find(self, fields: Mapping[str, Any], path: str) -> object:
        """A dot leads into an object, unless a field has it in its name."""
        if name := find_field(fields, path, "timestamp"):
            value = fields[name]
            return _from_json(value) if isinstance(value, msgspec.Raw) else value
        outer, _, rest = path.partition(".")
        if rest and (name := find_field(fields, outer, "timestamp")):
            inner = fields[name]
            if isinstance(inner, msgspec.Raw) and bytes(inner).startswith(b"{"):
                inner = json_object(inner)
            return self._find(inner, rest) if isinstance(inner, dict) else None
        raise (_NoField if path == self._name else _Undated)(
            f"there is no timestamp field {path!r} among: {listed(fields)}"
        )

    def _milliseconds(self, value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, str | int | float | Decimal | None):
            raise BadValue("is neither a time nor a number")
        if value is None or is_missing(text := str(value).strip()):
            raise _Undated("is no time")
        spelling = self._spelling if isinstance(value, str) else Spelling()
        if not _NUMBER.fullmatch(text) or self._spelling.has_date_format(text):
            time_ms = self._from_text(text)
        else:
            time_ms = self._from_number(spelling.number(text))
        if not 0 <= time_ms < _END_MS:
            raise (_Undated if time_ms < 0 else BadValue)("is not in the years 1970 to 9999")
        return time_ms

    def _from_text(self, text: str) -> int:
        moment, fraction = self._spelling.time(text)
        if not (moment.tzinfo or self._spelling.zone):
            said = f"Times in {self._name!r} without a zone are taken as UTC."
            self._note_once("zone", f"{said} For another zone, give --timezone.")
        return (self._spelling.placed(moment) - _EPOCH) // _MILLISECOND + int(f"{fraction:0<3}"[:3])

    def _from_number(self, number: Decimal) -> int:
        if number <= 0 and not self._options.unit:
            raise _Undated("is not after 1970")
        if self._unit is None:
            self._unit = next((unit for unit in PER_SECOND if self._is_likely(number, unit)), None)
            if self._unit is None:
                raise BadValue(
                    "does not show its unit: give --timestamp-unit, or for a date in digits "
                    "its form, as in --date-format %Y%m%d"
                )
            said = f"Numbers in {self._name!r} are taken as {_UNIT_NAMES[self._unit]} since 1970."
            self._note_once("unit", said)
        elif not (self._options.unit or self._is_likely(number, self._unit)):
            raise BadValue(
                f"is unlikely to be in {_UNIT_NAMES[self._unit]}, as those before it are: "
                f"if it is, give --timestamp-unit {self._unit}"
            )
        return int(number * 1000) // PER_SECOND[self._unit]

    def _is_likely(self, number: Decimal, unit: str) -> bool:
        return int(number) // PER_SECOND[unit] in self._likely

    def _note_once(self, kind: str, text: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self._note(text)
