"""An offloader's settings."""

from dataclasses import dataclass

from tierlog.cold.encoder import ROW_GROUP_BYTES


@dataclass(frozen=True, slots=True, kw_only=True)
class OffloaderConfig:
    grace_seconds: float = 86_400
    """How long a deleted topic or a replaced file is kept."""
    glue_prefix: str = ""
    """Of the databases in AWS Glue that name the Iceberg tables. If empty, there are none."""
    lease_seconds: int = 4
    progress_seconds: float = 15
    """How often the bucket is told up to what time it is complete."""
    check_seconds: float = 10
    """Between two looks at a few manifests, and at the store's stamp."""
    history_seconds: float = 120
    """How much of the metadata store's history is kept, at least."""
    offloads_max: int = 4
    rewrites_max: int = 2
    read_bytes: int = 4 << 20
    """Asked of a bookie at once."""
    row_group_bytes: int = ROW_GROUP_BYTES
    part_bytes: int = 8 << 20
    """Of an upload. S3 takes no less than 5 MiB."""
    file_bytes: int = 64 << 20
    """What merging aims at. A file under a quarter of it is small."""
    merge_files_min: int = 8
    page_files: int = 64
    """In a page of a manifest. The manifest itself lists up to twice as many."""
    unindexed_files_max: int = 4
    """Beyond so many, a partition's latest files get a key run."""
    key_index_bytes: int = 32 << 20
    """The keys that compaction, or the making of a key run, holds in memory."""
    step_bytes: int = 256 << 20
    """What a search for a key, or the indexing of a history, reads before it notes its place."""
    stretch_files: int = 16_384
    """How many of a partition's files an erasure's sweep lists at a time."""
    compaction_lag_seconds: float = 86_400
    """Until then, compaction waits for half of a partition to be new."""

    @property
    def grace_ms(self) -> int:
        return int(self.grace_seconds * 1000)
