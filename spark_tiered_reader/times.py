"""Instants. They reach Spark as microseconds since 1970, so no time zone can shift them."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import Column
from pyspark.sql import functions as sql

from tierlog.errors import Invalid

Time = datetime | str
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def to_us(time: Time, argument: str) -> int:
    try:
        instant = datetime.fromisoformat(time) if isinstance(time, str) else time
    except ValueError:
        instant = None
    if not isinstance(instant, datetime) or instant.utcoffset() is None:
        raise Invalid(
            f"{argument} takes a datetime with a time zone, or text such as "
            f"'2026-03-29T00:00Z', not {time!r}"
        )
    return (instant - _EPOCH) // timedelta(microseconds=1)


def from_us(time_us: int) -> datetime:
    return _EPOCH + timedelta(microseconds=time_us)


def literal(time_us: int) -> Column:
    return sql.timestamp_micros(sql.lit(time_us))
