"""What travels between the driver and the executors.

Each partition's rows are cut into slices, by their place in the order. One task writes a slice.
"""

from typing import NamedTuple

import msgspec

from spark_tiered_reader.bucket import Bucket
from tierlog.api.backfills import BackfillPlan
from tierlog.cold.backfills import Staging
from tierlog.cold.manifest import ColdFile
from tierlog.schemas.topic import TopicSchema

RECORD_COLUMNS = ("key", "value", "headers", "timestamp")
"""`headers` travels only if the caller has given that column."""
SLICE = "slice"
"""Travels only if a partition has several, as does `PRECEDING`."""
PLACE = "place"
"""Rises in the DataFrame's order, and so breaks ties."""
TASK = "task"
"""The row's partition times the number of slices, plus its slice."""
HASH = "hash"
PRECEDING = "preceding"
"""Null in a record. Any other row only tells a slice how many records come before it."""


class Job(NamedTuple):
    bucket: Bucket
    staging: Staging
    plan: BackfillPlan
    schema: TopicSchema | None
    slices: int
    """Of each partition."""


class Written(msgspec.Struct, frozen=True):
    """A slice that has records."""

    partition: int
    files: tuple[ColdFile, ...]
    hash_sum: int
    unknown_schema_ids: tuple[int, ...]


def fingerprint(records: int, hash_sum: int) -> str:
    """A sum, so that it does not depend on how Spark has divided the rows."""
    return f"{records}-{hash_sum % 2**64:016x}"
