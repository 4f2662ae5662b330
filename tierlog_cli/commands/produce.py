"""`tierlog produce`."""

import contextlib
import csv
import os
import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import datetime, tzinfo
from pathlib import Path

import click

from tierlog.client.connection import Connection
from tierlog.errors import Invalid
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import CsvOptions
from tierlog_cli.input.files import UNITS, Options
from tierlog_cli.input.folders import Found, find_files
from tierlog_cli.input.source import is_parquet_file
from tierlog_cli.input.text import RAW, check_encoding
from tierlog_cli.input.timestamps import PER_SECOND, TimestampOptions
from tierlog_cli.load.checkpoints import Checkpoints, Slot, default_folder, slots_of
from tierlog_cli.load.loader import Choices, Loader
from tierlog_cli.load.meter import meter
from tierlog_cli.load.sender import Sender
from tierlog_cli.options import client_options, setting
from tierlog_cli.output import counted, printable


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


def _timezone(_: click.Context, __: click.Parameter, text: str | None) -> tzinfo | None:
    if text is None:
        return None
    try:
        if text.startswith(("+", "-")) or text.upper() in ("UTC", "Z"):
            return datetime.fromisoformat(
                f"2000-01-01T00:00{text if text[0] in '+-' else 'Z'}"
            ).tzinfo
        if "/" in text:  # Names such as EST would ignore summer time.
            return zoneinfo.ZoneInfo(text)
    except (ValueError, OSError, zoneinfo.ZoneInfoNotFoundError):
        pass
    raise click.BadParameter("give a zone such as Europe/Oslo, UTC or +01:00")


@click.command()
@click.argument("topic")
@click.argument("files", nargs=-1, metavar="[FILE]...", type=click.Path(True, allow_dash=True))
@click.option(
    "--format",
    "kind",
    type=click.Choice(list(UNITS)),
    help="By default from the file's suffix, and else lines.",
)
@click.option("--key-field", metavar="NAME", help="The field or column that is the key.")
@click.option(
    "--timestamp-field",
    metavar="NAME",
    help="The field or column with each record's time, in ISO 8601 or as a number since 1970.",
)
@click.option(
    "--timestamp-unit",
    type=click.Choice(list(PER_SECOND)),
    help="That of its numbers, if their size does not show it.",
)
@click.option(
    "--timezone",
    callback=_timezone,
    metavar="ZONE",
    help="That of times without one, as in Europe/Oslo or +01:00.  [default: UTC]",
)
@click.option(
    "--clock-change",
    type=click.Choice(["earlier", "later"]),
    help="Which instant a time means that the zone repeats or skips, instead of stopping.",
)
@click.option(
    "--allow-undated",
    is_flag=True,
    help="Date a record now if its time is missing or before 1970, instead of stopping.",
)
@click.option("--encoding", help=f"If not UTF-8, -16 or -32. With lines, '{RAW}' takes any bytes.")
@click.option("--delimiter", callback=_delimiter, help="For CSV, if it cannot be detected.")
@click.option("--header-line", type=click.IntRange(1), help="For CSV, if it cannot be detected.")
@click.option("--columns", callback=_columns, metavar="A,B", help="For CSV without a header.")
@click.option(
    "--odd-rows",
    type=click.Choice(["skip", "keep"]),
    help="For CSV: what to do with totals, units and a repeated header, instead of stopping.",
)
@click.option(
    "--escape",
    type=click.Choice(["quote", "backslash"]),
    help="For CSV: what comes before a quote within quotes. Spark writes a backslash.",
)
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark of a schema's numbers."
)
@click.option("--date-format", metavar="FORM", help="That of dates and times, as in %d/%m/%Y.")
@click.option(
    "--retry-seconds",
    type=click.IntRange(0),
    default=60,
    show_default=True,
    help="How long to keep trying when the brokers fail.",
)
@click.option("--restart", is_flag=True, help="Forget an interrupted load, and store everything.")
@click.option(
    "--if-changed",
    type=click.Choice(["go-on", "reload"]),
    help="What to do with a file whose stored part has changed since, instead of stopping.",
)
@click.option(
    "--in-doubt",
    type=click.Choice(["store", "skip"]),
    help="What to do with a last batch whose fate cannot be told any more, instead of stopping.",
)
@setting(
    "--state-dir",
    type=click.Path(path_type=Path, file_okay=False),
    metavar="DIR",
    help="Where unfinished loads are noted.  [default: ~/.local/state/tierlog]",
)
@client_options
def produce(
    connection: Connection,
    topic: str,
    files: tuple[str, ...],
    kind: str | None,
    key_field: str | None,
    timestamp_field: str | None,
    timestamp_unit: str | None,
    timezone: tzinfo | None,
    clock_change: str | None,
    allow_undated: bool,
    encoding: str | None,
    delimiter: str | None,
    header_line: int | None,
    columns: list[str] | None,
    odd_rows: str | None,
    escape: str | None,
    decimal: str | None,
    date_format: str | None,
    retry_seconds: int,
    restart: bool,
    if_changed: str | None,
    in_doubt: str | None,
    state_dir: Path | None,
) -> None:
    """Write files, folders or standard input to a topic: one record for each line, item or row.

    After an interruption, the same command goes on where it stopped.
    """
    options = Options(
        kind,
        key_field,
        encoding,
        CsvOptions(delimiter, header_line, columns, odd_rows, escape),
        Spelling(decimal, date_format, zone=timezone, clock_change=clock_change),
        TimestampOptions(timestamp_field, timestamp_unit, allow_undated),
    )
    found = find_files(files or ("-",), _note)
    _check(found, options)
    sender = Sender(connection, topic, retry_seconds)
    if timestamp_field is not None and not sender.keeps_timestamps:
        raise Invalid(
            "the topic replaces every timestamp with the broker's time: for --timestamp-field, "
            "set its message.timestamp.type to CreateTime"
        )
    names = [file.name for file in found]
    slots = list(slots_of(names))
    with _checkpoints(state_dir, sender.topic.id, [*filter(None, slots)], restart) as checkpoints:
        with meter(names) as show:
            loader = Loader(sender, options, checkpoints, Choices(if_changed, in_doubt), show)
            for file, slot in zip(found, slots, strict=True):
                loader.load(file, slot, f"{file.name}: " if len(found) > 1 or file.folder else "")
        if loader.stored_earlier and not sender.stored:
            _note("An interrupted load had stored it all. To store it again, give --restart.")
        earlier = f", after {loader.stored_earlier:,} from an earlier run"
        stored = f"Stored {counted(sender.stored, 'record')} in {topic}"
        click.echo(stored + earlier * bool(loader.stored_earlier))


