"""Chooses the reader for a file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from tierlog.errors import Invalid
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import CsvOptions, read_csv
from tierlog_cli.input.json_values import read_json, read_json_lines
from tierlog_cli.input.plain_lines import read_lines
from tierlog_cli.input.records import InputRecord, Note, Row, RowEncoder, row_records
from tierlog_cli.input.source import COMPRESSED_SUFFIXES, Pipe, Source
from tierlog_cli.input.text import RAW, Text

UNITS = {"lines": "line", "jsonl": "line", "json": "item", "csv": "line", "parquet": "row"}
"""The formats, and what a message counts in each."""
_FORMATS_BY_SUFFIX = {
    ".csv": "csv", ".tsv": "csv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl",
    ".parquet": "parquet",
}  # fmt: skip


@dataclass(frozen=True, slots=True)
class Options:
    format: str | None = None
    key_field: str | None = None
    encoding: str | None = None
    csv: CsvOptions = field(default_factory=CsvOptions)
    spelling: Spelling = field(default_factory=Spelling)

    def format_of(self, name: str) -> str | None:
        """None if neither an option nor the file's name tells it."""
        path = PurePath(name.lower())
        path = path.with_suffix("") if path.suffix in COMPRESSED_SUFFIXES else path
        return self.format or _FORMATS_BY_SUFFIX.get(path.suffix)

    def check(self, kind: str) -> None:
        if kind == "lines" and self.key_field is not None:
            raise Invalid("--key-field needs --format json, jsonl, csv or parquet")
        if kind != "csv" and self.csv != CsvOptions():
            raise Invalid("--delimiter, --header-line, --columns and --odd-rows need --format csv")
        if kind != "lines" and self.encoding == RAW:
            raise Invalid(f"--encoding {RAW} needs --format lines")


class InputFile:
    def __init__(self, name: str, pipe: Pipe, options: Options) -> None:
        self._options = options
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
        options = self._options
        if self.format in ("csv", "parquet"):
            spelling, encoder = replace(options.spelling), RowEncoder()
            if schema:
                from tierlog_cli.input.typed_rows import typed_encoder  # It loads Arrow.

                encoder = typed_encoder(schema, spelling, note)
            return row_records(self._rows(encoder, spelling, note), options.key_field, encoder)
        text = Text(self._source, options.encoding)
        if schema and not text.raw:
            self._remark_on_schema(schema, note)
        if self.format == "json":
            return read_json(text, options.key_field, note)
        if self.format == "jsonl":
            return read_json_lines(text, options.key_field)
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
            known_names = [*encoder.field_names, *filter(None, [options.key_field])]
            return read_csv(text, options.csv, known_names, spelling, note)
        from tierlog_cli.input.parquet_rows import read_parquet

        return read_parquet(self._source)
