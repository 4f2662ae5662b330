"""What the decoders of the three formats have in common."""

from collections.abc import Sequence
from decimal import Context, Decimal, DecimalException, Inexact, InvalidOperation
from typing import Any, NamedTuple, Protocol

from tierlog.schemas.errors import Misfit
from tierlog.schemas.shapes import Shape

INT32 = range(-(2**31), 2**31)
INT64 = range(-(2**63), 2**63)
_UNSCALED_BYTES_MAX = 512


class Event(NamedTuple):
    """One type of value that a schema allows."""

    name: str | None
    shape: Shape
    """Always a struct."""


class Decoder(Protocol):
    """A format whose bytes mean nothing without their schema."""

    @property
    def events(self) -> Sequence[Event]: ...

    def decode(self, payload: bytes) -> tuple[int, dict[str, Any]]:
        """The event's index and its value, or Misfit.

        Structs, unions and maps are dicts. Dates are days, and timestamps are microseconds.
        """


def checked_micros(micros: int) -> int:
    if micros not in INT64:
        raise Misfit("the time is out of range")
    return micros


def unscaled_decimal(unscaled: bytes, scale: int) -> Decimal:
    """From a big-endian two's complement number."""
    if len(unscaled) > _UNSCALED_BYTES_MAX:
        raise Misfit(f"a decimal is longer than {_UNSCALED_BYTES_MAX} bytes")
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}E{-scale}")


def exact_decimal(number: Decimal, shape: Shape) -> Decimal:
    context = Context(prec=shape.precision, traps=[Inexact, InvalidOperation])
    try:
        return number.quantize(Decimal(f"1E{-shape.scale}"), context=context)
    except DecimalException:
        raise Misfit(f"the number does not fit decimal({shape.precision},{shape.scale})") from None
