"""Convert one record's value, in Confluent's wire format or plain JSON."""

import contextlib
import threading
from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

from tierlog.schemas import json_values
from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.errors import InvalidSchema, Misfit, OutOfRange
from tierlog.schemas.fit import Fit, fitter
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.limits import UNKNOWN_IDS_MAX, Cells
from tierlog.schemas.parsed import Decoder
from tierlog.schemas.parsing import Schema, parse
from tierlog.schemas.plans import Planner
from tierlog.schemas.shapes import WRAPPED
from tierlog.schemas.topic import TopicSchema

HEADER_BYTES = 5
"""A zero, and the schema's id."""
_PROBLEMS_SHOWN_MAX = 8

Row = tuple[dict[str, Any] | None, str | None, str | None]
"""`data`, `data_type` and `data_error`."""
_Convert = Callable[[bytes, Cells], tuple[dict[str, Any] | None, str | None]]


class RecordConverter:
    def __init__(self, schema: TopicSchema, strict: bool = False) -> None:
        """With `strict`, one bad field is a Misfit, and JSON must keep all its schema's rules."""
        self._columns = schema.columns
        self._sources = {source.id: source for source in schema.sources}
        self._merged = frozenset(self._columns.schema_ids)
        self._strict = strict
        self._parsed: dict[int, Schema | str] = {}
        self._converts: dict[tuple[int, int], _Convert] = {}
        self._noting = threading.Lock()
        self.unknown_ids: frozenset[int] = frozenset()
        """The schemas that values have named, and that the topic lacks."""

    def convert(self, value: bytes) -> Row:
        """Raises Misfit if the value as a whole does not convert."""
        schema_id, start = key = self.identify(value)
        if key not in self._converts:
            schema = self.schema(schema_id)
            self._converts[key] = (
                self._json(schema, is_plain=not start)
                if isinstance(schema, JsonSchema)
                else self._binary(schema_id, schema)
            )
        cells = Cells()
        try:
            data, name = self._converts[key](value[start:], cells)
        except RecursionError:
            raise Misfit("the value nests too deep") from None
        if not cells.problems:
            return data, name, None
        problems = [problem.inside(path) for path, problem in cells.problems.items()]
        if self._strict and (bad := [p for p in problems if not isinstance(p, OutOfRange)]):
            raise bad[0]
        return data, name, "; ".join(map(str, islice(problems, _PROBLEMS_SHOWN_MAX)))

    def identify(self, value: bytes) -> tuple[int, int]:
        """The id of the value's schema, and where its payload starts."""
        if len(value) >= HEADER_BYTES and value[0] == 0:
            return int.from_bytes(value[1:HEADER_BYTES]), HEADER_BYTES
        if not self._columns.plain_id:
            raise Misfit("the value names no schema, and the topic has none for plain JSON")
        return self._columns.plain_id, 0

    def schema(self, schema_id: int) -> Schema:
        if schema_id not in self._merged:
            self.note_unknown(schema_id)
            why = self._columns.left_out.get(schema_id, "it is in none of the topic's subjects")
            raise Misfit(f"schema {schema_id} has no columns: {why}")
        if schema_id not in self._parsed:
            try:
                self._parsed[schema_id] = parse(self._sources[schema_id], self._sources)
            except InvalidSchema as error:
                self._parsed[schema_id] = f"schema {schema_id} cannot be used: {error}"
        if isinstance(parsed := self._parsed[schema_id], str):
            raise Misfit(parsed)
        return parsed

    @cached_property
    def symbol_cells_max(self) -> int:
        """What the topic's longest enum symbol or default takes besides its own cell."""
        binary = [i for i in self._merged if self._sources[i].type != "JSON"]
        schemas = self._usable(binary).values()
        return max(
            (s.symbol_cells_max for s in schemas if not isinstance(s, JsonSchema)), default=0
        )

    @cached_property
    def has_empty_items(self) -> bool:
        schemas = self._usable([i for i in self._merged if self._sources[i].type == "AVRO"])
        return any(isinstance(s, AvroSchema) and s.has_empty_items for s in schemas.values())

    @cached_property
    def planner(self) -> Planner:
        return Planner(self._columns.data, self._usable(list(self._columns.schema_ids)))

    def _usable(self, ids: list[int]) -> dict[int, Schema]:
        schemas = {}
        for schema_id in ids:
            with contextlib.suppress(Misfit):
                schemas[schema_id] = self.schema(schema_id)
        return schemas

    def note_unknown(self, schema_id: int) -> None:
        """Of too many, the lowest: the others are values that merely begin with a zero."""
        if schema_id not in self.unknown_ids and schema_id not in self._columns.left_out:
            with self._noting:
                lowest = sorted([*self.unknown_ids, schema_id])[:UNKNOWN_IDS_MAX]
                self.unknown_ids = frozenset(lowest)

    def _json(self, schema: JsonSchema, is_plain: bool) -> _Convert:
        readers = json_values.Readers(self.planner, is_plain)
        read = readers.build(self._columns.data, schema.events[0].shape)

        def convert(payload: bytes, cells: Cells) -> tuple[dict[str, Any] | None, str | None]:
            if self._strict:
                schema.validator.check(
                    json_values.parse_json(payload, keep_digits=False), len(payload)
                )
            value = json_values.parse_json(payload)
            record = {WRAPPED: value} if schema.wraps else value
            return (None if record is None else read(record, cells)), schema.title

        return convert

    def _binary(self, schema_id: int, schema: Decoder) -> _Convert:
        fits: dict[int, Fit | None] = {}

        def convert(payload: bytes, cells: Cells) -> tuple[dict[str, Any] | None, str | None]:
            index, value = schema.decode(payload, cells)
            if value is None:
                return None, None
            event = schema.events[index]
            if index not in fits:
                fits[index] = fitter(self.planner.plan(schema_id, event), self._columns.data)
            fit = fits[index]
            return (value if fit is None else fit(value, cells.refilled())), event.name

        return convert
