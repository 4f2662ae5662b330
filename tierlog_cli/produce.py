"""`tierlog produce`."""

import contextlib
import functools
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath
from typing import BinaryIO

import click

from tierlog.client.connection import Connection
from tierlog.errors import TierlogError
from tierlog_cli.options import client_options
from tierlog_cli.output import counted, printable
from tierlog_cli.record_input import InputRecord, read_csv, read_json_lines, read_lines
from tierlog_cli.sender import Sender
from tierlog_cli.text_input import RAW, BadLine, Lines

_FORMATS_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_RECORDS_PER_REDRAW = 1000


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text in ("tab", "\\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("give one character, or 'tab'")
    return text


@click.command()
@click.argument("topic")
@click.argument("file", type=click.File("rb"), default="-")
@click.option(
    "--format",
    "kind",
    type=click.Choice(["lines", "jsonl", "csv"]),
    help="By default from the file's suffix, and else lines.",
)
@click.option("--key-field", metavar="NAME", help="The JSON field or CSV column that is the key.")
@click.option("--encoding", help=f"If not UTF-8 or UTF-16. With lines, '{RAW}' takes any bytes.")
@click.option("--delimiter", callback=_delimiter, help="For CSV, if it cannot be detected.")
@click.option("--header-line", type=click.IntRange(1), help="For CSV, if it cannot be detected.")
@click.option(
    "--retry-seconds",
    type=click.IntRange(0),
    default=60,
    show_default=True,
    help="How long to keep trying when the brokers fail.",
)
@client_options
def produce(
    connection: Connection,
    topic: str,
    file: BinaryIO,
    kind: str | None,
    key_field: str | None,
    encoding: str | None,
    delimiter: str | None,
    header_line: int | None,
    retry_seconds: int,
) -> None:
    """Write a file, or standard input, to a topic: one record for each line or row."""
    kind = kind or _FORMATS_BY_SUFFIX.get(PurePath(str(file.name)).suffix.lower(), "lines")
    if kind == "lines" and key_field is not None:
        raise click.UsageError("--key-field needs --format jsonl or csv")
    if kind != "csv" and (delimiter or header_line):
        raise click.UsageError("--delimiter and --header-line need --format csv")
    if kind != "lines" and encoding == RAW:
        raise click.UsageError(f"--encoding {RAW} needs --format lines")
    lines = Lines(file.fileno(), encoding)
    if kind == "csv":
        note = functools.partial(click.echo, err=True)
        records = read_csv(lines, key_field, delimiter, header_line, note)
    else:
        records = read_json_lines(lines, key_field) if kind == "jsonl" else read_lines(lines)
    sender = Sender(connection, topic, retry_seconds)
    lines.before_waiting = sender.flush
    try:
        with _progress(file, lines, sender) as redraw:
            _send_all(records, sender, redraw)
    except (TierlogError, KeyboardInterrupt) as error:
        raise click.ClickException(_report(error, sender)) from None
    click.echo(f"Stored {counted(sender.stored, 'record')} in {topic}")


def _send_all(records: Iterable[InputRecord], sender: Sender, redraw: Callable[[], None]) -> None:
    try:
        for count, record in enumerate(records):
            sender.add(record)
            if count % _RECORDS_PER_REDRAW == 0:
                redraw()
    except BadLine:
        sender.flush()
        raise
    sender.flush()


def _report(error: BaseException, sender: Sender) -> str:
    report = f"{printable(error) or 'interrupted'}. Stored {counted(sender.stored, 'record')}"
    if sender.in_doubt:
        return f"{report}, and perhaps {sender.in_doubt:,} more."
    if isinstance(error, BadLine) and sender.stored:
        later = ", and some after it" if sender.last_stored_line > error.line else ""
        return f"{report}: all before that line{later}."
    return f"{report}."


@contextlib.contextmanager
def _progress(file: BinaryIO, lines: Lines, sender: Sender) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty() or file.isatty():
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    status = os.fstat(file.fileno())
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=status.st_size if stat.S_ISREG(status.st_mode) else None)
        yield lambda: bar.update(
            task, completed=lines.bytes_read, description=counted(sender.stored, "record")
        )
