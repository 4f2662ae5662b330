"""What a cell's text says: a number, a truth value, a time, or that it has no value."""

import contextlib
import re
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from decimal import Decimal

from tierlog.schemas.spelling import MISSING
from tierlog_cli.input.fields import BadValue

_TRUTHS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,3})?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([,.' \xa0\u202f])[0-9]{3}(\1[0-9]{3})*(?![0-9])")
_TIME = re.compile(
    r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})"
    r"(?:[T ]([0-9]{1,2})(:[0-9]{2}(?::[0-9]{2})?)(?:[.,]([0-9]+))?"
    r"(?: ?(Z|UTC|GMT|[-+][0-9:]{2,5})(?:\[[\w/+-]+\]| UTC)?)?)?",
    re.IGNORECASE,
)
_BASIC_TIME = re.compile("([0-9]{4})([0-9]{2})([0-9]{2})T" + "([0-9]{2})" * 3)


def is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING


def truth(text: str) -> bool:
    if (found := _TRUTHS.get(text.casefold())) is None:
        raise BadValue("is neither true nor false")
    return found


@dataclass(slots=True)
class Spelling:
    """How a file writes numbers and times, where that cannot be told from one cell."""

    decimal: str | None = None
    date_format: str | None = None
    comma_is_likely: bool = False
    """Semicolons separate the columns, as they do where 1.234 is more than a thousand."""
    zone: tzinfo | None = None
    """That of times which name none. By default UTC."""
    clock_change: str | None = None
    """Which instant is meant by a time that a change of the clocks repeats or skips."""

    def number(self, text: str) -> Decimal:
        text = text.replace("\u2212", "-")
        grouped = _GROUPED.match(text)
        if self.decimal is None:
            if "," in text or (grouped and (grouped[1] != "." or self.comma_is_likely)):
                raise BadValue("is no number without --decimal . or --decimal ,")
        else:
            if grouped and grouped[1] != self.decimal:
                text = grouped[0].replace(grouped[1], "") + text[grouped.end() :]
            if self.decimal == ",":
                text = text.translate(str.maketrans(",.", ".,"))
        if not _NUMBER.fullmatch(text):
            raise BadValue("is no number")
        return Decimal(text)

    def time(self, text: str) -> tuple[datetime, str]:
        """In whole seconds, and the digits after them. It may lack a zone."""
        try:
            moment, fraction = _formatted(text, self.date_format) or _year_first(text)
        except ValueError:
            if self.date_format:
                raise BadValue(f"is no date of the form {self.date_format}") from None
            raise BadValue(
                "is no date such as 2025-01-31: name its form, as in --date-format %d/%m/%Y"
            ) from None
        return moment, fraction

    def has_date_format(self, text: str) -> bool:
        return _formatted(text, self.date_format) is not None

    def placed(self, moment: datetime) -> datetime:
        """With a zone."""
        if moment.tzinfo or not self.zone:
            return moment.replace(tzinfo=moment.tzinfo or UTC)
        try:
            earlier, later = sorted(
                moment.replace(tzinfo=self.zone, fold=fold).astimezone(UTC) for fold in (0, 1)
            )
        except OverflowError:
            raise BadValue("is not in the years 1 to 9999") from None
        if earlier != later and not self.clock_change:
            raise BadValue(
                f"falls into a change of the clocks in {self.zone}, so it could be {earlier:%H:%M} "
                f"or {later:%H:%M} UTC: give --clock-change earlier, or later"
            )
        return later if self.clock_change == "later" else earlier


def _formatted(text: str, form: str | None) -> tuple[datetime, str] | None:
    if form:
        with contextlib.suppress(ValueError, re.error):
            moment = datetime.strptime(text, form)
            return moment.replace(microsecond=0), f"{moment.microsecond:06}".rstrip("0")
    return None


def _year_first(text: str) -> tuple[datetime, str]:
    if basic := _BASIC_TIME.match(text):
        text = basic.expand(r"\1-\2-\3T\4:\5:\6") + text[basic.end() :]
    if (found := _TIME.fullmatch(text)) is None:
        raise ValueError(text)
    year, month, day, hour, rest, fraction, zone = found.groups("")
    zone = "Z" if zone.isalpha() else zone
    iso = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}"
    return datetime.fromisoformat(iso), fraction
