"""`tierlog schema`."""

from pathlib import PurePath
from typing import BinaryIO

import click

from tierlog.api.messages import JOB_SECONDS_MAX, Offload
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.schemas.limits import SCHEMA_BYTES_MAX
from tierlog.schemas.source import AddedSchema, NewSchema, SchemaType
from tierlog_cli.commands.topic import request_offload
from tierlog_cli.input.text import whole_text
from tierlog_cli.options import client_options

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
    added = connection.call("POST", f"{topic_path(topic)}/schema", AddedSchema, body=new)
    click.echo(f"Registered schema {added.id} as {topic}-value")


@schema.command()
@click.argument("topic")
@client_options
def apply(connection: Connection, topic: str) -> None:
    """Rewrite the topic's older files with its current columns, and return when that is done."""
    connection.request("POST", f"{topic_path(topic)}/schema/apply")
    request_offload(connection, topic, Offload(compact=True, timeout_seconds=JOB_SECONDS_MAX))
    click.echo(f"Applied the schema to the history of {topic}")
