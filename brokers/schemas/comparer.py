"""A candidate against stored versions: whether it is one of them, and whether it is compatible."""

from collections.abc import Mapping

from brokers.schemas import subjects
from brokers.schemas.candidates import Candidate, stored_meaning
from brokers.schemas.errors import Code, Refusal
from metadata.topics.schemas import (
    Level,
    Registries,
    Registry,
    Subject,
    Version,
)
from tierlog.runtime import Runtime
from tierlog.schemas.parsing import (
    parse,
    why_unreadable,
)
from tierlog.schemas.source import Source

_COMPARED_MAX = subjects.VERSIONS_MAX
"""The newest versions, among which another spelling of a schema is looked for."""
_CACHED_MEANINGS_MAX = 20_000


class Comparer:
    def __init__(self, runtime: Runtime, registries: Registries) -> None:
        self._runtime = runtime
        self._registries = registries
        self._meanings: dict[str, str] = {}
        """By fingerprint."""

    async def match(
        self, registry: Registry, versions: list[Version], candidate: Candidate
    ) -> Version | None:
        """The last that has the same text, or else the last that is another spelling of it."""
        for version in reversed(versions):
            if version.fingerprint == candidate.fingerprint:
                return version
        for version in reversed(versions[-_COMPARED_MAX:]):
            if version.type == candidate.source.type and candidate.has_spellings:
                if version.fingerprint not in self._meanings:
                    await self._learn_meaning(registry, version)
                if self._meanings[version.fingerprint] == candidate.meaning:
                    return version
        return None

    async def _learn_meaning(self, registry: Registry, version: Version) -> None:
        """It cannot replace the stored fingerprint, by which the first release finds schemas."""
        sources = await self._registries.sources(registry.namespace, [version.id])
        if len(self._meanings) >= _CACHED_MEANINGS_MAX:
            self._meanings.clear()
        found = await self._runtime.blocking(stored_meaning, sources[version.id], sources)
        self._meanings[version.fingerprint] = found

    async def check_compatible(
        self, registry: Registry, subject: Subject, candidate: Candidate, earlier: list[Version]
    ) -> None:
        if conflicts := await self.conflicts(registry, subject, candidate, earlier):
            raise Refusal(
                Code.INCOMPATIBLE,
                f"the schema is incompatible with subject {subject.name!r}: {'; '.join(conflicts)}",
            )

    async def conflicts(
        self, registry: Registry, subject: Subject, candidate: Candidate, earlier: list[Version]
    ) -> list[str]:
        level = subject.compatibility or registry.head.compatibility
        if level == "NONE":
            return []
        for version in reversed(earlier if level.endswith("TRANSITIVE") else earlier[-1:]):
            sources = await self._registries.sources(registry.namespace, [version.id])
            if found := await self._runtime.blocking(_compare, level, candidate, version, sources):
                return found
        return []


def _compare(
    level: Level, candidate: Candidate, version: Version, sources: Mapping[int, Source]
) -> list[str]:
    new, old, problems = candidate.schema, parse(sources[version.id], sources), []
    if not level.startswith("FORWARD"):
        problems += [
            f"it cannot read version {version.number}: {p}" for p in why_unreadable(new, old)
        ]
    if not level.startswith("BACKWARD"):
        problems += [
            f"version {version.number} cannot read it: {p}" for p in why_unreadable(old, new)
        ]
    return problems
