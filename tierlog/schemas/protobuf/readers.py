"""Turn a message type into its shape, a function that reads one message, and the layout of many."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import FieldDescriptor as Proto

from tierlog.schemas import shapes
from tierlog.schemas.errors import BadField
from tierlog.schemas.layouts import DECLINED, Layout
from tierlog.schemas.limits import Cells, Steps, checked_name, symbol_cells
from tierlog.schemas.parsed import Member, exact_decimal, lenient, member_path, unscaled_decimal
from tierlog.schemas.protobuf import wire
from tierlog.schemas.protobuf.builtin import builtin_files
from tierlog.schemas.shapes import Shape
from tierlog.schemas.times import checked_micros, named_time

Read = Callable[[Any, Cells], Any]
_DEFAULT_DECIMAL = shapes.decimal_of(38, 18)


class Reader(NamedTuple):
    shape: Shape
    read: Read
    layout: Layout = DECLINED


def _same(value: Any, _: Cells) -> Any:
    return value


def _text(value: str | bytes, _: Cells) -> str:
    # proto2 does not check its strings, and hands back those that are not UTF-8 as bytes.
    if isinstance(value, bytes):
        raise BadField("a string is not UTF-8")
    return value


def _timestamp(message: Any, _: Cells) -> int:
    return checked_micros(message.seconds * 1_000_000 + message.nanos // 1000)


def _json(message: Any, _: Cells) -> str:
    try:
        document = json_format.MessageToDict(
            message, preserving_proto_field_name=True, descriptor_pool=message.DESCRIPTOR.file.pool
        )
        return msgspec.json.encode(document, order="sorted").decode()
    except (json_format.Error, TypeError, ValueError) as error:
        raise BadField(f"the message has no JSON form: {error}") from None


_SCALARS = {
    Proto.CPPTYPE_BOOL: Reader(shapes.BOOLEAN, _same),
    Proto.CPPTYPE_INT32: Reader(shapes.INT, _same),
    Proto.CPPTYPE_UINT32: Reader(shapes.LONG, _same),
    Proto.CPPTYPE_INT64: Reader(shapes.LONG, _same),
    Proto.CPPTYPE_UINT64: Reader(shapes.decimal_of(20, 0), lambda value, _: Decimal(value)),
    Proto.CPPTYPE_FLOAT: Reader(shapes.FLOAT, _same),
    Proto.CPPTYPE_DOUBLE: Reader(shapes.DOUBLE, _same),
    Proto.CPPTYPE_STRING: Reader(shapes.STRING, _text),
}


class Readers:
    def __init__(self) -> None:
        self.symbol_cells_max = 0
        self._steps = Steps()

    def message(self, message: Any, path: str = "", enclosing: tuple[str, ...] = ()) -> Reader:
        """`path` names the field in errors."""
        enclosing = (*enclosing, message.full_name)
        members = [(field, self._field(field, path, enclosing)) for field in message.fields]
        reads = [(field.name, field.has_presence, member.read) for field, member in members]

        def read_message(value: Any, cells: Cells) -> dict[str, Any]:
            cells.take(len(reads))
            # Not getattr: a field may have the name of a method.
            present = {field.name: item for field, item in value.ListFields()}
            record = {}
            for name, has_presence, read in reads:
                if name in present:
                    record[name] = read(present[name], cells)
                elif not has_presence:
                    record[name] = read(defaults[name], cells)
            return record

        defaults = {field.name: _default(field) for field in message.fields}
        fields = tuple(Member(f.name, m.shape, number=f.number) for f, m in members)
        layout = wire.message(message, {field.name: member.layout for field, member in members})
        return Reader(Shape("struct", fields), read_message, layout)

    def _field(self, field: Any, parent: str, enclosing: tuple[str, ...]) -> Reader:
        self._steps.take(len(enclosing))
        path = member_path(parent, field.name)
        if not field.is_repeated:
            return self._item(field, path, enclosing)
        if not is_map(field):
            element, read, layout = self._item(field, path, enclosing)
            return Reader(
                shapes.list_of(element),
                lambda items, c: [read(i, c) for i in items],
                wire.list_of(layout),
            )
        parts = field.message_type.fields_by_name
        key, read_key, key_layout = self._single(parts["key"], path, enclosing)
        value, read, layout = self._item(parts["value"], path, enclosing)

        def read_map(items: Any, cells: Cells) -> dict[Any, Any]:
            return {read_key(k, cells): read(items[k], cells) for k in sorted(items, key=str)}

        # A key cannot be widened later, so it is wide from the start.
        shape = shapes.map_of(shapes.LONG if key == shapes.INT else key, value)
        return Reader(shape, lenient(read_map, path), wire.map_of(key_layout, layout))

    def _item(self, field: Any, path: str, enclosing: tuple[str, ...]) -> Reader:
        shape, read, layout = self._single(field, path, enclosing)
        shape = named_time(field_parameters(field).get("connect.name"), shape)
        layout = DECLINED if field.type == Proto.TYPE_GROUP else layout
        return Reader(shape, read if read is _same else lenient(read, path), layout)

    def _enum(self, enum: Any) -> Reader:
        symbols = {
            each.number: (checked_name(each.name), symbol_cells(each.name))
            for each in reversed(enum.values)
        }
        self.symbol_cells_max = max([self.symbol_cells_max, *(c for _, c in symbols.values())])

        def read_symbol(number: int, cells: Cells) -> str:
            symbol, more_cells = symbols.get(number) or (str(number), 0)
            if more_cells:
                cells.take(more_cells)
            return symbol

        names = {number: symbol for number, (symbol, _) in symbols.items()}
        return Reader(shapes.STRING, read_symbol, wire.enum(names, enum.is_closed))

    def _single(self, field: Any, path: str, enclosing: tuple[str, ...]) -> Reader:
        if field.type == Proto.TYPE_BYTES:
            return Reader(shapes.BINARY, _same, wire.SCALARS[field.type])
        if field.enum_type is not None:
            return self._enum(field.enum_type)
        message = field.message_type
        if message is None:
            return _SCALARS[field.cpp_type]._replace(layout=wire.SCALARS[field.type])
        if message.full_name in enclosing:
            return Reader(shapes.JSON, _json)
        match message.file.name:
            case "google/protobuf/timestamp.proto":
                return Reader(shapes.TIMESTAMP, _timestamp, wire.TIMESTAMP)
            case "google/protobuf/struct.proto":
                return Reader(shapes.JSON, _json)
            case "google/protobuf/wrappers.proto":
                shape, read, layout = self._single(message.fields[0], path, enclosing)
                return Reader(shape, lambda w, cells: read(w.value, cells), wire.wrapper(layout))
            case "confluent/type/decimal.proto":
                shape = decimal_shape(field)
                return Reader(
                    shape, lambda d, _: exact_decimal(unscaled_decimal(d.value, d.scale), shape)
                )
        return self.message(message, path, enclosing)


def is_map(field: Any) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def _default(field: Any) -> Any:
    return () if field.is_repeated else field.default_value


def field_parameters(field: Any) -> dict[str, str]:
    """What Confluent's tools put into the option `confluent.field_meta`."""
    if not field.has_options:
        return {}
    try:
        meta = field.file.pool.FindExtensionByName("confluent.field_meta")
    except KeyError:
        return {}
    if meta.file.name not in builtin_files():
        return {}
    options: Any = message_factory.GetMessageClass(meta.containing_type)()
    options.ParseFromString(field.GetOptions().SerializeToString())
    return dict(options.Extensions[meta].params)


def decimal_shape(field: Any) -> Shape:
    parameters = field_parameters(field)
    try:
        precision, scale = int(parameters.get("precision", 38)), int(parameters["scale"])
    except (KeyError, ValueError):
        return _DEFAULT_DECIMAL
    valid = 0 <= scale <= precision <= shapes.DECIMAL_DIGITS_MAX and precision > 0
    return shapes.decimal_of(precision, scale) if valid else _DEFAULT_DECIMAL
