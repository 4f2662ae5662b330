"""What a writer must know of the broker's batches."""

BATCH_BYTES_MAX = 1 << 20
BATCH_OVERHEAD_BYTES = 61
RECORD_OVERHEAD_BYTES = 32
"""The most that a record's lengths and deltas can take."""
FORGOTTEN = ("unknown_producer", "out_of_order_sequence")
"""The codes with which a partition refuses a producer that it does not remember."""
