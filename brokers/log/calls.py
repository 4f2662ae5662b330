"""What one broker asks of the owner of a partition."""

import msgspec

from brokers.log.keyed import AppendResult, Condition, History, Part
from brokers.log.partition import Appended, Offsets, Permit
from metadata.topics.topic import Topic
from tierlog.records.batch import NO_TIMESTAMP, Batch, BatchHeader, read_header
from tierlog.records.entry import Aborted
from tierlog.runtime.network import Buffer
from tierlog.runtime.rpc import Method


class About(msgspec.Struct, frozen=True):
    topic: Topic
    number: int


class At(About, frozen=True):
    value: int
    """An offset or a time."""


class Write(At, frozen=True):
    request_id: bytes = b""
    min_timestamp_ms: int = NO_TIMESTAMP
    permit: Permit | None = None

    def batch(self, data: Buffer) -> Batch:
        return Batch(read_header(data), data, self.value, min_timestamp_ms=self.min_timestamp_ms)


class FirstTry(About, frozen=True):
    header: BatchHeader
    request_id: bytes


class WriteIf(At, frozen=True):
    condition: Condition
    min_timestamp_ms: int = NO_TIMESTAMP


class WriteTogether(At, frozen=True):
    parts: list[Part]
    min_timestamp_ms: int = NO_TIMESTAMP


class OfKey(About, frozen=True):
    key: bytes


class Recall(OfKey, frozen=True):
    from_version: int
    limit: int
    latest: bool


class RecallBackwards(OfKey, frozen=True):
    from_version: int
    before_version: int
    limit: int


class Fetch(At, frozen=True):
    bytes_max: int
    committed_only: bool
    wait_seconds: float


class Fetched(msgspec.Struct, frozen=True):
    offsets: Offsets
    aborted: list[Aborted]
    hot: bool
    parts: list[memoryview]
    """Entries if hot, and else batches."""


APPEND = Method("log.append", Write, Appended)
APPEND_IN_TRANSACTION = Method("log.append_in_transaction", Write, Appended)
"""From format 2 on. `brokers.transactions` serves it, and checks that the transaction is open."""
APPEND_IF = Method("log.append_if", WriteIf, AppendResult)
APPEND_TOGETHER = Method("log.append_together", WriteTogether, dict[bytes, int])
"""From format 2 on."""
FIRST_TRY = Method("log.first_try", FirstTry, list[Appended])
VERSION = Method("log.version", OfKey, int)
HISTORY = Method("log.history", Recall, History)
HISTORY_BACKWARDS = Method("log.history_backwards", RecallBackwards, History)
"""From format 2 on."""
READ = Method("log.read", Fetch, Fetched)
OFFSETS = Method("log.offsets", About, Offsets)
FIND_TIME = Method("log.find_time", At, list[int])
SEAL = Method("log.seal", About, int)
SEAL_AT_STAGE = Method("log.seal_at_stage", About, int)
"""From format 2 on."""
PERMIT = Method("log.permit", About, Permit)
REVOKE_PERMITS = Method("log.revoke_permits", About, Permit)
SALVAGE = Method("log.salvage", About, list[tuple[int, int]])
