"""Every change to the registry."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from typing import TypeVar

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.schemas import imports, subjects
from brokers.schemas.candidates import Candidate, examine
from brokers.schemas.comparer import Comparer
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import Proposal
from metadata.topics.schemas import (
    DEFAULT_LEVEL,
    HIGH_IDS,
    Change,
    Head,
    Level,
    Mode,
    Registries,
    Registry,
    Subject,
    Version,
)
from tierlog.errors import Unavailable
from tierlog.runtime import Runtime
from tierlog.schemas.parsing import check_flawless

WAITING_MAX = 256
_ATTEMPTS_MAX = 32
_WRITABLE: tuple[Mode, ...] = ("READWRITE", "IMPORT")
T = TypeVar("T")


class Registrar:
    def __init__(self, runtime: Runtime, registries: Registries) -> None:
        self._runtime = runtime
        self._registries = registries
        self._lock = asyncio.Lock()
        self._waiting = 0
        self._comparer = Comparer(runtime, registries)

    async def register(
        self,
        namespace: str,
        name: str,
        proposal: Proposal,
        caller: Caller | None = None,
        normalize: bool = False,
    ) -> int:
        """The schema's id. A schema that the subject already has changes nothing.

        Which topic it is for, and so which grant it takes, shows only once it is parsed.
        """
        _check_supported(proposal)
        has_id = (proposal.id or 0) > 0

        async def attempt() -> int | None:
            registry = await self._registries.load(namespace)
            candidate = await self._examine(registry, proposal, deleted=has_id)
            topic = candidate.topic_of(name) or name.removesuffix("-key")
            if caller:
                caller.require(Needs.PRODUCE, namespace, topic)
            if has_id:
                subjects.check_mode(registry, name, "a schema with an id", "IMPORT")
                number, guid = proposal.version or 0, imports.guid_of(proposal)
                place = imports.Place(name, proposal.id or 0, number, guid=guid)
                return await self._import(registry, place, candidate)
            subjects.check_unreserved(name)
            candidate = candidate._replace(normalize=normalize or registry.normalizes(name))
            return await self._add(registry, name, candidate)

        return await self.in_turn(attempt)

    async def copy_in(self, namespace: str, place: imports.Place, proposal: Proposal) -> None:
        """Import a version for a mirror, whatever the mode. It raises Clash, or changes nothing
        if the version is there already."""
        _check_supported(proposal)

        async def attempt() -> int | None:
            registry = await self._registries.load(namespace)
            candidate = await self._examine(registry, proposal, deleted=True)
            return await self._import(registry, place, candidate)

        await self.in_turn(attempt)

    async def register_import(self, namespace: str, name: str, proposal: Proposal) -> int:
        """A file that a Pulsar schema imports, in a subject of its own. Returns its version."""

        async def attempt() -> int | None:
            registry = await self._registries.load(namespace)
            if live := registry.subject(name).live:
                return live[-1].number
            await self._add(registry, name, await self._examine(registry, proposal))
            return None

        return await self.in_turn(attempt)

    async def addition(
        self, registry: Registry, name: str, proposal: Proposal, judged: Container[int]
    ) -> tuple[int, Change]:
        """For use `in_turn`: the schema's id, and the change that gives it to the subject.

        The caller has compared it with the `judged` ids. Pulsar's clients send defaults that are
        not of their field's type, so such flaws are let through.
        """
        candidate, subject = await self._examine(registry, proposal), registry.subject(name)
        if known := await self._comparer.match(registry, subject.live, candidate):
            return known.id, Change(registry.head)
        level = subject.compatibility or registry.head.compatibility
        compared = subject.live if level.endswith("TRANSITIVE") else subject.live[-1:]
        earlier = [version for version in compared if version.id not in judged]
        await self._comparer.check_compatible(registry, subject, candidate, earlier)
        return await self._with_version(registry, name, candidate)

    async def in_turn(self, attempt: Callable[[], Awaitable[T | None]]) -> T:
        """The attempt returns None if the registry has changed under it."""
        async with self._turn():
            for _ in range(_ATTEMPTS_MAX):
                if (result := await attempt()) is not None:
                    return result
        raise Unavailable("the registry keeps changing; try again")

    async def leave_low_ids(self, namespace: str) -> None:
        """From now on give out ids far from those that a mirror's source has, or will give out.

        They start at a random one, because the source may have done the same.
        """
        if (await self._registries.load(namespace)).head.next_id in HIGH_IDS:
            return
        start = self._runtime.random.choice(HIGH_IDS[: len(HIGH_IDS) // 2])

        def change(registry: Registry) -> tuple[Head, None]:
            return replace(registry.head, next_id=max(registry.head.next_id, start)), None

        await self._change(namespace, change)

    async def look_up(
        self, namespace: str, name: str, proposal: Proposal, deleted: bool, normalize: bool = False
    ) -> Version:
        async with self._turn():
            registry = await self._registries.load(namespace)
            versions = subjects.versions_of(registry, name, deleted)
            candidate = await self._examine(registry, proposal)
            candidate = candidate._replace(normalize=normalize or registry.normalizes(name))
            if known := await self._comparer.match(registry, versions, candidate):
                return known
        raise Refusal(Code.NO_SCHEMA, f"subject {name!r} does not have this schema")

    async def conflicts(
        self, namespace: str, name: str, proposal: Proposal, version: str | None
    ) -> list[str]:
        """With one version, or else with those that registration would compare it to."""
        async with self._turn():
            registry = await self._registries.load(namespace)
            subject = registry.subject(name)
            earlier = subject.live
            if version is not None and (earlier or version != "latest"):
                earlier = [subjects.find_version(registry, name, version)]
            candidate = await self._examine(registry, proposal)
            if not await self._comparer.match(registry, subject.live, candidate):
                check_flawless(candidate.schema)
            return await self._comparer.conflicts(registry, subject, candidate, earlier)

    async def delete(
        self, namespace: str, name: str, version: str | None, permanent: bool
    ) -> list[int]:
        def change(registry: Registry) -> tuple[Subject, list[int]]:
            subjects.check_unreserved(name)
            subjects.check_mode(registry, name, "deleting", *_WRITABLE)
            doomed = subjects.versions_to_delete(registry, name, version, permanent)
            left = subjects.without(registry, name, doomed, permanent, self._runtime.clock.now_ms())
            return left, [each.number for each in doomed]

        return await self._change(namespace, change)

    async def set_level(self, namespace: str, name: str | None, level: Level | None) -> Level:
        """Of a subject, or of the namespace. None removes it. Returns the level before."""

        def change(registry: Registry) -> tuple[Subject | Head, Level]:
            old = _configurable(registry, name)
            before = old.compatibility or registry.head.compatibility
            if isinstance(old, Head):
                return replace(old, compatibility=level or DEFAULT_LEVEL), before
            return replace(old, compatibility=level), before

        return await self._change(namespace, change)

    async def set_normalize(
        self, namespace: str, name: str | None, normalize: bool | UnsetType
    ) -> None:
        """The same for what a request that does not ask for `normalize` gets."""

        def change(registry: Registry) -> tuple[Subject | Head, None]:
            return replace(_configurable(registry, name), normalize=normalize), None

        if normalize is not UNSET:
            await imports.check_format(self._registries, "the setting `normalize`")
        await self._change(namespace, change)

    async def set_mode(
        self, namespace: str, name: str | None, mode: Mode | None, force: bool = False
    ) -> Mode:
        """Of a subject, or of the namespace. None removes it. Returns the mode before."""
        await imports.check_format(self._registries, "a mode")

        def change(registry: Registry) -> tuple[Subject | Head, Mode]:
            before = registry.mode_of(name)
            if mode == "IMPORT" and before != mode and not force:
                subjects.check_unused(registry, name)
            if name is None:
                return replace(registry.head, mode=mode or UNSET), before
            subjects.check_room(registry, name)
            return replace(registry.subject(name), mode=mode or UNSET), before

        return await self._change(namespace, change)

    async def _change(
        self, namespace: str, change: Callable[[Registry], tuple[Subject | Head, T]]
    ) -> T:

        async def attempt() -> tuple[T] | None:
            registry = await self._registries.load(namespace)
            new, result = change(registry)
            subject, head = (None, new) if isinstance(new, Head) else (new, None)
            done = await self._registries.commit(registry, subject, None, head)
            return (result,) if done else None  # The result itself may be None.

        return (await self.in_turn(attempt))[0]

    @contextlib.asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """One at a time: changes would only collide, and parsing must not take every thread."""
        if self._waiting >= WAITING_MAX:
            raise Unavailable("the registry is busy; try again")
        self._waiting += 1
        try:
            async with self._lock:
                yield
        finally:
            self._waiting -= 1

    async def _examine(
        self, registry: Registry, proposal: Proposal, deleted: bool = False
    ) -> Candidate:
        return await examine(self._runtime.blocking, self._registries, registry, proposal, deleted)

    async def _add(self, registry: Registry, name: str, candidate: Candidate) -> int | None:
        """The schema's id, or None if the registry has changed."""
        subject = registry.subject(name)
        if known := await self._comparer.match(registry, subject.live, candidate):
            return known.id
        subjects.check_mode(registry, name, "a schema without an id", "READWRITE")
        check_flawless(candidate.schema)
        await self._comparer.check_compatible(registry, subject, candidate, subject.live)
        schema_id, change = await self._with_version(registry, name, candidate)
        return schema_id if await self._registries.apply(registry, change) else None

    async def _with_version(
        self, registry: Registry, name: str, candidate: Candidate
    ) -> tuple[int, Change]:
        others = sorted((v for _, v in registry.all_versions()), key=lambda v: v.id)
        head, sources = registry.head, []
        if elsewhere := await self._comparer.match(registry, others, candidate):
            schema_id = elsewhere.id
        else:
            schema_id = await imports.free_id(self._registries, registry)
            sources.append(replace(candidate.source, id=schema_id))
            head = replace(head, next_id=schema_id + 1)
        version = candidate.version(name, subjects.next_number(registry.subject(name)), schema_id)
        return schema_id, Change(
            head, (subjects.with_version(registry, name, version),), tuple(sources)
        )

    async def _import(
        self, registry: Registry, place: imports.Place, candidate: Candidate
    ) -> int | None:
        done = await imports.put(self._runtime, self._registries, registry, place, candidate)
        return place.id if done else None


def _configurable(registry: Registry, name: str | None) -> Subject | Head:
    subjects.check_mode(registry, name, "a change of settings", *_WRITABLE)
    if name is None:
        return registry.head
    subjects.check_room(registry, name)
    return registry.subject(name)


def _check_supported(proposal: Proposal) -> None:
    # A client would skip the rules that it never gets back, and they may be what encrypts a field.
    if any((proposal.rule_set or {}).values()) or any((proposal.metadata or {}).values()):
        raise Refusal(Code.NOT_PERMITTED, "rule sets and schema metadata are not supported")
