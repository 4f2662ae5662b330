"""The names record: what a topic's name stands for, told by the bucket alone."""

from typing import Annotated, Literal, NamedTuple

import msgspec

from tierlog import formats
from tierlog.cold.backend import Backend
from tierlog.cold.backfills import Receipt
from tierlog.cold.documents import read_document
from tierlog.cold.layout import ColdPartition, names_key
from tierlog.names import check_name, check_namespace


class KeyIndexing(NamedTuple):
    """How far the last change of a topic's `key.index` is."""

    id: str
    """Of the attempt to turn it on."""
    stage: Literal["checking", "indexing", "on", "refused", "ending"]

    @property
    def was_on(self) -> bool:
        return self.stage in ("on", "ending")


class ColdTopic(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    partitions: int
    config: dict[str, str]
    created_ms: int
    deleted_ms: int | None = None
    replication_factor: int | msgspec.UnsetType = msgspec.UNSET
    inherited: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    partitioned: bool | msgspec.UnsetType = msgspec.UNSET
    backfills: tuple[Receipt, ...] | msgspec.UnsetType = msgspec.UNSET
    """The last that were published. It needs no format, as each write makes the record anew."""
    mirror: str | msgspec.UnsetType = msgspec.UNSET
    promoted_ms: int | msgspec.UnsetType = msgspec.UNSET
    """The two say which records were mirrored, and so have another registry's schema ids."""
    origins: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    """The ids of the topics in other clusters whose offsets it has kept."""
    key_indexing: KeyIndexing | msgspec.UnsetType = msgspec.UNSET
    """If there is one, `key.index=true` may be trusted only at the stage `on`."""

    @property
    def backfill_serial(self) -> int:
        return self.backfills[-1].serial if self.backfills else 0

    def cold_partitions(self, namespace: str) -> list[ColdPartition]:
        return [ColdPartition(namespace, self.id, number) for number in range(self.partitions)]


class NamesRecord(formats.Stored, frozen=True, kw_only=True):
    """It changes only by a conditional write, and is never deleted."""

    name: str
    """A folder may ignore case, and then two names share a key."""
    version: int
    topic: ColdTopic | None
    """None once the topic is deleted."""
    deleted: tuple[ColdTopic, ...] = ()
    """Earlier topics of this name whose data is still there."""
    former: Annotated[tuple[ColdTopic, ...], formats.Since(2)] = ()
    """The last that have left the name for good, since a job may still hold their offsets."""


def read_topic(backend: Backend, namespace: str, name: str) -> ColdTopic | None:
    """None if the bucket knows no such topic, or knows it as deleted."""
    check_namespace(namespace)
    check_name(name)
    record = read_document(backend, names_key(namespace, name), NamesRecord)
    return record.topic if record and record.name == name else None
