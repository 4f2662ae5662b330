"""Pulsar describes JSON by an Avro schema. This turns one into a JSON Schema, and the reverse."""

import itertools
import re
from typing import Any

import msgspec

from tierlog.schemas.avro.types import Type
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.pulsar.info import Kind, SchemaInfo, description_of
from tierlog.schemas.shapes import Shape

_JSON_TYPES = {
    "null": "null", "boolean": "boolean", "int": "integer", "long": "integer", "float": "number",
    "double": "number", "string": "string", "bytes": "string", "fixed": "string", "enum": "string",
}  # fmt: skip
_AVRO_TYPES = {"boolean": "boolean", "long": "long", "double": "double"}
_PLAIN_CLASSES = (None, "[B", "java.lang.Byte", "java.lang.Short")
_FROM_JAVA = "__alwaysAllowNull"
_AVRO_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def json_schema_of(info: SchemaInfo) -> str:
    """It takes all that the clients write. They heed neither null nor required, and each has its
    own JSON for times, decimals and unions, which therefore may be any value."""
    definitions: dict[str, Any] = {}
    places: dict[str, str] = {}

    def write(avro: Type) -> dict[str, Any]:
        if avro.kind == "union":
            branches = [branch for branch in avro.children if branch.kind != "null"]
            return write(branches[0]) if len(branches) == 1 else {}
        if avro.kind == "array":
            return _nullable("array") | {"items": write(avro.children[0])}
        if avro.kind == "map":
            return _nullable("object") | {"additionalProperties": write(avro.children[0])}
        if avro.kind == "record":
            return refer_to(avro) if avro.fields else {}
        # Python's client writes an enum's value, which may be a number.
        is_loose = avro.kind == "enum" and _FROM_JAVA not in info.properties
        is_plain = avro.attributes.get("java-class") in _PLAIN_CLASSES
        if is_loose or not is_plain or avro.attributes.get("logicalType", "uuid") != "uuid":
            return {}
        return _nullable(_JSON_TYPES[avro.kind])

    def refer_to(record: Type) -> dict[str, Any]:
        if record.name not in places:
            places[record.name] = f"#/definitions/{(name := f'record{len(places)}')}"
            definitions[name] = members(record)
        return {"$ref": places[record.name]}

    def members(record: Type) -> dict[str, Any]:
        return _nullable("object") | {"properties": {f.name: write(f.type) for f in record.fields}}

    root = description_of(info).root
    if root.kind == "record":
        places[root.name] = "#"
    document = {"title": root.name} | members(root) if root.kind == "record" else write(root)
    extra = {"definitions": definitions} if definitions else {}
    return msgspec.json.encode(document | extra).decode()


def as_json(schema: JsonSchema) -> SchemaInfo | None:
    """A registered schema of objects. Properties whose names Avro cannot spell are not listed."""
    numbers = itertools.count(1)

    def write(shape: Shape, name: str = "") -> Any:
        if shape.kind == "list":
            return {"type": "array", "items": ["null", write(shape.fields[-1].shape)]}
        if shape.kind == "map":
            return {"type": "map", "values": ["null", write(shape.fields[-1].shape)]}
        if shape.kind != "struct":
            return _AVRO_TYPES.get(shape.kind, "string")
        name = name or f"{title}{next(numbers)}"
        fields = [
            {"name": field.source, "type": ["null", write(field.shape)], "default": None}
            for field in shape.fields
            if _AVRO_NAME.fullmatch(field.source)
        ]
        return {"type": "record", "name": name, "fields": fields}

    if schema.wraps:
        return None
    title = schema.title or ""
    if not _AVRO_NAME.fullmatch(title) or title in _JSON_TYPES:
        title = "Value"
    data = msgspec.json.encode(write(schema.events[0].shape, title))
    return SchemaInfo(schema_data=data, type=Kind.JSON)


def _nullable(name: str) -> dict[str, Any]:
    return {"type": list(dict.fromkeys((name, "null")))}
