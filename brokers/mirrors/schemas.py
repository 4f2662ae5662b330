"""Keeping the schemas of a mirror's topics here, under the ids that its source gave them.

That a record is never decoded with another schema does not depend on this module: a mirrored
record may name only the ids that have been vouched for, and at first there are none.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import aiohttp

from brokers.mirrors.source_registry import SourceRegistry
from brokers.mirrors.subjects import CONTEXT, SubjectCopier
from brokers.schemas.errors import Clash
from brokers.schemas.service import Schemas
from brokers.schemas.subjects import SUBJECTS_MAX
from metadata.topics.pulsar_subjects import PULSAR_PREFIX, pulsar_subject
from metadata.topics.topic import Topic
from tierlog.runtime.tasks import in_parallel

REVISITS_MAX = 10
"""In one call: the known subjects that are read again in turn, and the new ids that are tried."""
SHARED_SUBJECTS_MAX = SUBJECTS_MAX // 2
log = logging.getLogger(__name__)


class _Findings(NamedTuple):
    clashes: dict[str, str]
    """By subject."""
    ids_of_subject: dict[str, set[int]]
    """Those that are the same schema here as at the source."""
    ids_of_topic: dict[str, set[int]]
    """The same, for the subjects that are named after a topic's values."""


class SchemaCopier:
    def __init__(
        self, schemas: Schemas, session: aiohttp.ClientSession, url: str, mirror: str
    ) -> None:
        """`mirror` is what its topics have in `Topic.mirror`."""
        self._schemas = schemas
        self._source = SourceRegistry(schemas.runtime.blocking, session, url)
        self._mirror = mirror
        self._lock = asyncio.Lock()
        self._copier: SubjectCopier | None = None
        self._visited: dict[str, None] = {}
        """The subjects that have been read whole, the longest ago first."""
        self._next_id = 0
        self._findings = -1, _Findings({}, {}, {})
        self._vouched: dict[str, set[int]] = {}
        """By topic id."""
        self.skipped: dict[str, str] = {}
        """By subject, why a schema cannot be held here. Its records are mirrored, but not typed."""

    async def copy(
        self, namespace: str, topics: Collection[str], everything: bool = False
    ) -> dict[str, str]:
        """For each topic that must not be mirrored further, the clash that stops it.

        The topics need not exist yet. Those that do get their typed columns. A new subject is
        copied at once, and so as a rule is a new version. Other changes wait for their subject's
        turn, unless `everything` is read again, as it must be before a promotion.
        """
        async with self._lock:
            copier = await self._copier_for(namespace)
            local = await self._schemas.topics.existing(namespace, topics)
            mirrored = {topic.name: topic for topic in local if topic.mirror == self._mirror}
            listed = {s for topic in mirrored.values() for s in _listed(topic)}
            names = await self._source.subjects()
            wanted = _wanted(names, set(topics), listed)
            due = wanted if everything else await self._due(copier, wanted, mirrored)
            await in_parallel(self._visit(copier, name) for name in due)

            findings = self._find(copier)
            in_contexts = {name.split(":", 2)[-1] for name in names if name.startswith(CONTEXT)}
            await self._vouch(mirrored.values(), findings, in_contexts)
            return _stopped(topics, mirrored, wanted, findings.clashes)

    async def _copier_for(self, namespace: str) -> SubjectCopier:
        if self._copier is None or self._copier.registry.namespace != namespace:
            await self._schemas.registrar.leave_low_ids(namespace)
            registry = await self._schemas.registries.load(namespace)
            self._copier = SubjectCopier(self._schemas, self._source, registry)
            self._visited, self._findings = {}, (-1, self._findings[1])
        await self._copier.reload()
        return self._copier

    async def _due(
        self, copier: SubjectCopier, wanted: list[str], mirrored: dict[str, Topic]
    ) -> list[str]:
        is_wanted = set(wanted).__contains__
        self._visited = dict.fromkeys(filter(is_wanted, self._visited))
        new = [name for name in wanted if name not in self._visited]
        oldest = list(self._visited)[:REVISITS_MAX]
        grown = await self._grown(copier) if len(self._visited) > REVISITS_MAX else []
        grown += [pulsar_subject(mirrored[t]) for t in map(_topic_of, grown) if t in mirrored]
        return list(dict.fromkeys([*new, *filter(is_wanted, grown), *oldest]))

    async def _grown(self, copier: SubjectCopier) -> list[str]:
        """A registry counts its ids up, so the next ones show which subjects have a new schema."""
        self._next_id = max(self._next_id, copier.newest_id + 1)
        grown: list[str] = []
        for _ in range(REVISITS_MAX):
            if not (names := await self._source.subjects_of(self._next_id)):
                break
            grown += names
            self._next_id += 1
        return grown

    async def _visit(self, copier: SubjectCopier, name: str) -> None:
        self._visited.pop(name, None)
        await copier.copy(name)
        self._visited[name] = None

    def _find(self, copier: SubjectCopier) -> _Findings:
        if self._findings[0] == copier.changes:
            return self._findings[1]
        found, skipped = _Findings({}, defaultdict(set), defaultdict(set)), {}
        for name, versions in copier.copied.items():
            here = {version.id: version for version in copier.registry.subject(name).versions}
            for number, (schema_id, _, problem, _) in versions.items():
                if isinstance(problem, Clash):
                    found.clashes[name] = f"subject {name!r} cannot be copied: {problem}"
                elif problem:
                    skipped[name] = f"version {number} of {name!r} cannot be copied: {problem}"
                elif schema_id in here:
                    found.ids_of_subject[name].add(schema_id)
                    found.ids_of_topic[here[schema_id].topic].add(schema_id)
        for name, why in skipped.items():
            self._skip(name, why)
        self.skipped, self._findings = skipped, (copier.changes, found)
        return found

    def _skip(self, name: str, why: str) -> None:
        if self.skipped.get(name) != why:
            log.warning("mirror %r: %s", self._mirror, why)
        self.skipped[name] = why

    async def _vouch(
        self, topics: Collection[Topic], findings: _Findings, in_contexts: set[str]
    ) -> None:
        self._vouched = {topic.id: self._vouched.get(topic.id, set()) for topic in topics}
        for topic in topics:
            if (name := f"{topic.name}-value") in in_contexts:
                # Nothing in a record says which context its id is of.
                self._skip(name, f"the source has {name!r} in a context other than the default")
                continue
            listed = (findings.ids_of_subject.get(s, ()) for s in topic.settings.value_subjects)
            ids = findings.ids_of_topic.get(topic.name, set()).union(*listed)
            if not ids <= self._vouched[topic.id]:
                await self._schemas.topics.vouch(topic, ids)
                self._vouched[topic.id] = ids


