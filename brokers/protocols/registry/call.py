"""A request to the registry: its parameters, and the versions that they name."""

import contextlib
from typing import TypeVar
from uuid import UUID

import msgspec
from msgspec.structs import replace

from brokers.protocols.http.route import Call
from brokers.schemas import subjects
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import describe_source
from metadata.topics.schemas import Registry, Version
from tierlog.schemas.source import id_in_guid

T = TypeVar("T")


class RegistryCall(Call):
    @property
    def subject(self) -> str:
        subjects.check_subject_name(self.path("subject"))
        return self.path("subject")

    @property
    def subject_if_any(self) -> str | None:
        return self.subject if "subject" in self.request.match_info else None

    @property
    def version_if_any(self) -> str | None:
        return self.request.match_info.get("version")

    @property
    def subject_prefix(self) -> str:
        return self.request.query.get("subjectPrefix", "").removeprefix(":*:")

    @property
    def serialized(self) -> bool:
        return self.request.query.get("format") == "serialized"

    def flag(self, name: str) -> bool:
        return self.request.query.get(name, "").lower() == "true"

    def page(self, items: list[T]) -> list[T]:
        try:
            offset = max(int(self.request.query.get("offset", 0)), 0)
            limit = int(self.request.query.get("limit", -1))
        except ValueError:
            raise Refusal(Code.BAD_REQUEST, "offset and limit are whole numbers") from None
        return items[offset:] if limit < 0 else items[offset : offset + limit]

    async def message(self, kind: type[T]) -> T:
        """Confluent's clients use several media types, all of them JSON."""
        try:
            return msgspec.json.decode(await self.json_text(), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise Refusal(Code.BAD_REQUEST, f"bad body: {error}") from None

    async def registry(self) -> Registry:
        return await self.core.schemas.registries.load(self.namespace)

    async def guid(self, version: Version) -> UUID:
        sources = await self.core.schemas.registries.sources(self.namespace, [version.id])
        return UUID(version.guid or sources[version.id].guid)

    async def describe_schema(self, version: Version) -> dict[str, object]:
        sources = await self.core.schemas.registries.sources(self.namespace, [version.id])
        blocking = self.core.runtime.blocking
        described = await blocking(describe_source, version.id, sources, self.serialized)
        return {"guid": await self.guid(version)} | described

    async def describe_version(self, subject: str, version: Version) -> dict[str, object]:
        place = {"subject": subject, "version": version.number, "id": version.id}
        return place | await self.describe_schema(version)

    async def version(self) -> Version:
        registry, wanted = await self.registry(), self.path("version")
        return subjects.find_version(registry, self.subject, wanted, self.flag("deleted"))

    async def holders(self) -> list[tuple[str, Version]]:
        """The versions, deleted or not, that have the schema id in the path."""
        wanted = self.path("id")
        versions = (await self.registry()).all_versions()
        if found := [(name, version) for name, version in versions if str(version.id) == wanted]:
            return found
        raise Refusal(Code.NO_SCHEMA, f"there is no schema {wanted[:20]}")

    async def guid_holders(self) -> list[Version]:
        """A version for each id that has the GUID in the path."""
        text, versions = self.path("guid"), (await self.registry()).all_versions()
        with contextlib.suppress(ValueError):
            guid = UUID(text)
            found = {v.id: v for _, v in versions if v.guid == guid.hex}
            own = next((v for _, v in versions if v.id == id_in_guid(guid.hex)), None)
            if own and await self.guid(own := replace(own, guid="")) == guid:
                found[own.id] = own
            if found:
                return list(found.values())
        raise Refusal(Code.NO_SCHEMA, f"there is no schema {text[:36]}")

    def shows(self, version: Version) -> bool:
        return version.deleted_ms is None or self.flag("deleted")
