"""The JSON bodies of the backfill routes."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tierlog.api.messages import Request
from tierlog.errors import Invalid

HEARTBEAT_SECONDS = 2
GIVEN_UP = "its driver gave it up"
"""The `problem` of a backfill that was aborted on request."""

Fingerprint = Annotated[str, Meta(min_length=1, max_length=64)]
Count = Annotated[int, Meta(ge=0, le=2**53)]


class TopicHasRecords(Invalid):
    code = "topic_has_records"


class FingerprintNeeded(Invalid):
    """The topic holds an earlier backfill, which this one may be a repeat of."""

    code = "fingerprint_needed"


class BackfillAborted(Invalid):
    """None of its records is in the topic, and none ever will be."""

    code = "backfill_aborted"


class NewBackfill(Request, frozen=True, kw_only=True):
    """The caller draws `id` at random, so the request can be repeated. `append` allows a topic
    that has records. `fingerprint` stands for the rows: if the topic holds a backfill with the
    same, the reply shows that one."""

    id: Annotated[str, Meta(pattern=r"^[0-9a-f]{32}$", max_length=32)]
    append: bool = False
    fingerprint: Fingerprint | None = None


class BackfillCommit(Request, frozen=True, kw_only=True):
    """`records` has a count for each partition. `unknown_schema_ids` are those that values name,
    and that the topic lacked."""

    records: tuple[Count, ...]
    fingerprint: Fingerprint
    unknown_schema_ids: Annotated[tuple[Count, ...], Meta(max_length=1024)] = ()


class RecordRules(Struct, frozen=True, kw_only=True):
    """What the topic's settings demand of a backfill's files."""

    indexes_keys: bool
    bounded_text: tuple[str, ...]
    validates_values: bool
    log_append_time: bool
    record_bytes_max: int
    earliest_ms: int
    latest_ms: int
    retention_ms: int | None


class BackfillPlan(Struct, frozen=True, kw_only=True):
    """Each partition's rows take the offsets from its first on, and arrive at `arrival_ms`."""

    topic_id: str
    first_offsets: tuple[int, ...]
    arrival_ms: int
    rules: RecordRules


class Backfill(Struct, frozen=True, kw_only=True):
    """Once it is `committed`, it can only become `done`. `problem` says why it was aborted. Only
    the reply that begins it has a `plan`."""

    id: str
    state: Literal["open", "committed", "done", "aborted"]
    records: int = 0
    problem: str = ""
    plan: BackfillPlan | None = None