def _topic_of(subject: str) -> str:
    """Under the topic and the topic-record naming strategies."""
    return subject.rpartition("-")[0]


def _listed(topic: Topic) -> tuple[str, ...]:
    """Its subjects that are not named after it."""
    return *topic.settings.value_subjects, pulsar_subject(topic)


def _wanted(names: list[str], topics: set[str], listed: set[str]) -> list[str]:
    """Under the record naming strategy, any topic's records may name a subject of no topic."""
    own, shared = [], []
    for name in names:
        if _topic_of(name) in topics or name in listed:
            own.append(name)
        elif not name.endswith(("-key", "-value")) and not name.startswith(PULSAR_PREFIX):
            shared.append(name)
    return [name for name in own + shared[:SHARED_SUBJECTS_MAX] if not name.startswith(CONTEXT)]


def _stopped(
    topics: Collection[str], mirrored: dict[str, Topic], wanted: list[str], clashes: dict[str, str]
) -> dict[str, str]:
    clashes = {name: clashes[name] for name in wanted if name in clashes}
    if not clashes:
        return {}
    own = {_topic_of(name): why for name, why in clashes.items()}
    described = {_topic_of(name) for name in wanted if not name.endswith("-key")}
    of_records = (w for s, w in clashes.items() if "-" not in s and not s.endswith(".proto"))
    # A topic without a subject for its values may be one whose subjects are named after records.
    shared = next(of_records, None)
    stopped = {}
    for topic in topics:
        listed = mirrored[topic].settings.value_subjects if topic in mirrored else ()
        others = _listed(mirrored[topic]) if topic in mirrored else ()
        why = own.get(topic) or next(filter(None, map(clashes.get, others)), None)
        if why := why or (None if listed or topic in described else shared):
            stopped[topic] = why
    return stopped
