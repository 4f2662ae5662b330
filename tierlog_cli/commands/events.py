"""`tierlog append` and `tierlog history`."""

import os
import re
import sys
from collections.abc import Iterator

import click
import msgspec

from tierlog.api.events import NO_EVENTS, EventPage, NewEvent, VersionConflict, check_key
from tierlog.api.messages import from_data
from tierlog.api.paths import topic_path
from tierlog.client.client import Client
from tierlog.client.connection import Connection
from tierlog.client.records import NewRecord
from tierlog.errors import Invalid
from tierlog_cli.commands.keys import key_options
from tierlog_cli.options import client_options
from tierlog_cli.printing import Printer, decode_option, whole_records_option

CONFLICT_EXIT_CODE = 3
INPUT_BYTES_MAX = 32 << 20


def _version(_: click.Context, __: click.Parameter, text: str) -> int:
    if not re.fullmatch(r"none|-1|[0-9]{1,18}", text):
        raise click.BadParameter("give a version, or none for a key with no events")
    return NO_EVENTS if text == "none" else int(text)


@click.command()
@click.argument("topic")
@key_options
@click.argument("values", nargs=-1)
@click.option(
    "--expected-version",
    required=True,
    callback=_version,
    metavar="VERSION|none",
    help="The version that KEY must be at.",
)
@client_options
def append(
    connection: Connection, topic: str, key: bytes, values: tuple[str, ...], expected_version: int
) -> None:
    """Store all the VALUES as events of KEY, or none, and print the new version.

    Without VALUES, each line of standard input is an event, such as
    {"value": "paid", "headers": [{"key": "by", "value": "card"}]}.

    If KEY is at another version, this prints that version and exits with 3.
    """
    events = [NewRecord(os.fsencode(value)) for value in values] or list(_read_events())
    if not events:
        raise click.UsageError("give the events as arguments, or on standard input")
    given = click.get_current_context().params
    access = {name: given[name] for name in ("namespace", "token", "ca_file")}
    with Client(connection.url, **access) as client:
        try:
            click.echo(client.append(topic, key, events, expected_version=expected_version))
        except VersionConflict as conflict:
            click.echo(conflict.current_version)
            click.echo(f"Error: {conflict}", err=True)
            sys.exit(CONFLICT_EXIT_CODE)


@click.command()
@click.argument("topic")
@key_options
@click.option("--from-version", type=click.IntRange(0), default=0, help="Leave out earlier ones.")
@click.option("--latest", is_flag=True, help="Only the last record.")
@whole_records_option
@decode_option
@client_options
def history(
    connection: Connection,
    topic: str,
    key: bytes,
    from_version: int,
    latest: bool,
    as_json: bool,
    decode: bool,
) -> None:
    """Print the records of KEY in order: on each line a version, a tab and a value."""
    check_key(key)
    path, more = f"{topic_path(topic)}/events", True
    printer = Printer(connection, topic, as_json, decode)
    query = {"key": key, "latest": latest, "from_version": from_version}
    topic_id = None
    while more:
        page = connection.get(path, EventPage, query, topic_id=topic_id)
        printer.print(page.records, with_offsets=True)
        more, query["from_version"], topic_id = page.more, page.version + 1, page.topic_id
    printer.check()


def _read_events() -> Iterator[NewRecord]:
    data = sys.stdin.buffer.read(INPUT_BYTES_MAX + 1)
    if len(data) > INPUT_BYTES_MAX:
        raise Invalid(f"the events of one append may have {INPUT_BYTES_MAX >> 20} MiB at most")
    for number, line in enumerate(data.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if line.strip():
            try:
                event = msgspec.json.decode(line, type=NewEvent)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise Invalid(f"line {number} is no event: {error}") from None
            headers = [(header.key, from_data(header.value)) for header in event.headers]
            yield NewRecord(from_data(event.value), headers=headers, timestamp=event.timestamp_ms)
