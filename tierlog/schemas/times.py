"""Dates and times: their spellings, their units, and the types that stand for them."""

import re
from collections.abc import Iterable
from datetime import date

from msgspec.structs import replace

from tierlog.schemas.errors import BadField, OutOfRange
from tierlog.schemas.shapes import STRING, WHOLE, Kind, Shape

UNIT_NANOS = {"days": 86_400 * 10**9, "millis": 10**6, "micros": 10**3, "nanos": 1}
DAYS_MAX = 200_000 * 365
"""From 1970. Beyond lie the numbers with which databases mean infinity."""
_DAY_MICROS = 86_400 * 10**6
MICROS_MAX = DAYS_MAX * _DAY_MICROS
_EPOCH_DAY = date(1970, 1, 1).toordinal()
_TIME = re.compile(
    r"""(?P<day>\d{4}-\d\d-\d\d|\d{8})
    (?:[T ](?P<hour>\d\d):?(?P<minute>[0-5]\d)(?::?(?P<second>[0-5]\d|60)(?:[.,](?P<part>\d+))?)?)?
    (?:\ ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours>[01]\d|2[0-3])(?::?(?P<minutes>[0-5]\d))?)
       (?:\[[\w/+-]+\]|\ UTC)?)?""",
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_NAMED: dict[str, tuple[Kind | None, str]] = {
    "time-millis": (None, "millis"),
    "time-micros": (None, "micros"),
    "org.apache.kafka.connect.data.Date": ("date", "days"),
    "org.apache.kafka.connect.data.Time": (None, "millis"),
    "org.apache.kafka.connect.data.Timestamp": ("timestamp", "millis"),
    "io.debezium.time.Date": ("date", "days"),
    "io.debezium.time.IsoDate": ("date", ""),
    "io.debezium.time.Time": (None, "millis"),
    "io.debezium.time.MicroTime": (None, "micros"),
    "io.debezium.time.NanoTime": (None, "nanos"),
    "io.debezium.time.MicroDuration": (None, "micros"),
    "io.debezium.time.NanoDuration": (None, "nanos"),
    "io.debezium.time.Timestamp": ("local_timestamp", "millis"),
    "io.debezium.time.MicroTimestamp": ("local_timestamp", "micros"),
    "io.debezium.time.NanoTimestamp": ("local_timestamp", "nanos"),
    "io.debezium.time.IsoTimestamp": ("local_timestamp", ""),
    "io.debezium.time.ZonedTimestamp": ("timestamp", ""),
}


class Time(Shape, frozen=True):
    """A number or a string that its schema calls a time. Only schemas have it, and no column."""

    real: Kind | None = None
    """The type of its column. None for a time of day or a duration, which Spark lacks."""
    unit: str = ""
    """Empty for a string."""


class Instant(Shape, frozen=True):
    """A date or a timestamp that Avro writes as a number of these units."""

    unit: str = ""


def named_time(name: object, plain: Shape) -> Shape:
    """`plain` itself, unless `name` is that of a time which is written so."""
    if not isinstance(name, str) or name not in _NAMED:
        return plain
    real, unit = _NAMED[name]
    fits = plain.kind in WHOLE if unit else plain.kind == "string"
    return Time(plain.kind, real=real, unit=unit) if fits else plain


def time_in(shape: Shape) -> Time | None:
    """The shape itself, or the items of its lists and maps."""
    return item if isinstance(item := shape.innermost, Time) else None


def as_later_meant(own: Shape, later: Iterable[Shape]) -> Shape:
    """A plain number or string is a time if a later version of its field calls it one."""
    plain = own.innermost
    for item in () if isinstance(plain, Time) else (shape.innermost for shape in later):
        if isinstance(item, Instant) and plain.kind in WHOLE:
            return with_items(own, Time(plain.kind, real=item.kind, unit=item.unit))
        if isinstance(item, Time) and (plain.kind in WHOLE if item.unit else plain == STRING):
            return with_items(own, replace(item, kind=plain.kind))
    return own


def has_times(shape: Shape) -> bool:
    return isinstance(shape, Time) or any(has_times(field.shape) for field in shape.fields)


def with_items(shape: Shape, innermost: Shape) -> Shape:
    """The same lists and maps, around another type."""
    if not shape.repeats:
        return innermost
    *key, item = shape.fields
    return replace(shape, fields=(*key, replace(item, shape=with_items(item.shape, innermost))))


def checked_micros(micros: int) -> int:
    if abs(micros) > MICROS_MAX:
        raise OutOfRange("the time is out of range")
    return micros


def checked_days(days: int) -> int:
    if abs(days) > DAYS_MAX:
        raise OutOfRange("the date is out of range")
    return days


def parse_timestamp(text: object) -> int:
    """Microseconds. A time without a zone is in UTC."""
    if parsed := _parse(text):
        day, clock_micros, zone_minutes = parsed
        return day * _DAY_MICROS + clock_micros - zone_minutes * 60 * 10**6
    raise BadField("expected a time, such as 2025-01-31T08:00:00Z")


def parse_date(text: object) -> int:
    """Days. Many programs write a date as its midnight."""
    if (parsed := _parse(text)) and not parsed[1]:
        return parsed[0]
    raise BadField("expected a date, such as 2025-01-31")


def _parse(text: object) -> tuple[int, int, int] | None:
    """The day, the microseconds into it, and the zone's minutes."""
    if not isinstance(text, str) or not (found := _TIME.fullmatch(text)):
        return None
    day, hour, minute, second, part, sign, hours, minutes = found.groups("0")
    try:
        days = date.fromisoformat(day).toordinal() - _EPOCH_DAY
    except ValueError:
        return None
    # A leap second becomes the last microsecond of its minute, so it keeps its day and its order.
    micros = min(int(second + part[:6].ljust(6, "0")), 60 * 10**6 - 1)
    micros += (int(hour) * 60 + int(minute)) * 60 * 10**6
    zone = int(hours) * 60 + int(minutes)
    return (days, micros, -zone if sign == "-" else zone) if micros <= _DAY_MICROS else None
