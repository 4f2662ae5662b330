"""`tierlog sql`: Spark SQL with topics as tables."""

import contextlib
import csv
import itertools
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from tierlog.api.messages import to_data
from tierlog.errors import Invalid
from tierlog_cli.options import credential_options, namespace_option, setting, store_option
from tierlog_cli.output import print_table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

TABLE_ROWS_MAX = 1000
_JSON = msgspec.json.Encoder(enc_hook=str)
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
"""How a formula may start. Some spreadsheets trim blanks first, or take the full-width signs."""


@click.command()
@click.argument("query")
@store_option
@setting("--tail", metavar="URL", help="A broker, to include the records not yet offloaded.")
@namespace_option
@credential_options
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "csv", "json"]),
    default="table",
    show_default=True,
    help="json prints one object on each line.",
)
def sql(query: str, store: str, form: str, **reach: Any) -> None:
    """Run a Spark SQL query. Each topic is a table of its own name, and times are in UTC."""
    try:
        from py4j.protocol import Py4JError
        from pyspark.errors import PySparkException

        from spark_tiered_reader.tables import query_topics
    except ModuleNotFoundError as error:
        raise Invalid(f"{error.name} is missing: in the clone, pip install '.[spark]'") from None
    try:
        with _spark(store) as spark:
            print_result(query_topics(spark, query, store=store, **reach), form)
    except (PySparkException, Py4JError) as error:
        raise Invalid(_cause(str(error))) from error


def print_result(result: "DataFrame", form: str) -> None:
    from pyspark.sql.types import NumericType

    names, kinds = result.columns, [field.dataType for field in result.schema]
    result = _with_times_as_text(result)
    if form == "table":
        found: Iterable[Any] = result.take(TABLE_ROWS_MAX + 1)
    else:
        found = result.toLocalIterator()
    rows = (list(map(_plain, row, kinds)) for row in found)
    if form == "json":
        if len(set(names)) < len(names):
            raise Invalid(f"JSON needs distinct column names, and these are {names}")
        for row in rows:
            click.echo(_JSON.encode(dict(zip(names, row, strict=True))))
    elif form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\r\n")
        numeric = [isinstance(kind, NumericType) for kind in kinds]
        writer.writerow(map(_no_formula, names))
        for row in rows:
            cells = zip(map(_text, row), numeric, strict=True)
            writer.writerow(cell if is_number else _no_formula(cell) for cell, is_number in cells)
    else:
        print_table(names, [list(map(_text, r)) for r in itertools.islice(rows, TABLE_ROWS_MAX)])
        if next(rows, None) is not None:
            click.echo(f"Only {TABLE_ROWS_MAX} rows are shown: use --format csv or json.", err=True)


@contextlib.contextmanager
def _spark(store: str) -> Iterator["SparkSession"]:
    from pyspark.logger import PySparkLogger

    from spark_tiered_reader import session

    # It logs a stack trace for every table that is not yet a view.
    PySparkLogger.getLogger("SQLQueryContextLogger").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="tierlog-sql-") as warehouse:
        config = {
            "spark.log.level": "OFF",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.warehouse.dir": warehouse,
        }
        # The JVM inherits standard output, where only the result may go.
        output = os.dup(1)
        os.dup2(2, 1)
        try:
            spark = session(store, config=config)
        finally:
            os.dup2(output, 1)
            os.close(output)
        try:
            yield spark
        finally:
            spark.stop()


def _with_times_as_text(result: "DataFrame") -> "DataFrame":
    """Spark's times reach far past the years 1 to 9999, which are all that Python's can hold."""
    from pyspark.sql import types

    def printable(kind: Any) -> Any:
        match kind.typeName():
            case "date" | "timestamp" | "timestamp_ntz" | "yearmonthinterval" | "interval":
                return types.StringType()
            case "array":
                return types.ArrayType(printable(kind.elementType))
            case "map":
                return types.MapType(printable(kind.keyType), printable(kind.valueType))
            case "struct":
                fields = [types.StructField(f.name, printable(f.dataType)) for f in kind]
                return types.StructType(fields)
        return kind

    # Names may repeat.
    numbered = result.toDF(*(f"c{number}" for number in range(len(result.columns))))
    return numbered.select(*(numbered[f.name].cast(printable(f.dataType)) for f in numbered.schema))


def _plain(value: Any, kind: Any) -> Any:
    """`value` as JSON can hold it. Bytes are written as in the HTTP API."""
    if value is None:
        return None
    match kind.typeName():
        case "binary":
            return to_data(bytes(value))
        case "timestamp":
            return _iso_time(value) + "Z"
        case "timestamp_ntz":
            return _iso_time(value)
        case "decimal":
            return msgspec.Raw(f"{value:.{kind.scale}f}".encode())
        case "float" | "double" if value - value != 0:
            return str(value)
        case "array":
            return [_plain(item, kind.elementType) for item in value]
        case "map":
            return {
                _text(_plain(key, kind.keyType)): _plain(item, kind.valueType)
                for key, item in value.items()
            }
        case "struct":
            return {f.name: _plain(item, f.dataType) for f, item in zip(kind, value, strict=True)}
    return value


def _iso_time(spark_text: str) -> str:
    seconds, _, fraction = spark_text.replace(" ", "T").partition(".")
    return f"{seconds}.{fraction:0<6}" if fraction else seconds


def _no_formula(text: str | None) -> str | None:
    """A spreadsheet takes a cell that starts with an apostrophe for text."""
    return f"'{text}" if text and _FORMULA.match(text) else text


def _text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return _JSON.encode(value).decode().strip('"')


def _cause(message: str) -> str:
    """The line that matters, without Spark's plan and stack traces."""
    if "JAVA_GATEWAY_EXITED" in message:
        return "Spark did not start: it needs Java 17 or later, and for S3 its jars (see above)"
    telling = re.findall(r"tierlog\.[\w.]+: (.*)|(\[[A-Z_.]+\] .*)", message)
    own = [ours for ours, _ in telling if ours]
    return str(own[-1] if own else telling[0][1] if telling else message.strip().split("\n")[0])
