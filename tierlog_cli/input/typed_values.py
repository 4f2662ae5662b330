"""Gives a cell, or a Parquet file's value, the type of its field in the topic's schema."""

import contextlib
import math
import re
from datetime import time
from decimal import Decimal
from typing import Any

import msgspec

from tierlog.schemas.parsed import INT32, INT64
from tierlog.schemas.shapes import Kind, Shape
from tierlog.schemas.text_cells import TextCell
from tierlog_cli.input.cells import Spelling, is_missing, truth
from tierlog_cli.input.fields import BadValue, to_json

TEXT_KINDS = ("string", "json", "binary")
_INTEGERS = {"int": INT32, "long": INT64}
_SMALL_INTEGER = re.compile(r"-?[0-9]{1,9}")
_NOT_FINITE = re.compile(r"[-+]?(inf|infinity|nan)", re.IGNORECASE)
_JSON_LITERAL = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?|[\[{].*", re.DOTALL)

_from_json = msgspec.json.Decoder(float_hook=Decimal).decode


class TypedValues:
    """With `native`, times and floats are Python's own, and else as JSON should have them."""

    def __init__(self, spelling: Spelling, native: bool) -> None:
        self._spelling = spelling
        self._native = native

    def convert(self, value: Any, shape: Shape) -> Any:
        kind = shape.kind
        if isinstance(shape, TextCell) and shape.real:
            return self._cell(value, shape.real)
        if isinstance(value, str):  # The commonest cells, by the shortest way.
            if kind == "string":
                return value
            if kind in _INTEGERS and _SMALL_INTEGER.fullmatch(value):
                return int(value)
        if value is None or kind == "json" or isinstance(value, bytes):
            return value
        if kind == "union":
            return self._first_that_fits(value, shape)
        if isinstance(value, dict | list) and shape.fields:
            return self._nested(value, shape)
        text = value if isinstance(value, str) else to_json(value).decode()
        if kind in TEXT_KINDS:
            return text.encode() if kind == "binary" else text
        text = text.strip()
        if self._native and kind in ("float", "double") and _NOT_FINITE.fullmatch(text):
            return float(text)
        if is_missing(text):
            return None
        if shape.fields:
            try:
                return self._nested(_from_json(text), shape)
            except (msgspec.DecodeError, RecursionError):
                raise BadValue("is no JSON array or object") from None
        if kind == "boolean":
            return truth(text)
        if kind in ("date", "timestamp", "local_timestamp"):
            return self._time(text, kind)
        spelling = self._spelling if isinstance(value, str) else Spelling()
        return self._number(spelling.number(text), kind)

    def _cell(self, value: object, kind: Kind) -> str:
        """It stays text, in a spelling that its column can read."""
        typed = self.convert(value, Shape(kind))
        return "" if typed is None else to_json(typed).decode().strip('"')

    def _number(self, number: Decimal, kind: str) -> Decimal | float | int:
        if allowed := _INTEGERS.get(kind):
            if number != number.to_integral_value():
                raise BadValue("is no whole number")
            if not allowed.start <= number < allowed.stop:
                raise BadValue(f"is too large for the type {kind}")
            return int(number)
        if math.isinf(number):
            raise BadValue(f"is too large for the type {kind}")
        return float(number) if self._native and kind != "decimal" else number

    def _time(self, text: str, kind: str) -> object:
        moment, fraction = self._spelling.time(text)
        if kind == "date":
            if moment.time() != time() or fraction.strip("0"):
                raise BadValue("has a time of day, which a date cannot hold")
            return moment.date()
        if kind == "timestamp":
            moment = self._spelling.placed(moment)
        if not self._native:
            iso = moment.isoformat().replace("+00:00", "Z")
            return f"{iso[:19]}.{fraction}{iso[19:]}" if fraction else iso
        moment = moment.replace(microsecond=int(f"{fraction:0<6}"[:6]))
        return moment.replace(tzinfo=None) if kind == "local_timestamp" else moment

    def _nested(self, value: object, shape: Shape) -> object:
        last = shape.fields[-1].shape
        if shape.kind == "list" and isinstance(value, list):
            return [self.convert(item, last) for item in value]
        if shape.kind == "list" or not isinstance(value, dict):
            raise BadValue(f"is no JSON {'array' if shape.kind == 'list' else 'object'}")
        if shape.kind == "map":
            return {name: self.convert(item, last) for name, item in value.items()}
        members = {field.source: field.shape for field in shape.fields}
        return {
            name: self.convert(item, members[name]) if name in members else item
            for name, item in value.items()
        }

    def _first_that_fits(self, value: object, shape: Shape) -> object:
        """Where text is allowed, it stays text unless another type would write it the same."""
        branches = [field.shape for field in shape.fields]
        branches.sort(key=lambda branch: (branch.kind in TEXT_KINDS, branch.kind == "boolean"))
        is_text = isinstance(value, str) and not _JSON_LITERAL.fullmatch(value)
        for branch in branches[-1:] if is_text and branches[-1].kind in TEXT_KINDS else branches:
            with contextlib.suppress(BadValue):
                return self.convert(value, branch)
        raise BadValue("fits none of the field's types")
