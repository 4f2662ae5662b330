"""What a record's headers say: whether a subscription wants it, and from when."""

import math
import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal

from cursor.subscriptions.definition import Settings
from tierlog.records.headers import Headers, has_header, last_header
from tierlog.records.pulsar_headers import DELIVER_AT

__all__ = ["DELIVER_AT", "ROUTING_KEY", "ROUTING_KEY_BYTES_MAX", "Filter", "deliver_at_ms"]

ROUTING_KEY = "routing-key"
ROUTING_KEY_BYTES_MAX = 255
"""As in AMQP. A longer one matches no pattern."""
_TIME_BYTES_MAX = 64
_TIME_MS_MAX = 10**18
_NUMBER = re.compile(rb"[-+]?[0-9]+(\.[0-9]*)?([eE][-+]?[0-9]{1,2})?")


class Pattern:
    """Words between dots, where `*` stands for one word and `#` for any number.

    Bit n of a state says that the first n words of the pattern can match what was read. That takes
    one step for each word of the key, however many `#` there are.
    """

    def __init__(self, pattern: str) -> None:
        self._bits: dict[bytes, int] = {}
        self._end = 1
        for word in _words(pattern.encode()):
            if word != b"#" or not self._bits.get(word, 0) & self._end >> 1:
                self._bits[word] = self._bits.get(word, 0) | self._end
                self._end <<= 1
        self._stars, self._hashes = self._bits.pop(b"*", 0), self._bits.pop(b"#", 0)

    def matches(self, words: Sequence[bytes]) -> bool:
        state = 1 | (1 & self._hashes) << 1
        for word in words:
            state = (state & (self._stars | self._bits.get(word, 0))) << 1 | state & self._hashes
            state |= (state & self._hashes) << 1
            if not state:
                break
        return bool(state & self._end)


class Filter:
    """With neither routing keys nor headers it takes everything. With both, both must match."""

    def __init__(self, settings: Settings) -> None:
        self._patterns = [Pattern(pattern) for pattern in settings.routing_keys]
        self._headers = [
            (name, None if text is None else text.encode())
            for name, text in settings.headers.items()
        ]
        self._combine = all if settings.match == "all" else any

    def takes(self, headers: Headers) -> bool:
        if self._patterns:
            key = last_header(headers, ROUTING_KEY) or b""
            if len(key) > ROUTING_KEY_BYTES_MAX:
                return False
            words = _words(key)
            if not any(pattern.matches(words) for pattern in self._patterns):
                return False
        return not self._headers or self._combine(
            has_header(headers, wanted, value) for wanted, value in self._headers
        )


def deliver_at_ms(headers: Headers, now_ms: int) -> int | None:
    """0 without the header, and None if it holds no time."""
    given = last_header(headers, DELIVER_AT) or b""
    if len(given) > _TIME_BYTES_MAX:
        return None
    if not (text := given.strip()):
        return 0
    if _NUMBER.fullmatch(text):
        time_ms = math.ceil(Decimal(text.decode()))
        # Read as milliseconds, a time to come that was given in seconds would lie in 1970.
        is_in_seconds = now_ms < time_ms * 1000 < now_ms * 10
        return None if is_in_seconds or time_ms >= _TIME_MS_MAX else time_ms
    try:
        time = datetime.fromisoformat(text.decode())
    except ValueError:
        return None
    return math.ceil(time.timestamp() * 1000) if time.tzinfo else None


def _words(key: bytes) -> list[bytes]:
    return key.split(b".") if key else []
