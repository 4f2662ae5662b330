"""How a batch tells of a producer that has a name, and sequence numbers of its own choice.

It uses the 112 bits in which a Kafka producer tells its id, epoch and sequence. The id is then
below -1, which Kafka's consumers take for none, and holds the last sequence number of the batch.
The other two fields hold 48 bits of the name's hash. A partition remembers a few thousand names,
so the chance that a new one meets one of them is about 1 in 10^11.
"""

import hashlib

from tierlog.records.batch import BatchHeader

SEQUENCE_MAX = 2**63 - 2


def name_hash(name: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(name, digest_size=6).digest(), signed=True)


def producer_fields(hashed_name: int, sequence: int) -> tuple[int, int, int]:
    return -2 - sequence, hashed_name >> 32, (hashed_name & 0xFFFFFFFF) - 2**31


def named_producer(header: BatchHeader) -> tuple[int, int]:
    """The name's hash and the sequence number, of a batch whose producer id is below -1."""
    return header.producer_epoch << 32 | header.base_sequence + 2**31, -2 - header.producer_id
