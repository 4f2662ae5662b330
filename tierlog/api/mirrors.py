"""The JSON bodies of the routes for mirrors."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from tierlog.api.messages import Request
from tierlog.names import check_name

Text = Annotated[str, Meta(max_length=8192)]
Pem = Annotated[str, Meta(max_length=512 << 10)]
Mechanism = Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
MirrorState = Literal["copying", "promoting", "promoted"]


class SourceAccess(Request, frozen=True, kw_only=True):
    """How to sign in at the source. No route returns any of it. `tls`, `mechanism`, `username` and
    `password` are for Kafka, and `token` is for tierlog. `ca` replaces the system's authorities,
    and `certificate` holds a client's chain and its unencrypted key. Both are PEM."""

    tls: bool = False
    ca: Pem = ""
    certificate: Pem = ""
    check_hostname: bool = True
    mechanism: Mechanism | None = None
    username: Text = ""
    password: Text = ""
    token: Text = ""
    registry_username: Text = ""
    registry_password: Text = ""

    def __repr__(self) -> str:
        return "SourceAccess(...)"


class NewMirror(Request, frozen=True, kw_only=True):
    """`source` is `kafka://HOST:PORT,HOST:PORT`, or the URLs of another tierlog. `topics` must
    match a whole name. `config` is given to each new topic, and wins over the source's settings.
    With `replace`, a mirror of this name goes on with these values."""

    name: str
    source: Text
    topics: Text
    source_namespace: str | None = None
    registry: Text | None = None
    config: dict[str, str] = field(default_factory=dict)
    access: SourceAccess = SourceAccess()
    replace: bool = False


class MirrorSummary(Struct, frozen=True, kw_only=True):
    """`lag` counts the source's offsets that are not here yet. The mirror has all that the source
    had at `current_ms`, which is null until it has caught up once."""

    name: str
    namespace: str
    source: str
    pattern: str
    state: MirrorState
    created_ms: int
    topics: int = 0
    partitions: int = 0
    lag: int = 0
    current_ms: int | None = None
    problems: tuple[str, ...] = ()


class MirrorList(Struct, frozen=True):
    mirrors: list[MirrorSummary]


class MirroredPartition(Struct, frozen=True, kw_only=True):
    """An offset is null while it is unknown. A stopped partition waits for `resume`."""

    topic: str
    partition: int
    end_offset: int | None = None
    source_end_offset: int | None = None
    current_ms: int | None = None
    stopped: bool = False
    problem: str = ""

    @property
    def lag(self) -> int | None:
        if self.end_offset is None or self.source_end_offset is None:
            return None
        return max(0, self.source_end_offset - self.end_offset)


class MirrorDetail(MirrorSummary, frozen=True, kw_only=True):
    registry: str | None
    partition_states: list[MirroredPartition]


class Promote(Request, frozen=True, kw_only=True):
    """With `now`, it does not wait for the source."""

    now: bool = False


class Promotion(Struct, frozen=True, kw_only=True):
    """Until it is `done`, `waits_for` says why, and the request is to be repeated. `doubtful`
    lists the partitions that may lack records. If there are any, new offsets begin `gap` later."""

    done: bool
    waits_for: str = ""
    doubtful: list[MirroredPartition] = []
    gap: int = 0


class Resumed(Struct, frozen=True):
    partitions: int


class Resume(Request, frozen=True, kw_only=True):
    topic: str


def mirror_path(name: str) -> str:
    check_name(name, "mirror")
    return f"/v1/mirrors/{name}"
