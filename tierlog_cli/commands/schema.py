"""`tierlog schema`."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, BinaryIO

import click
import msgspec

from tierlog.api.messages import JOB_SECONDS_MAX, Offload
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.errors import Invalid
from tierlog.schemas.limits import JSON_DEPTH_MAX, SCHEMA_BYTES_MAX, nests_too_deep
from tierlog.schemas.source import AddedSchema, NewSchema, SchemaType
from tierlog_cli.commands.topic import request_offload
from tierlog_cli.input.text import whole_text
from tierlog_cli.options import client_options
from tierlog_cli.output import counted, printable
from tierlog_cli.sampling import sample_values

_FORMATS: dict[str, SchemaType] = {"avro": "AVRO", "json": "JSON", "protobuf": "PROTOBUF"}
_SUFFIXES = {".avsc": "avro", ".json": "json", ".proto": "protobuf"}


@click.group()
def schema() -> None:
    """Give a topic a schema, and apply it to the topic's history."""


@schema.command()
@click.argument("topic")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--format",
    "format_name",
    type=click.Choice(list(_FORMATS)),
    help="By default, told by the file's name: .avsc, .json or .proto.",
)
@client_options
def add(connection: Connection, topic: str, file: BinaryIO, format_name: str | None) -> None:
    """Register the schema in FILE as the next version of the subject TOPIC-value."""
    format_name = format_name or _SUFFIXES.get(PurePath(file.name).suffix.lower())
    if format_name is None:
        raise click.UsageError("the file's name does not tell its format: give --format")
    new = NewSchema(_FORMATS[format_name], whole_text(file, SCHEMA_BYTES_MAX))
    click.echo(_register(connection, topic, new))


@schema.command()
@click.argument("topic")
@click.option("--add", "registers", is_flag=True, help="Also register it, as `schema add` would.")
@click.option(
    "--sample",
    type=click.IntRange(1, 1_000_000),
    default=10_000,
    show_default=True,
    help="About how many records to read.",
)
@client_options
def infer(connection: Connection, topic: str, registers: bool, sample: int) -> None:
    """Print a JSON Schema that fits a sample of the topic's records."""
    from tierlog.schemas.json_schema.infer import infer_schema  # It loads Arrow.

    values = _json_values(sample_values(connection, topic, sample))
    if not values:
        raise Invalid(f"topic {topic!r} has no values to infer a schema from")
    _note(f"Inferred from {counted(len(values), 'record')}.")
    document = msgspec.json.encode(infer_schema(values, _note))
    click.echo(msgspec.json.format(document))
    if registers:
        _note(_register(connection, topic, NewSchema("JSON", document.decode())))


def _json_values(sample: Iterable[tuple[str, bytes]]) -> list[Any]:
    values = []
    for position, data in sample:
        try:
            values.append(value := msgspec.json.decode(data))
            if len(data) > 2 * JSON_DEPTH_MAX and nests_too_deep(value):
                raise ValueError(f"it nests more than {JSON_DEPTH_MAX} deep")
        except (ValueError, msgspec.DecodeError, RecursionError) as error:
            cause = "it names a schema of its own" if data.startswith(b"\0") else error
            raise Invalid(f"the value at {position} is not plain JSON: {cause}") from None
    return values


def _register(connection: Connection, topic: str, new: NewSchema) -> str:
    added = connection.call("POST", f"{topic_path(topic)}/schema", AddedSchema, body=new)
    return f"Registered schema {added.id} as {topic}-value"


def _note(text: str) -> None:
    click.echo(printable(text), err=True)


@schema.command()
@click.argument("topic")
@client_options
def apply(connection: Connection, topic: str) -> None:
    """Rewrite the topic's older files with its current columns, and return when that is done."""
    connection.request("POST", f"{topic_path(topic)}/schema/apply")
    request_offload(connection, topic, Offload(compact=True, timeout_seconds=JOB_SECONDS_MAX))
    click.echo(f"Applied the schema to the history of {topic}")
