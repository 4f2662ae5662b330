"""`tierlog topic index`, and following a key index that is being turned on or off."""

import time

import click

from tierlog.api.erasures import poll_seconds
from tierlog.api.key_index import KeyIndex, key_index_path
from tierlog.api.messages import Binary, Data
from tierlog.client.connection import Connection
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import counted, print_json, print_table, printable

_STATES = {
    "off": "is off",
    "checking": "is checking where the keys lie",
    "indexing": "is indexing the history",
    "on": "is on",
    "refused": "was refused",
    "ending": "is being turned off",
}
_PARTITIONS_SHOWN_MAX = 20


@click.command()
@click.argument("name")
@json_option
@client_options
def index(connection: Connection, name: str, as_json: bool) -> None:
    """Show how far a topic's key index is, or which keys lie in the wrong partition."""
    shown = connection.get(key_index_path(name), KeyIndex)
    if as_json:
        print_json(shown)
    else:
        click.echo(_line(shown))
        _print_misplaced(shown)


def follow_index(connection: Connection, name: str) -> None:
    began, said = time.monotonic(), ""
    while (shown := connection.get(key_index_path(name), KeyIndex)).is_changing:
        if (line := _line(shown)) != said:
            click.echo(said := line, err=True)
        time.sleep(max(poll_seconds(time.monotonic() - began), 0.5))
    if shown.state == "refused":
        _print_misplaced(shown)
        raise click.ClickException(_line(shown))
    click.echo(_line(shown))


def _line(shown: KeyIndex) -> str:
    line = f"the key index of {shown.topic} {_STATES[shown.state]}"
    if shown.percent is not None:
        line += f", at {shown.percent}%"
    if records := sum(each.records for each in shown.misplaced):
        line += f": found {counted(records, 'record')} in the wrong partition"
    return printable(line + (f": {shown.problem}" if shown.problem else ""))


def _print_misplaced(shown: KeyIndex) -> None:
    if shown.misplaced_keys:
        rows = ((_text(k.key), k.partition, k.offset, k.belongs_in) for k in shown.misplaced_keys)
        print_table(("key", "partition", "offset", "belongs in"), rows)
        click.echo()
    if some := shown.misplaced[:_PARTITIONS_SHOWN_MAX]:
        counts = ((each.partition, each.records, each.last_offset) for each in some)
        print_table(("partition", "misplaced", "last at"), counts)
    if more := len(shown.misplaced) - len(some):
        click.echo(f"and {counted(more, 'more partition')}")


def _text(key: Data) -> str:
    return repr(key.base64) if isinstance(key, Binary) else key or '""'
