"""Which topics fit a consumer's regular expression.

The syntax is RE2's, as in Kafka, and matching takes time in proportion to the size of the pattern
and the length of the name. Both are limited, and all patterns take turns in short slices.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass, field
from typing import Any

from brokers.ownership.catalog import Catalog
from cursor.groups.errors import InvalidPattern

PATTERN_CHARS_MAX = 4096
PATTERN_STEPS_MAX = 5000
"""Instructions of the compiled pattern, in which a counted repetition is written out."""
UNICODE_CLASSES_MAX = 8
"""Each is slow to compile."""
_PATTERNS_KEPT = 256
_PATTERN_BYTES_MAX = 256 << 10
_STEPS_PER_SLICE = 500_000
_STEPS_PER_NAME = 500


@dataclass(slots=True)
class _Pattern:
    compiled: Any
    revision: int = -1
    """Of the catalog, when `fitting` was last brought up to date."""
    fitting: tuple[str, ...] = ()
    tried: frozenset[str] = field(default_factory=frozenset)


class Patterns:
    def __init__(self, topics: Catalog) -> None:
        self._topics = topics
        self._known: dict[tuple[str, str], _Pattern] = {}
        self._revision = -1
        self._names: dict[str, frozenset[str]] = {}
        self._turns = asyncio.Lock()

    async def fitting(self, namespace: str, text: str) -> tuple[str, ...]:
        """The topics whose whole name fits, in order."""
        pattern = await self._find(namespace, text)
        revision = self._topics.cache.revision
        if pattern.revision == revision:
            return pattern.fitting
        names = self._names_in(namespace)
        fitting = [name for name in pattern.fitting if name in names]
        fitting += await self.fitting_among(pattern.compiled, names - pattern.tried)
        pattern.revision, pattern.tried, pattern.fitting = revision, names, tuple(sorted(fitting))
        return pattern.fitting

    async def fitting_among(self, compiled: Any, names: Iterable[str]) -> list[str]:
        untried, fitting, size = list(names), [], compiled.programsize
        while untried:
            async with self._turn():
                steps = 0
                while untried and steps < _STEPS_PER_SLICE:
                    name = untried.pop()
                    steps += _STEPS_PER_NAME + size * len(name)
                    if compiled.fullmatch(name):
                        fitting.append(name)
        return fitting

    async def _find(self, namespace: str, text: str) -> _Pattern:
        if (pattern := self._known.pop((namespace, text), None)) is None:
            async with self._turn():
                pattern = _Pattern(compile_pattern(text))
        self._known[namespace, text] = pattern
        if len(self._known) > _PATTERNS_KEPT:
            del self._known[next(iter(self._known))]
        return pattern

    def _names_in(self, namespace: str) -> frozenset[str]:
        if self._revision != self._topics.cache.revision:
            self._revision, self._names = self._topics.cache.revision, {}
        if namespace not in self._names:
            self._names[namespace] = frozenset(each.name for each in self._topics.all(namespace))
        return self._names[namespace]

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """At most one in each round of the event loop, however many ask."""
        async with self._turns:
            await asyncio.sleep(0)
            yield


def compile_pattern(text: str) -> Any:
    import re2

    if len(text) > PATTERN_CHARS_MAX:
        raise InvalidPattern(f"a pattern has at most {PATTERN_CHARS_MAX} characters")
    if text.lower().count(r"\p") > UNICODE_CLASSES_MAX:
        raise InvalidPattern(f"a pattern has at most {UNICODE_CLASSES_MAX} Unicode classes")
    options = re2.Options()
    options.max_mem, options.never_capture, options.log_errors = _PATTERN_BYTES_MAX, True, False
    try:
        compiled = re2.compile(text, options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise InvalidPattern(f"the pattern is no regular expression of RE2: {cause}") from None
    if compiled.programsize > PATTERN_STEPS_MAX:
        raise InvalidPattern(f"the pattern compiles to more than {PATTERN_STEPS_MAX} steps")
    return compiled
