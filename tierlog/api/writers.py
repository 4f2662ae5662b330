"""The steps of a writer: a driver and its tasks, which together store each batch of work once."""

from typing import Annotated

from msgspec import Meta, Struct

from tierlog.api.messages import Int32, Int64, Request
from tierlog.errors import Invalid

TASKS_MAX = 256
"""In one batch. Each may have a transaction open in every partition."""
SLOT_PREFIX = "tierlog-writers-"
"""Of the transactional ids that all writers of a namespace share."""
LEASE_SECONDS = 90
PART_BYTES = 1 << 30
PART_SECONDS = 600
"""A transaction of this size or age is committed ahead of its batch, well before it times out."""

Name = Annotated[str, Meta(min_length=1, max_length=64)]
Task = Annotated[int, Meta(ge=0, lt=TASKS_MAX)]
Partitions = Annotated[tuple[Int32, ...], Meta(min_length=1, max_length=10_000)]


class WriterNeedsUpgrade(Invalid):
    code = "writer_needs_upgrade"


class OtherRows(Invalid):
    """A part of the batch is stored, and the task that wrote it now has other rows."""

    code = "other_rows"

    @classmethod
    def of(cls, task: int) -> "OtherRows":
        return cls(
            "this write is so large that it is committed in parts, and the rows of task "
            f"{task} are not those of its part that is stored already"
        )


class Progress(Struct, frozen=True):
    """A task's first rows: their count, and a digest that their order does not change."""

    rows: Int64 = 0
    digest: Int64 = 0


class AttemptId(Struct, frozen=True):
    """The producer id and epoch of an attempt's transactional batches."""

    id: Int64
    epoch: Int32


class TaskResult(Struct, frozen=True):
    """Where the task's rows end, and the attempt that wrote the last of them."""

    task: Task
    progress: Progress
    attempt: AttemptId | None = None


class Turn(Struct, frozen=True):
    """`run` is random for each start of the driver, and `number` counts its batches from 0.
    A run's first batch fences all earlier runs."""

    run: Name
    number: Int64


class BeginBatch(Request, frozen=True, kw_only=True, tag="begin"):
    """Aborts what the writer has open. `batch` is the same whenever the same work is repeated.
    A writer that `lasts` remembers its latest batch for a year, and any other for an hour.
    If another run is at another batch, nothing begins unless `replaces` is that run's turn. The
    driver gives it once it has made sure that its own batch is not an earlier one."""

    batch: Name
    lasts: bool = False
    replaces: Turn | None = None


class OpenAttempt(Request, frozen=True, kw_only=True, tag="open"):
    """A transaction for the task's rows that follow `after`."""

    task: Task
    after: Progress
    partitions: Partitions


class AddPartitions(Request, frozen=True, kw_only=True, tag="add"):
    """Comes before the attempt's first write to each of them."""

    attempt: AttemptId
    partitions: Partitions


class FinishAttempt(Request, frozen=True, kw_only=True, tag="finish"):
    """All of the attempt's writes are acknowledged. With `commit`, it does not wait for the rest
    of the batch."""

    attempt: AttemptId
    progress: Progress
    size_bytes: Int64
    commit: bool = False


class RenewLease(Request, frozen=True, kw_only=True, tag="renew"):
    """The driver is alive."""


class CommitBatch(Request, frozen=True, kw_only=True, tag="commit"):
    """Commits these attempts together, and aborts all others."""

    results: Annotated[tuple[TaskResult, ...], Meta(max_length=TASKS_MAX)]


class AbortAttempts(Request, frozen=True, kw_only=True, tag="abort"):
    """That attempt, or else all."""

    attempt: AttemptId | None = None


Step = (
    BeginBatch
    | OpenAttempt
    | AddPartitions
    | FinishAttempt
    | RenewLease
    | CommitBatch
    | AbortAttempts
)


class WriterStep(Request, frozen=True, kw_only=True):
    """Every step is safe to repeat."""

    writer: Name
    turn: Turn
    step: Step


class WriterReply(Struct, frozen=True, omit_defaults=True):
    """`is_stored` answers `begin`, unless the writer is `held_by` a turn that it must name.
    `open` gets an `attempt`, unless what the task has `stored` is not what it gave as `after`."""

    is_stored: bool = False
    held_by: Turn | None = None
    attempt: AttemptId | None = None
    stored: Progress = Progress()
