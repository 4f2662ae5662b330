"""Which columns each field of a record goes to, given the later versions of its schema.

A plan is plain data. So two can be compared, which tells whether files have to be written again.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from tierlog.schemas.merge import Merger, Path, by_source, find_column, finer_source, shares_fields
from tierlog.schemas.parsed import NO_DEFAULT, Event, Member
from tierlog.schemas.parsing import Schema
from tierlog.schemas.shapes import FLOATING, LONG, WHOLE, Field, Kind, Shape
from tierlog.schemas.text_cells import TextCell
from tierlog.schemas.times import UNIT_NANOS, Time, as_later_meant, time_in, with_items

ITSELF = ""
"""As a move's source, the whole value."""
_TEXT_KINDS = {"string", "binary"}


class Cast(NamedTuple):
    own: Shape
    kind: Kind
    unit: str = ""
    """Of a column of numbers that holds times."""


class Move(NamedTuple):
    source: str | None
    """The writer's field. None for a default."""
    column: str | None
    """None if the topic has no room for the field, and empty if it belongs in no column here."""
    plan: "Plan" = None
    default: Any = None


Plan = Cast | list[Move] | None
"""For a single value, a record or a union. A list's or a map's is that of its items."""


class Target(NamedTuple):
    column: Field
    unit: str = ""


class _Origin(NamedTuple):
    """Where a value comes from: a field of the writer, or the default of a later one."""

    member: Field
    is_default: bool
    later: list[Shape]


class Planner:
    def __init__(self, data: Shape, schemas: Mapping[int, Schema]) -> None:
        """`schemas` are those of the topic, oldest first."""
        self._data = data
        self._schemas = schemas

    def plan(self, schema_id: int, event: Event) -> Plan:
        later = list(self._later_versions(schema_id, event))
        return self._plan(event.shape, Target(Field("", self._data)), later, (), False)

    def targets(
        self, own: Shape, source: str, columns: Mapping[str, list[Field]], path: Path
    ) -> Iterator[Target]:
        """The columns named after `source` that take a value of this shape."""
        named, time = columns.get(source, []), time_in(own)
        if column := find_column(named, own):
            counts = time and time.unit
            yield Target(column, self._units.get((*path, column.name), "") if counts else "")
        if time and time.real and (column := find_column(named, with_items(own, Shape(time.real)))):
            yield Target(column)
        for unit in UNIT_NANOS if time and time.unit else ():
            finer = columns.get(finer_source(source, unit), [])
            if column := find_column(finer, with_items(own, LONG)):
                yield Target(column, unit)

    @cached_property
    def _units(self) -> dict[Path, str]:
        merger, data = Merger(0, 0), self._data
        for schema in self._schemas.values():
            for event in schema.events:
                data = merger.merge(data, event.shape, not event.is_part)
        return merger.units

    def _later_versions(self, schema_id: int, event: Event) -> Iterator[Shape]:
        if event.name is None and not event.shape.fields[0].shape.innermost.has_members:
            return  # Nothing tells whether two plain types are versions of each other.
        ids, names = list(self._schemas), {event.name}
        for later_id in ids[ids.index(schema_id) + 1 :]:
            if type(schema := self._schemas[later_id]) is type(self._schemas[schema_id]):
                found = next((e for e in schema.events if e.name in names), None) or next(
                    (e for e in schema.events if names.intersection(e.aliases)), None
                )
                if found:
                    names.add(found.name)
                    yield found.shape

    def _plan(
        self, own: Shape, target: Target, later: list[Shape], path: Path, is_foreign: bool
    ) -> Plan:
        """`is_foreign` if the column was made for another version, so that it may lack fields."""
        column = target.column.shape
        while own.repeats and column.repeats:
            later = [shape.fields[-1].shape for shape in later if shape.kind == own.kind]
            own, column = own.fields[-1].shape, column.fields[-1].shape
        if column.kind == "union" and own.kind != "union":
            return self._into_union(own, column, later, path)
        if own.has_members:
            later = [shape for shape in later if shape.kind == own.kind]
            return self._moves(own, column, later, path, is_foreign)
        return cast_for(own, column, target.unit)

    def _moves(
        self, own: Shape, column: Shape, later: list[Shape], path: Path, is_foreign: bool
    ) -> list[Move]:
        columns, moves = by_source(column.fields), {}
        for name, (member, is_default, versions) in _origins(own, later).items():
            shape = as_later_meant(member.shape, versions)
            targets = {t.column.name: t for t in self.targets(shape, name, columns, path)}
            foreign = is_foreign or is_default or name != member.source
            if isinstance(member, Member) and member.is_copy:
                targets = {n: t for n, t in targets.items() if shares_fields(t.column.shape, shape)}
                foreign = True
            elif not targets and not foreign:
                moves[f".{name}"] = Move(name, None)
            for version in versions:
                if _reads(version, shape) and (more := find_column(columns.get(name, []), version)):
                    targets.setdefault(more.name, Target(more))
            for into, target in targets.items():
                plan = self._plan(shape, target, versions, (*path, into), foreign)
                if not is_default:
                    moves[into] = Move(member.source, into, plan)
                elif isinstance(member, Member) and member.default is not None:
                    moves[into] = Move(None, into, plan, member.default)
        moved = {move.source for move in moves.values()}
        dropped = [Move(member.source, "") for member in own.fields if member.source not in moved]
        return [moves[name] for name in sorted(moves)] + dropped

    def _into_union(self, own: Shape, column: Shape, later: list[Shape], path: Path) -> list[Move]:
        """The field has become a union, in which a consumer finds it as one of the branches."""
        for branch in (_branch_for(own, shape) for shape in later if shape.kind == "union"):
            named = by_source(column.fields).get(branch.source, []) if branch else []
            if branch and (into := find_column(named, branch.shape)):
                plan = self._plan(own, Target(into), [branch.shape], (*path, into.name), True)
                return [Move(ITSELF, into.name, plan)]
        return []


