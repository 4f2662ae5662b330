"""The JSON bodies of the HTTP API. The OpenAPI document is generated from them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

RECORDS_PER_REQUEST_MAX = 10_000
JOB_SECONDS_MAX = 86_400

KeyIndexState = Literal["off", "checking", "indexing", "on", "refused", "ending"]
Int32 = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Int64 = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Request(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A misspelt field is refused, where ignoring it could lose data."""


class Binary(Struct, frozen=True, forbid_unknown_fields=True):
    """Any bytes. Those that are valid UTF-8 can be written as a plain string instead."""

    base64: bytes


Data = str | Binary | None


def to_data(raw: bytes | None) -> Data:
    if raw is None:
        return None
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return Binary(raw)


def from_data(data: Data) -> bytes | None:
    if isinstance(data, Binary):
        return data.base64
    return None if data is None else data.encode()


class Problem(Struct, frozen=True, omit_defaults=True):
    """`current_version` comes with a conflict over a key's version, and `key` if the request had
    several."""

    code: str
    message: str
    current_version: int | None = None
    key: Data = None


class Failure(Struct, frozen=True):
    error: Problem


class Drain(Request, frozen=True, kw_only=True):
    cancel: bool = False


class ClockTime(Request, frozen=True, kw_only=True):
    time_ms: int


class NewTopic(Request, frozen=True, kw_only=True):
    name: str
    partitions: Int32 | None = None
    config: dict[str, str] = {}


class TopicChange(Request, frozen=True, kw_only=True):
    """A null setting goes back to its default. Settings that are not named stay as they are."""

    partitions: Int32 | None = None
    config: dict[str, str | None] = {}


class TopicSummary(Struct, frozen=True, kw_only=True):
    """`mirror` names the mirror that is its only writer. `origins` has the ids of the topics in
    other clusters whose offsets it has kept. Appends and histories work once `key_index` is on.
    With `partitioned`, Pulsar's clients see even a single partition as a partitioned topic."""

    name: str
    id: str
    partitions: int
    config: dict[str, str]
    created_ms: int
    mirror: str = ""
    origins: tuple[str, ...] = ()
    key_index: KeyIndexState = "off"
    partitioned: bool = False


class TopicPage(Struct, frozen=True):
    """If `more` is true, ask again with `after` set to the last name."""

    topics: list[TopicSummary]
    more: bool


class DeletedSummary(Struct, frozen=True):
    topic: TopicSummary
    deleted_ms: int


class DeletedTopics(Struct, frozen=True):
    topics: list[DeletedSummary]


class Undelete(Request, frozen=True, kw_only=True):
    """With `name`, the topic comes back under that one."""

    name: str | None = None


class Purge(Request, frozen=True, kw_only=True):
    timeout_seconds: Annotated[float, Meta(gt=0, le=JOB_SECONDS_MAX)] = 3600


class PartitionState(Struct, frozen=True, kw_only=True):
    """Offsets before `hot_offset` are only in the cold tier. `owner` is null while idle."""

    partition: int
    owner: int | None
    start_offset: int
    hot_offset: int
    end_offset: int
    hot_segments: int


class TopicDetail(TopicSummary, frozen=True, kw_only=True):
    """`iceberg` is where the topic's table lies, once it has one.

    What a producer with an id below `producer_floor` has sent may not be recognised in a retry.
    """

    iceberg: str
    partition_states: list[PartitionState]
    producer_floor: int = 0


class Offload(Request, frozen=True, kw_only=True):
    """`evict` also drops the hot copies. `compact` also merges, compacts and applies retention."""

    evict: bool = False
    compact: bool = False
    timeout_seconds: Annotated[float, Meta(gt=0, le=JOB_SECONDS_MAX)] = 3600


class OffsetRange(Struct, frozen=True):
    first_offset: int
    end_offset: int


class Salvaged(Struct, frozen=True):
    given_up: list[OffsetRange]


class Header(Struct, frozen=True, forbid_unknown_fields=True):
    key: str
    value: Data = None


class NewRecord(Request, frozen=True, kw_only=True):
    """Without `timestamp_ms` the record gets the broker's time."""

    value: Data
    key: Data = None
    headers: list[Header] = []
    timestamp_ms: Int64 | None = None


class ProducerId(Struct, frozen=True):
    id: int


class Producer(Request, frozen=True, kw_only=True):
    """`sequence` counts the records that this producer has sent to the partition before."""

    id: Int64
    sequence: Int32


class Produce(Request, frozen=True, kw_only=True):
    """With `partition`, all the records are stored or none. `producer` needs `partition`."""

    records: Annotated[list[NewRecord], Meta(min_length=1, max_length=RECORDS_PER_REQUEST_MAX)]
    partition: Int32 | None = None
    producer: Producer | None = None


class Position(Struct, frozen=True):
    partition: int
    offset: int


class Produced(Struct, frozen=True):
    """In the order of the request."""

    records: list[Position]


class StoredRecord(Struct, frozen=True, kw_only=True):
    partition: int
    offset: int
    timestamp_ms: int | None
    key: Data
    value: Data
    headers: list[Header]


class RecordPage(Struct, frozen=True, kw_only=True):
    """Go on from `next_offset`: offsets can have gaps. `end_offset` is the committed end."""

    records: list[StoredRecord]
    next_offset: int
    end_offset: int


class PartitionOffsets(Struct, frozen=True, kw_only=True):
    """`stable` is the first offset of an open transaction, or else `end`.

    `at_time` is the first offset with a timestamp at or after `time_ms`, if there is one.
    """

    start: int
    stable: int
    end: int
    at_time: int | None = None
