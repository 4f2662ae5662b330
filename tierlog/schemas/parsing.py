"""Parse a schema of any format."""

import hashlib
from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tierlog.schemas.avro.schema import AvroSchema
from tierlog.schemas.errors import InvalidSchema, excerpt
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.limits import SCHEMA_BYTES_MAX, checked_name
from tierlog.schemas.protobuf.files import compile_file, normal_form
from tierlog.schemas.protobuf.schema import ProtobufSchema
from tierlog.schemas.source import Source, find_imports

Schema = AvroSchema | JsonSchema | ProtobufSchema
_FORMATS: dict[str, type[Schema]] = {
    "AVRO": AvroSchema,
    "JSON": JsonSchema,
    "PROTOBUF": ProtobufSchema,
}
_PROBLEMS_MAX = 10


def prepare(source: Source, sources: Mapping[int, Source]) -> Source:
    """Make a schema that a user has sent ready to parse and to store."""
    if len(source.text.encode()) > SCHEMA_BYTES_MAX:
        raise InvalidSchema(f"a schema may have at most {SCHEMA_BYTES_MAX} bytes")
    if source.type == "AVRO":
        schema = parse(source, sources)
        # Another spelling could hide a flaw.
        if isinstance(schema, AvroSchema) and not schema.flaws:
            return replace(source, text=schema.text)
    if source.type != "PROTOBUF":
        return source
    return replace(source, descriptor=compile_file(source.text, find_imports(source, sources)))


def parse(source: Source, sources: Mapping[int, Source]) -> Schema:
    imports = find_imports(source, sources)
    try:
        schema = _FORMATS[source.type](source, imports)
    except RecursionError:
        raise InvalidSchema("the schema nests too deep") from None
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        # The parsers assume that each keyword has a value of the right type.
        raise InvalidSchema(f"the {source.type} schema is malformed: {excerpt(error)}") from None
    for event in schema.events:
        checked_name(event.name or "")
    return schema


def fingerprint(source: Source, schema: Schema) -> str:
    """The same for texts that differ only in their spaces, comments and order of keys."""
    return _digest(source, schema.canonical)


def meaning(source: Source, schema: Schema) -> str:
    """The same for all spellings of one schema."""
    if source.type == "PROTOBUF":
        return _digest(source, normal_form(source.descriptor))
    return _digest(source, schema.meaning if isinstance(schema, AvroSchema) else schema.canonical)


def check_flawless(schema: Schema) -> None:
    """For a new version. One that the registry already has is read in spite of such flaws."""
    if isinstance(schema, AvroSchema) and schema.flaws:
        raise InvalidSchema(f"not an Avro schema: {excerpt(schema.flaws[0])}")


def _digest(source: Source, form: bytes) -> str:
    references = sorted(map(msgspec.json.encode, source.references))
    identity = msgspec.json.encode([source.type, form, references])
    return hashlib.sha256(identity).hexdigest()[:32]


def why_unreadable(reader: Schema, writer: Schema) -> list[str]:
    """Empty if a reader with the one schema can read all that was written with the other."""
    if type(reader) is not type(writer):
        return ["the two schemas are of different formats"]
    try:
        problems = reader.cannot_read(writer)  # type: ignore[arg-type]
    except (RecursionError, InvalidSchema):
        return ["the two schemas are too intricate to compare"]
    return [excerpt(problem) for problem in problems[:_PROBLEMS_MAX]]
