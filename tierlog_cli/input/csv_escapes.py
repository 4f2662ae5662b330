"""CSV as Spark writes it by default: within quotes, a backslash escapes a quote or a backslash."""

import re

from tierlog_cli.input.text import BadLine, Lines, Text

UNKNOWN = "unknown"
"""The escape of a file that Spark wrote, since its users often choose the usual one."""
_MARKS = re.compile(r'\\[\\"]|"')


def csv_lines(text: Text, escape: str | None) -> Lines:
    """With a quote in a cell doubled, as is usual."""
    if escape in ("backslash", UNKNOWN):
        return _Unescaped(text, is_sure=escape != UNKNOWN)
    return Lines(text, any_ending=True)


class _Unescaped(Lines):
    """The `csv` module would also drop the backslashes of a cell that has no quotes."""

    def __init__(self, text: Text, is_sure: bool) -> None:
        super().__init__(text, any_ending=True)
        self._is_sure = is_sure
        self._is_quoted = False

    def __next__(self) -> str:
        return _MARKS.sub(self._replacement, super().__next__())

    def _replacement(self, found: re.Match[str]) -> str:
        mark = found[0]
        if mark == '"':
            self._is_quoted = not self._is_quoted
        elif self._is_quoted:
            if not self._is_sure:
                raise BadLine(
                    self.number,
                    f"{mark} may be an escape: give --escape backslash if Spark wrote the file "
                    "with its defaults, and else --escape quote",
                )
            return '""' if mark == '\\"' else "\\"
        return mark