def _note(text: str) -> None:
    click.echo(printable(text), err=True)


def _check(files: Sequence[Found], options: Options) -> None:
    """Before the first file is stored."""
    if options.csv.columns and options.csv.header_line:
        raise click.UsageError("give --columns or --header-line, not both")
    if options.timestamps.field is None and options.timestamps != TimestampOptions():
        raise click.UsageError("--timestamp-unit and --allow-undated need --timestamp-field")
    try:
        if options.encoding:
            check_encoding(options.encoding)
        kinds = [_format_of(file.name, options) for file in files]
        with_data = {file.folder for file, kind in zip(files, kinds, strict=True) if kind}
        for file, kind in zip(files, kinds, strict=True):
            if kind is None and file.folder and file.folder in with_data:
                raise Invalid(
                    f"{file.name} is not in a format of the files beside it: name the files to "
                    "load, or give --format"
                )
        for kind in kinds:
            options.check(kind or "lines")
    except Invalid as error:
        raise click.UsageError(printable(error)) from None


def _format_of(name: str, options: Options) -> str | None:
    return options.format_of(name) or ("parquet" if is_parquet_file(name) else None)


@contextlib.contextmanager
def _checkpoints(
    folder: Path | None, topic_id: str, slots: list[Slot], restart: bool
) -> Iterator[Checkpoints | None]:
    """They go only once the result is printed: until then, a user would run the command again."""
    checkpoints, place = None, folder or default_folder()
    try:
        checkpoints = Checkpoints(place, topic_id, slots) if slots else None
    except OSError as error:
        cause = f"cannot write {place}: {error.strerror}"
        if folder or os.path.exists(place / "lock"):
            raise Invalid(cause) from None
        _note(f"This load cannot go on if it is interrupted, unless you give --state-dir: {cause}.")
    if checkpoints is None:
        yield None
        return
    with contextlib.closing(checkpoints):
        checkpoints.lock()
        if restart:
            checkpoints.forget(slots)
        yield checkpoints
        checkpoints.finish()
