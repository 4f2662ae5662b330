"""The headers in which a record keeps what a Pulsar message has beside its key and value.

The message's properties come first. Then come those of the four headers below that it needs, in
that order, and last the mark:

    flags u8 | seal u32 | index | batch size | sequence id | schema version + 1 | producer's name

The numbers are varints. A message's id is its entry, which is the offset of its batch's first
record, and its index there. Replay forgets batches, so each record carries both.

The seal is the partition's salt plus the entry. A program may copy a record with its headers to
another place, where the mark would give it the id of some other message. There the seal does not
fit, and the mark is a header like any other.
"""

import zlib

EVENT_TIME = "pulsar.event-time-ms"
ORDERING_KEY = "pulsar.ordering-key"
DELIVER_AT = "deliver-at-ms"
SCHEMA_ID = "__value_schema_id"
MARK = "pulsar"

BATCHED = 1
KEY_WAS_BASE64 = 2
KEY_WAS_NULL = 4
HAS_EVENT_TIME = 8
HAS_ORDERING_KEY = 16
HAS_DELIVER_AT = 32
HAS_SCHEMA_ID = 64

BATCH_MESSAGES_MAX = 100_000


def salt_of(topic_id: str, number: int) -> int:
    return zlib.crc32(f"{topic_id}/{number}".encode())
