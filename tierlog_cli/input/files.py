"""Chooses the reader for a file."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from tierlog.errors import Invalid
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_escapes import UNKNOWN
from tierlog_cli.input.csv_rows import CsvOptions, read_csv
from tierlog_cli.input.fields import Fields, Note, listed
from tierlog_cli.input.json_values import read_json, read_json_lines
from tierlog_cli.input.plain_lines import read_lines
from tierlog_cli.input.records import InputRecord, RecordMaker, Row, RowEncoder
from tierlog_cli.input.source import COMPRESSED_SUFFIXES, Pipe, Source
from tierlog_cli.input.text import RAW, Text
from tierlog_cli.input.timestamps import TimestampOptions, Timestamps

UNITS = {"lines": "line", "jsonl": "line", "json": "item", "csv": "line", "parquet": "row"}
"""The formats, and what a message counts in each."""
_FORMATS_BY_SUFFIX = {
    ".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".parquet": "parquet",
}  # fmt: skip
_SPARK_PART = re.compile(r"part-[0-9]+-.*[-.]c[0-9]{3}\.")


@dataclass(frozen=True, slots=True)
class Options:
    format: str | None = None
    key_field: str | None = None
    encoding: str | None = None
    csv: CsvOptions = field(default_factory=CsvOptions)
    spelling: Spelling = field(default_factory=Spelling)
    timestamps: TimestampOptions = field(default_factory=TimestampOptions)

    def format_of(self, name: str) -> str | None:
        """None if neither an option nor the file's name tells it."""
        path = PurePath(name.lower())
        path = path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path
        return self.format or _FORMATS_BY_SUFFIX.get(path.suffix)

    def shaping_flags(self) -> dict[str, str]:
        """Those in force that decide which records are made of a file."""
        flags = {
            "--format": self.format,
            "--encoding": self.encoding,
            "--delimiter": self.csv.delimiter,
            "--header-line": self.csv.header_line,
            "--columns": self.csv.columns,
            "--odd-rows": self.csv.odd_rows,
            "--escape": self.csv.escape,
            "--key-field": self.key_field,
            "--timestamp-field": self.timestamps.field,
            "--timestamp-unit": self.timestamps.unit,
            "--allow-undated": self.timestamps.allow_undated or None,
            "--timezone": self.spelling.zone or "UTC",
            "--clock-change": self.spelling.clock_change,
            "--date-format": self.spelling.date_format,
            "--decimal": self.spelling.decimal,
        }
        return {flag: str(value) for flag, value in flags.items() if value is not None}

    def check(self, kind: str) -> None:
        for flag, name in (("key", self.key_field), ("timestamp", self.timestamps.field)):
            if kind == "lines" and name is not None:
                raise Invalid(f"--{flag}-field needs --format json, jsonl, csv or parquet")
        if kind != "csv" and self.csv != CsvOptions():
            raise Invalid(
                "--delimiter, --header-line, --columns, --odd-rows and --escape need --format csv"
            )
        if kind != "lines" and self.encoding == RAW:
            raise Invalid(f"--encoding {RAW} needs --format lines")


class InputFile:
    def __init__(
        self, name: str, pipe: Pipe, options: Options, folder_fields: Fields | None = None
    ) -> None:
        self._options = options
        self._name = PurePath(name).name
        self._folder_fields = folder_fields or {}
        self._source = Source(pipe)
        named = options.format_of(name)
        # Raw bytes may begin with anything.
        if options.encoding != RAW or name.lower().endswith(COMPRESSED_SUFFIXES):
            self._source = self._source.unpacked()
            if self._source.is_parquet:
                if options.format not in (None, "parquet"):
                    raise Invalid(f"the input is a Parquet file, and not {options.format}")
                named = "parquet"
        self.format = named or "lines"
        options.check(self.format)

    def records(self, schema: bytes | None, note: Note) -> Iterator[InputRecord]:
        """Rows take the types of the topic's `schema`. The other formats stay as written."""
        options, spelling, more = (
            self._options,
            replace(self._options.spelling),
            self._folder_fields,
        )
        if self.format == "csv":
            more = {name: "" if each is None else str(each) for name, each in more.items()}
        dated = options.timestamps.field is not None
        timestamps = Timestamps(options.timestamps, spelling, note) if dated else None
        maker = RecordMaker(options.key_field, timestamps, more)
        if self.format in ("csv", "parquet"):
            encoder = RowEncoder()
            if schema:
                from tierlog_cli.input.typed_rows import typed_encoder  # It loads Arrow.

                encoder = typed_encoder(schema, spelling, note)
            return maker.from_rows(self._rows(encoder, spelling, note), encoder)
        text = Text(self._source, options.encoding)
        if schema and not text.raw:
            self._remark_on_schema(schema, note)
        if self.format == "json":
            return read_json(text, maker, note)
        if self.format == "jsonl":
            return read_json_lines(text, maker)
        if more:
            note(f"Lines have no fields, so they do not get {listed(more)} from their folder.")
        return read_lines(text, chosen=options.format is not None or text.raw)

    def _remark_on_schema(self, schema: bytes, note: Note) -> None:
        if not json.loads(schema)["columns"].get("plain_id"):
            note("The topic's schema is no JSON Schema, so these records get no typed columns.")
        elif self.format == "lines" and b"{" not in self._source.start.partition(b"\n")[0]:
            note("Only lines of JSON get typed columns. If this is CSV, it needs --format csv.")

    def _rows(self, encoder: RowEncoder, spelling: Spelling, note: Note) -> Iterator[Row]:
        options = self._options
        if self.format == "csv":
            text = Text(self._source, options.encoding)
            named = filter(None, [options.key_field, options.timestamps.field])
            known_names = [*encoder.field_names, *named]
            layout = options.csv
            if layout.escape is None and _SPARK_PART.match(self._name):
                layout = replace(layout, escape=UNKNOWN)
            return read_csv(text, layout, known_names, spelling, note)
        from tierlog_cli.input.parquet_rows import read_parquet

        return read_parquet(self._source)
