"""The registry's routes, as Confluent's clients call them."""

from collections.abc import Awaitable, Callable
from typing import cast, get_args

from msgspec import UNSET

from brokers.access.needs import Needs
from brokers.protocols.registry.call import RegistryCall
from brokers.schemas import subjects
from brokers.schemas.errors import Code, Refusal
from brokers.schemas.messages import Config, ModeChange, Proposal
from metadata.topics.schemas import Level, Mode, Version
from tierlog.errors import Unavailable
from tierlog.schemas.source import SchemaType

LISTED_CHARS_MAX = 16 << 20
_LEVELS = get_args(Level)
_MODES = get_args(Mode)


async def get_root(_: RegistryCall) -> object:
    return {}


async def list_contexts(call: RegistryCall) -> object:
    """Only the default one: namespaces do the work of the others."""
    return call.page(["."])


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
    return await call.describe_schema(version)


async def get_schema_by_guid(call: RegistryCall) -> object:
    return await call.describe_schema((await call.guid_holders())[0])


async def list_guid_ids(call: RegistryCall) -> object:
    return [{"context": ".", "id": version.id} for version in await call.guid_holders()]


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
    schema_id = await call.core.schemas.registrar.register(
        call.namespace, call.subject, proposal, call.caller, call.flag("normalize")
    )
    for version in reversed((await call.registry()).subject(call.subject).versions):
        if version.id == schema_id:
            return {"id": schema_id, "guid": await call.guid(version)}
    raise Unavailable("the schema was deleted meanwhile; try again")


async def look_up(call: RegistryCall) -> object:
    version = await call.core.schemas.registrar.look_up(
        call.namespace,
        call.subject,
        await call.message(Proposal),
        call.flag("deleted"),
        call.flag("normalize"),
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
    head, inherits = registry.head, call.flag("defaultToGlobal")
    own = registry.subject(name) if name else head
    if not (own.compatibility or own.normalize is not UNSET or inherits):
        raise Refusal(Code.NO_SUBJECT_LEVEL, f"subject {name!r} has no level of its own")
    config: dict[str, object] = {"compatibilityLevel": own.compatibility or head.compatibility}
    normalize = head.normalize if inherits and own.normalize is UNSET else own.normalize
    return config if normalize is UNSET else config | {"normalize": normalize}


async def set_config(call: RegistryCall) -> object:
    config = await call.message(Config)
    level = config.compatibility and config.compatibility.upper()
    if level not in _LEVELS and (level is not None or config.normalize is None):
        raise Refusal(Code.INVALID_LEVEL, f"compatibility is one of {', '.join(_LEVELS)}")
    registrar, name = call.core.schemas.registrar, call.subject_if_any
    call.note.detail = level or f"normalize={config.normalize}"
    if config.normalize is not None:
        await registrar.set_normalize(call.namespace, name, config.normalize)
    if level:
        await registrar.set_level(call.namespace, name, cast(Level, level))
    return Config(level, config.normalize)


async def reset_config(call: RegistryCall) -> object:
    registrar, name = call.core.schemas.registrar, call.subject_if_any
    before = await registrar.set_level(call.namespace, name, None)
    await registrar.set_normalize(call.namespace, name, UNSET)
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
    ("GET", "", get_root, Needs.DESCRIBE),
    ("GET", "/", get_root, Needs.DESCRIBE),
    ("GET", "/contexts", list_contexts, Needs.DESCRIBE),
    ("GET", "/schemas", list_schemas, Needs.DESCRIBE),
    ("GET", "/schemas/types", list_types, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}", get_schema, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/schema", get_schema_text, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/subjects", list_schema_subjects, Needs.DESCRIBE),
    ("GET", "/schemas/ids/{id}/versions", list_schema_versions, Needs.DESCRIBE),
    ("GET", "/schemas/guids/{guid}", get_schema_by_guid, Needs.DESCRIBE),
    ("GET", "/schemas/guids/{guid}/ids", list_guid_ids, Needs.DESCRIBE),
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
    ("PUT", "/config", set_config, Needs.ADMIN),
    ("DELETE", "/config", reset_config, Needs.ADMIN),
    ("GET", "/config" + _NAME, get_config, Needs.DESCRIBE),
    ("PUT", "/config" + _NAME, set_config, Needs.ADMIN),
    ("DELETE", "/config" + _NAME, reset_config, Needs.ADMIN),
    ("GET", "/mode", get_mode, Needs.DESCRIBE),
    ("PUT", "/mode", set_mode, Needs.ADMIN),
    ("DELETE", "/mode", reset_mode, Needs.ADMIN),
    ("GET", "/mode" + _NAME, get_mode, Needs.DESCRIBE),
    ("PUT", "/mode" + _NAME, set_mode, Needs.ADMIN),
    ("DELETE", "/mode" + _NAME, reset_mode, Needs.ADMIN),
]