def cast_for(own: Shape, column: Shape, unit: str) -> Cast | None:
    """None if the value goes into the column as it is."""
    if isinstance(own, TextCell) and own.fills(column):
        return Cast(own, column.kind)
    if isinstance(own, Time) and (column.kind == own.real or unit not in ("", own.unit)):
        return Cast(own, column.kind, unit)
    if {own.kind, column.kind} == _TEXT_KINDS:
        return Cast(Shape(own.kind), column.kind)
    if own.kind in WHOLE and column.kind in FLOATING:
        return Cast(LONG, column.kind)
    return Cast(LONG, "int") if (own.kind, column.kind) == ("long", "int") else None


def _origins(own: Shape, later: Sequence[Shape]) -> dict[str, _Origin]:
    """For each name that a version has, what a consumer with that version finds under it."""
    origins = {member.source: _Origin(member, False, []) for member in own.fields}
    numbered = {m.number: origins[m.source] for m in own.fields if isinstance(m, Member)}
    for reader in later:
        before = dict(origins)
        for field in reader.fields:
            origin = before.get(field.source)
            if isinstance(field, Member):
                origin = _resolve(field, before, numbered)
            if origin:
                origin.later.append(field.shape)
                origins[field.source] = origin
    return origins


def _resolve(
    field: Member, origins: Mapping[str, _Origin], numbered: Mapping[int, _Origin]
) -> _Origin | None:
    if field.number:
        return numbered.get(field.number)
    found = [origins[name] for name in (*field.aliases, field.source) if name in origins]
    if written := next((origin for origin in found if not origin.is_default), None):
        return written
    if field.default is not NO_DEFAULT:
        return _Origin(field, True, [])
    return found[0] if found else None


def _reads(reader: Shape, own: Shape) -> bool:
    """Whether a consumer takes a value of its own type for one of the later type."""
    if reader.kind == "union" and own.kind != "union":
        return _branch_for(own, reader) is not None
    if own.repeats and own.kind == reader.kind:
        keys_match = own.kind == "list" or own.fields[0].shape == reader.fields[0].shape
        return keys_match and _reads(reader.fields[-1].shape, own.fields[-1].shape)
    if own.kind in WHOLE:
        return reader.kind in WHOLE + FLOATING
    return {own.kind, reader.kind} == _TEXT_KINDS or (own.kind, reader.kind) == FLOATING


def _branch_for(own: Shape, union: Shape) -> Field | None:
    """The first of the same type, or else the first that it can be promoted to."""
    for branch in union.fields:
        is_same = branch.shape.kind == own.kind and find_column([branch], own)
        if is_same and (not own.has_members or shares_fields(branch.shape, own)):
            return branch
    return next((branch for branch in union.fields if _reads(branch.shape, own)), None)
