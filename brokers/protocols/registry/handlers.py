"""The registry's routes, as Confluent's clients call them."""

from collections.abc import Awaitable, Callable
from typing import TypeVar, cast, get_args

import msgspec

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call
from brokers.schemas import subjects
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import Config, ModeChange, Proposal, describe_source
from metadata.topics.schemas import Level, Mode, Registry, Version
from tierlog.schemas.source import SchemaType

T = TypeVar("T")
LISTED_CHARS_MAX = 16 << 20
_LEVELS = get_args(Level)
_MODES = get_args(Mode)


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

    async def describe_schema(self, schema_id: int) -> dict[str, object]:
        sources = await self.core.schemas.registries.sources(self.namespace, [schema_id])
        blocking = self.core.runtime.blocking
        return await blocking(describe_source, schema_id, sources, self.serialized)

    async def describe_version(self, subject: str, version: Version) -> dict[str, object]:
        place = {"subject": subject, "version": version.number, "id": version.id}
        return place | await self.describe_schema(version.id)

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

    def shows(self, version: Version) -> bool:
        return version.deleted_ms is None or self.flag("deleted")


async def list_types(_: RegistryCall) -> object:
    return get_args(SchemaType)


async def list_schemas(call: RegistryCall) -> object:
    versions: list[tuple[str, Version]] = []
    for name, subject in (await call.registry()).subjects.items():
        if name.startswith(call.subject_prefix):
            shown = [(name, version) for version in subject.versions if call.shows(version)]
            versions += shown[-1:] if call.flag("latestOnly") else shown
    described, size = [], 0
    for name, version in call.page(versions):
        described.append(await call.describe_version(name, version))
        size += len(str(described[-1]["schema"]))
        if size > LISTED_CHARS_MAX:
            raise Refusal(
                Code.BAD_REQUEST,
                f"the schemas have over {LISTED_CHARS_MAX} characters: "
                "ask for fewer, with subjectPrefix or with offset and limit",
            )
    return described


async def get_schema(call: RegistryCall) -> dict[str, object]:
    _, version = (await call.holders())[0]
    return await call.describe_schema(version.id)


async def get_schema_text(call: RegistryCall) -> object:
    return (await get_schema(call))["schema"]


async def list_schema_subjects(call: RegistryCall) -> object:
    return call.page(sorted({name for name, v in await call.holders() if call.shows(v)}))


async def list_schema_versions(call: RegistryCall) -> object:
    holders = await call.holders()
    return call.page(
        [{"subject": name, "version": v.number} for name, v in holders if call.shows(v)]
    )


async def list_subjects(call: RegistryCall) -> object:
    names = [
        name
        for name, subject in (await call.registry()).subjects.items()
        if name.startswith(call.subject_prefix) and any(map(call.shows, subject.versions))
        if not (call.flag("deletedOnly") and subject.live)
    ]
    return call.page(names)


async def list_versions(call: RegistryCall) -> object:
    versions = subjects.versions_of(await call.registry(), call.subject, call.flag("deleted"))
    return call.page([version.number for version in versions])


async def get_version(call: RegistryCall) -> dict[str, object]:
    return await call.describe_version(call.subject, await call.version())


async def get_version_text(call: RegistryCall) -> object:
    return (await get_version(call))["schema"]


async def list_users(call: RegistryCall) -> object:
    number = (await call.version()).number
    return call.page(subjects.users_of(await call.registry(), call.subject, number))


async def register(call: RegistryCall) -> object:
    proposal = await call.message(Proposal)
    registrar = call.core.schemas.registrar
    return {"id": await registrar.register(call.namespace, call.subject, proposal, call.caller)}


async def look_up(call: RegistryCall) -> object:
    version = await call.core.schemas.registrar.look_up(
        call.namespace, call.subject, await call.message(Proposal), call.flag("deleted")
    )
    return await call.describe_version(call.subject, version)


async def delete_schema(call: RegistryCall) -> object:
    numbers = await call.core.schemas.registrar.delete(
        call.namespace, call.subject, call.version_if_any, call.flag("permanent")
    )
    return numbers if call.version_if_any is None else numbers[0]


async def check_compatibility(call: RegistryCall) -> object:
    conflicts = await call.core.schemas.registrar.conflicts(
        call.namespace, call.subject, await call.message(Proposal), call.version_if_any
    )
    return {"is_compatible": not conflicts, "messages": conflicts}


async def get_config(call: RegistryCall) -> object:
    registry, name = await call.registry(), call.subject_if_any
    level = registry.subject(name).compatibility if name else registry.head.compatibility
    if level is None and not call.flag("defaultToGlobal"):
        raise Refusal(Code.NO_SUBJECT_LEVEL, f"subject {name!r} has no level of its own")
    return {"compatibilityLevel": level or registry.head.compatibility}


