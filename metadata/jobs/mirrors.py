"""Mirrors: what each one copies, and the last report of how far it is."""

from collections.abc import Callable

from msgspec import field
from msgspec.structs import replace

from metadata.store import Store, list_records, update_record
from tierlog import formats
from tierlog.api.mirrors import MirrorState, MirrorSummary, SourceAccess
from tierlog.errors import NotFound
from tierlog.names import check_name

MIRRORS = "mirrors/"
REPORTS = "mirror-reports/"
MIRRORS_MAX = 100


class UnknownMirror(NotFound):
    @classmethod
    def named(cls, name: str) -> "UnknownMirror":
        return cls(f"there is no mirror {name!r}")


class Mirror(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    id: str
    name: str
    namespace: str
    source: str
    source_namespace: str | None = None
    pattern: str
    registry: str | None = None
    config: dict[str, str] = field(default_factory=dict)
    access: SourceAccess
    private_key: bytes
    """It opens the keys that the source's erasures hand over."""
    created_ms: int
    state: MirrorState = "copying"
    in_doubt: bool = False
    """It was promoted although the source may have had more."""

    def __repr__(self) -> str:
        return f"Mirror({self.name!r})"

    @property
    def is_kafka(self) -> bool:
        return self.source.startswith("kafka://")


class Report(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    mirror_id: str
    reported_ms: int
    topics: int = 0
    partitions: int = 0
    lag: int = 0
    current_ms: int | None = None
    problems: tuple[str, ...] = ()


async def load_mirror(store: Store, name: str) -> Mirror:
    check_name(name, "mirror")
    if (item := await store.get(MIRRORS + name)) is None:
        raise UnknownMirror.named(name)
    return formats.decode(item.value, Mirror, item.key)


async def update_mirror(
    store: Store, name: str, change: Callable[[Mirror], Mirror]
) -> tuple[Mirror, int]:
    def changed(old: Mirror | None) -> Mirror:
        if old is None:
            raise UnknownMirror.named(name)
        return change(old)

    return await update_record(store, MIRRORS + name, Mirror, changed)


async def list_summaries(store: Store) -> list[MirrorSummary]:
    reports = {each.mirror_id: each for each in await list_records(store, REPORTS, Report)}
    mirrors = await list_records(store, MIRRORS, Mirror)
    return [summarize(mirror, reports.get(mirror.id)) for mirror in mirrors]


def summarize(mirror: Mirror, report: Report | None) -> MirrorSummary:
    if report is None or report.mirror_id != mirror.id:
        report = Report(mirror_id=mirror.id, reported_ms=mirror.created_ms)
    if mirror.state == "promoted":
        report = replace(report, lag=0, problems=())
    return MirrorSummary(
        name=mirror.name,
        namespace=mirror.namespace,
        source=mirror.source,
        pattern=mirror.pattern,
        state=mirror.state,
        created_ms=mirror.created_ms,
        topics=report.topics,
        partitions=report.partitions,
        lag=report.lag,
        current_ms=report.current_ms,
        problems=report.problems,
    )
