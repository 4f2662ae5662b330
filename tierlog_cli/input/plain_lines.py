"""One record for each line."""

import re
from collections.abc import Iterator

from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.text import BadLine, Lines, Text, bare

_OPEN_JSON = re.compile(r'\s*(\[|\{|\[\s*\{|\[\s*\{\s*".*[^\]\s])\s*')


def read_lines(text: Text, chosen: bool) -> Iterator[InputRecord]:
    """Unless the format was `chosen`, a JSON document is refused: its lines are no records."""
    for number, line in enumerate(Lines(text), 1):
        if value := line.removesuffix("\n") if text.raw else bare(line):
            if not chosen and _OPEN_JSON.fullmatch(value):
                raise BadLine(
                    number, "this begins JSON of several lines: give --format json, or else lines"
                )
            chosen = True
            data = value.encode("latin-1" if text.raw else "utf-8")
            yield InputRecord(number, None, data, None, data)
