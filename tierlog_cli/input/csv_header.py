"""Tells a header of words from a first row of words, where anything does."""

import re
from collections.abc import Collection, Sequence

from tierlog_cli.input.cells import is_missing
from tierlog_cli.input.csv_layout import is_value
from tierlog_cli.input.fields import folded

_COLUMN_WORD = re.compile(
    r"[a-z]|(.*[ ._-])?((first|last|full|nick|sur|user|file|host)?name|id|key|value|code|type|kind"
    r"|status|state|category|label|tag|title|description|comment|note|text|message|subject|word"
    r"|question|answer|user|customer|author|owner|role|team|company|department|product|item|sku"
    r"|event|action|level|source|target|address|street|city|country|region|location|language"
    r"|e-?mail|phone|url|date|time|timestamp|amount|price|total|count|quantity|colou?r)s?",
    re.IGNORECASE,
)
_ROWS_MIN = 2


def is_named(first: Sequence[str], known_names: Collection[str]) -> bool:
    """Whether it has a name that --key-field or the topic's schema gives."""
    return not set(map(folded, first)).isdisjoint(map(folded, known_names))


def stands_out(first: Sequence[str], below: Sequence[Sequence[str]]) -> bool:
    """Whether the first row differs from all those below it, in a way that headers do."""
    if _reads_as_names(first) and not any(map(_reads_as_names, below)):
        return True
    cases = []
    for at, name in enumerate(first):
        cells = [row[at].strip() for row in below if at < len(row) and not is_missing(row[at])]
        if at == 0 and not name and cells[:2] in (["0"], ["0", "1"]):
            return True  # The index that pandas writes.
        if not is_missing(name):
            if len(cells) >= _ROWS_MIN and all(map(_is_no_word, cells)) and not _is_no_word(name):
                return True
            cases.append(len(cells) >= _ROWS_MIN and _case(name) not in map(_case, cells))
    return len(cases) > 1 and all(cases)


def _reads_as_names(cells: Sequence[str]) -> bool:
    words = [re.sub("(?<=[a-z])(?=[A-Z])", " ", cell.strip()) for cell in cells if cell.strip()]
    return 2 * sum(bool(_COLUMN_WORD.fullmatch(word)) for word in words) > len(words)


def _is_no_word(cell: str) -> bool:
    return is_value(cell) or any(map(str.isdigit, cell))


def _case(cell: str) -> tuple[bool, bool]:
    return cell.strip()[:1].isupper(), cell.isupper()
