"""`tierlog produce`."""

import contextlib
import csv
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator

import click

from tierlog.client.connection import Connection
from tierlog.errors import Invalid, TierlogError
from tierlog_cli.commands.sender import Sender
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import CsvOptions
from tierlog_cli.input.files import UNITS, InputFile, Options
from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.source import Pipe
from tierlog_cli.input.text import RAW, BadLine, check_encoding
from tierlog_cli.options import client_options
from tierlog_cli.output import counted, printable

_RECORDS_PER_REDRAW = 1000


def _delimiter(_: click.Context, __: click.Parameter, text: str | None) -> str | None:
    if text in ("tab", "\\t"):
        return "\t"
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("give one character, or 'tab'")
    return text


def _columns(_: click.Context, __: click.Parameter, text: str | None) -> list[str] | None:
    if text is not None and not (text.strip(", ") and text.isprintable()):
        raise click.BadParameter("give the names, with commas")
    return None if text is None else next(csv.reader([text]))


@click.command()
@click.argument("topic")
@click.argument(
    "files", nargs=-1, metavar="[FILE]...", type=click.Path(True, dir_okay=False, allow_dash=True)
)
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(UNITS)),
    help="By default from the file's suffix, and else lines.",
)
@click.option("--key-field", metavar="NAME", help="The field or column that is the key.")
@click.option("--encoding", help=f"If not UTF-8 or UTF-16. With lines, '{RAW}' takes any bytes.")
@click.option("--delimiter", callback=_delimiter, help="For CSV, if it cannot be detected.")
@click.option("--header-line", type=click.IntRange(1), help="For CSV, if it cannot be detected.")
@click.option("--columns", callback=_columns, metavar="A,B", help="For CSV without a header.")
@click.option(
    "--odd-rows",
    type=click.Choice(["skip", "keep"]),
    help="For CSV: what to do with totals, units and a repeated header, instead of stopping.",
)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark of a schema's numbers."
)
@click.option("--date-format", metavar="FORM", help="That of a schema's dates, as in %d/%m/%Y.")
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
    files: tuple[str, ...],
    kind: str | None,
    key_field: str | None,
    encoding: str | None,
    delimiter: str | None,
    header_line: int | None,
    columns: list[str] | None,
    odd_rows: str | None,
    decimal: str | None,
    date_format: str | None,
    retry_seconds: int,
) -> None:
    """Write files, or standard input, to a topic: one record for each line, item or row."""
    files, layout = files or ("-",), CsvOptions(delimiter, header_line, columns, odd_rows)
    options = Options(kind, key_field, encoding, layout, Spelling(decimal, date_format))
    _check(files, options)
    sender = Sender(connection, topic, retry_seconds)
    for name in files:
        _send_file(name, options, sender, f"{name}: " if len(files) > 1 else "")
    click.echo(f"Stored {counted(sender.stored, 'record')} in {topic}")


def _check(files: Iterable[str], options: Options) -> None:
    """Before the first file is stored."""
    if options.csv.columns and options.csv.header_line:
        raise click.UsageError("give --columns or --header-line, not both")
    try:
        if options.encoding:
            check_encoding(options.encoding)
        for name in files:
            options.check(options.format_of(name) or "lines")
    except Invalid as error:
        raise click.UsageError(str(error)) from None


def _send_file(name: str, options: Options, sender: Sender, label: str) -> None:
    def note(text: str) -> None:
        click.echo(printable(label + text), err=True)

    sender.last_stored_line, unit = 0, "line"
    try:
        with click.open_file(name, "rb") as opened:
            pipe = Pipe(opened.fileno(), before_waiting=sender.flush)
            file = InputFile(name, pipe, options)
            unit = UNITS[file.format]
            records = file.records(None if options.format == "lines" else sender.schema(), note)
            with _progress(pipe, sender) as redraw:
                _send_all(records, sender, redraw)
    except (TierlogError, OSError, KeyboardInterrupt) as error:
        raise click.ClickException(printable(label + _report(error, sender, unit))) from None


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


def _report(error: BaseException, sender: Sender, unit: str) -> str:
    cause = f"{unit} {error.line}: {error.cause}" if isinstance(error, BadLine) else str(error)
    report = f"{cause.rstrip('.') or 'interrupted'}. Stored {counted(sender.stored, 'record')}"
    if sender.in_doubt:
        return f"{report}, and perhaps {sender.in_doubt:,} more."
    if isinstance(error, BadLine) and sender.stored:
        later = ", and some after it" if sender.last_stored_line > error.line else ""
        return f"{report}: all before that {unit}{later}."
    return f"{report}."


@contextlib.contextmanager
def _progress(pipe: Pipe, sender: Sender) -> Iterator[Callable[[], None]]:
    if not sys.stderr.isatty() or os.isatty(pipe.descriptor):
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    status = os.fstat(pipe.descriptor)
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=status.st_size if stat.S_ISREG(status.st_mode) else None)
        yield lambda: bar.update(
            task, completed=pipe.bytes_read, description=counted(sender.stored, "record")
        )
