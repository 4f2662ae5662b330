"""What tierlog keeps in the properties of a table's version, to make the next one from."""

from typing import Annotated, NamedTuple

import msgspec

from tierlog import formats
from tierlog.iceberg.metadata import Hint, Metadata

STATE_PROPERTY = "tierlog.state"
BASIS_PROPERTY = "tierlog.basis"


class Listing(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """An Iceberg manifest. Its counts and bounds are those of the files that are not deleted."""

    name: str
    size_bytes: int
    snapshot_id: int
    sequence_number: int
    min_sequence_number: int
    is_added: bool
    """Its files came with that snapshot."""
    files: int
    rows: int
    file_bytes: int = 0
    deleted_files: int = 0
    deleted_rows: int = 0
    first_partition: int = 0
    last_partition: int = 0
    min_arrival_ms: int = 0
    max_arrival_ms: int = 0
    """Of the files' last rows."""


class PartitionListing(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """In format 1, the Iceberg manifest of one partition. A partition without files has none."""

    manifest_version: int
    """Of tierlog's manifest, from which it was made. It only rises."""
    digest: str
    """Of the files' names."""
    name: str = ""
    number: int = 0
    size_bytes: int = 0
    files: int = 0
    rows: int = 0


class TableState(formats.Stored, frozen=True, kw_only=True):
    listings: dict[int, PartitionListing] = msgspec.field(default_factory=dict)
    shown: Annotated[dict[int, int], formats.Since(2)] = msgspec.field(default_factory=dict)
    """The version of each partition's manifest that the current snapshot shows. It only rises."""
    current: Annotated[tuple[Listing, ...], formats.Since(2)] = ()
    """Those of the current snapshot, oldest first."""


class Basis(formats.Stored, frozen=True, kw_only=True):
    """What a version's columns and history rest on."""

    first_number: int
    """Files of earlier versions are deleted, unless this one still names them."""
    columns_version: int
    hidden_ids: tuple[int, ...]
    """Of the fields that some file has wrong."""
    typed_versions: dict[int, int]
    """For each partition with files, the oldest version of the columns that one of them has."""


class Version(NamedTuple):
    hint: Hint
    state: TableState = TableState()
    basis: Basis | None = None
    """None if all must be written anew: the first release wrote it, or the store has moved."""
    metadata: Metadata | None = None

    @property
    def number(self) -> int:
        """0 before the first commit."""
        return self.hint.number

    @property
    def partitions(self) -> set[int]:
        return {*self.state.listings, *self.state.shown}


def properties_of(state: TableState, basis: Basis) -> dict[str, str]:
    stored = {STATE_PROPERTY: state, BASIS_PROPERTY: basis}
    return {name: formats.encode(record).decode() for name, record in stored.items()}