async def set_compatibility(call: RegistryCall) -> object:
    level = (await call.message(Config)).compatibility.upper()
    if level not in _LEVELS:
        raise Refusal(Code.INVALID_LEVEL, f"compatibility is one of {', '.join(_LEVELS)}")
    registrar, call.note.detail = call.core.schemas.registrar, level
    await registrar.set_level(call.namespace, call.subject_if_any, cast(Level, level))
    return Config(level)


async def reset_compatibility(call: RegistryCall) -> object:
    before = await call.core.schemas.registrar.set_level(call.namespace, call.subject_if_any, None)
    return {"compatibilityLevel": before}


async def get_mode(call: RegistryCall) -> object:
    registry, name = await call.registry(), call.subject_if_any
    if name is None or call.flag("defaultToGlobal"):
        return ModeChange(registry.mode_of(name))
    if mode := registry.subject(name).mode:
        return ModeChange(mode)
    raise Refusal(Code.NO_SUBJECT_MODE, f"subject {name!r} has no mode of its own")


async def set_mode(call: RegistryCall) -> object:
    mode = ((await call.message(ModeChange)).mode or "").upper()
    if mode not in _MODES:
        raise Refusal(Code.INVALID_MODE, f"mode is one of {', '.join(_MODES)}")
    registrar, call.note.detail = call.core.schemas.registrar, mode
    name = call.subject_if_any
    await registrar.set_mode(call.namespace, name, cast(Mode, mode), call.flag("force"))
    return ModeChange(mode)


async def reset_mode(call: RegistryCall) -> object:
    name = call.subject_if_any
    if name and not (await call.registry()).subject(name).mode:
        raise Refusal(Code.NO_SUBJECT, f"subject {name!r} has no mode of its own")
    return ModeChange(await call.core.schemas.registrar.set_mode(call.namespace, name, None))


Handler = Callable[[RegistryCall], Awaitable[object]]
_NAME = "/{subject:[^/]+}"
"""aiohttp's own pattern leaves out names with braces."""
_SUBJECT = "/subjects" + _NAME
_VERSION = _SUBJECT + "/versions/{version}"

HANDLERS: list[tuple[str, str, Handler, Needs]] = [
    ("GET", "/schemas", list_schemas, Needs.DESCRIBE),
    ("GET", "/schemas/types", list_types, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}", get_schema, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/schema", get_schema_text, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/subjects", list_schema_subjects, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/versions", list_schema_versions, Needs.DESCRIBE),
    ("GET", "/subjects", list_subjects, Needs.DESCRIBE),
    ("POST", _SUBJECT, look_up, Needs.DESCRIBE),
    ("DELETE", _SUBJECT, delete_schema, Needs.ADMIN),
    ("GET", _SUBJECT + "/versions", list_versions, Needs.DESCRIBE),
    ("POST", _SUBJECT + "/versions", register, Needs.PRODUCE),
    ("GET", _VERSION, get_version, Needs.DESCRIBE),
    ("DELETE", _VERSION, delete_schema, Needs.ADMIN),
    ("GET", _VERSION + "/schema", get_version_text, Needs.DESCRIBE),
    ("GET", _VERSION + "/referencedby", list_users, Needs.DESCRIBE),
    ("POST", f"/compatibility{_SUBJECT}/versions", check_compatibility, Needs.DESCRIBE),
    ("POST", f"/compatibility{_VERSION}", check_compatibility, Needs.DESCRIBE),
    ("GET", "/config", get_config, Needs.DESCRIBE),
    ("PUT", "/config", set_compatibility, Needs.ADMIN),
    ("DELETE", "/config", reset_compatibility, Needs.ADMIN),
    ("GET", "/config" + _NAME, get_config, Needs.DESCRIBE),
    ("PUT", "/config" + _NAME, set_compatibility, Needs.ADMIN),
    ("DELETE", "/config" + _NAME, reset_compatibility, Needs.ADMIN),
    ("GET", "/mode", get_mode, Needs.DESCRIBE),
    ("PUT", "/mode", set_mode, Needs.ADMIN),
    ("DELETE", "/mode", reset_mode, Needs.ADMIN),
    ("GET", "/mode" + _NAME, get_mode, Needs.DESCRIBE),
    ("PUT", "/mode" + _NAME, set_mode, Needs.ADMIN),
    ("DELETE", "/mode" + _NAME, reset_mode, Needs.ADMIN),
]
