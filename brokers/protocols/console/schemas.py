"""The registry's subjects for the console. One is named in the query: a name can be any text."""

from msgspec import Struct

from brokers.protocols.console.listing import Listing, ListQuery, page_by_name
from brokers.protocols.http.route import Call
from brokers.schemas.errors import Refusal
from brokers.schemas.messages import describe_source
from brokers.schemas.subjects import find_version
from metadata.topics.schemas import Registry, Subject
from tierlog.api.messages import Request
from tierlog.errors import NotFound
from tierlog.schemas.source import Reference, SchemaType


class SubjectQuery(Request, frozen=True, kw_only=True):
    name: str
    version: str = "latest"


class SubjectRow(Struct, frozen=True, kw_only=True):
    name: str
    type: SchemaType
    version: int
    id: int
    compatibility: str


class SubjectDetail(SubjectRow, frozen=True, kw_only=True):
    versions: list[int]
    text: str
    references: tuple[Reference, ...]


async def list_subjects(call: Call) -> Listing[SubjectRow]:
    registry = await call.core.schemas.registries.load(call.namespace)
    live = (subject for subject in registry.subjects.values() if subject.live)
    page = page_by_name(live, call.query(ListQuery))
    return page.with_rows([_row(registry, subject) for subject in page.rows])


async def show_subject(call: Call) -> SubjectDetail:
    query, registries = call.query(SubjectQuery), call.core.schemas.registries
    registry = await registries.load(call.namespace)
    try:
        version = find_version(registry, query.name, query.version)
    except Refusal as refusal:
        raise NotFound(str(refusal)) from None
    subject = registry.subject(query.name)
    sources = await registries.sources(call.namespace, [version.id])
    described = await call.core.runtime.blocking(describe_source, version.id, sources, False)
    return SubjectDetail(
        name=subject.name,
        type=version.type,
        version=version.number,
        id=version.id,
        compatibility=_row(registry, subject).compatibility,
        versions=[each.number for each in subject.live],
        text=str(described["schema"]),
        references=sources[version.id].references,
    )


def _row(registry: Registry, subject: Subject) -> SubjectRow:
    latest = subject.live[-1]
    return SubjectRow(
        name=subject.name,
        type=latest.type,
        version=latest.number,
        id=latest.id,
        compatibility=subject.compatibility or registry.head.compatibility,
    )
