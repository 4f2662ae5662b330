"""What a writer must know of the broker's batches."""

BATCH_BYTES_MAX = 1 << 20
BATCH_OVERHEAD_BYTES = 61
RECORD_OVERHEAD_BYTES = 32
"""The most that a record's lengths and deltas can take."""
