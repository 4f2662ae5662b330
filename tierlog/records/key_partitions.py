"""Which partition each key of an Arrow column goes to: the same as with Kafka's Java client."""

import pyarrow as pa

from tierlog.records.kernel.keys import Keys


def partition_column(keys: pa.BinaryArray, partitions: int) -> pa.UInt32Array:
    """A null key counts as an empty one."""
    _, ends, data = keys.buffers()
    numbers = bytearray(4 * len(keys))
    own_ends = memoryview(ends).cast("B")[4 * keys.offset : 4 * (keys.offset + len(keys) + 1)]
    cursor = Keys(memoryview(data or b"").cast("B"))
    cursor.partition_column(own_ends.cast("i"), partitions, memoryview(numbers).cast("I"))
    return pa.Array.from_buffers(pa.uint32(), len(keys), [None, pa.py_buffer(numbers)])
