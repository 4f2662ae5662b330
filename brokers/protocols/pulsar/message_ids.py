"""A message's id: a constant ledger, the offset at which its entry begins, and its index there."""

import struct

from brokers.core.sent_batches import Acknowledged
from brokers.protocols.pulsar.messages import Message
from brokers.protocols.pulsar.producer import LEDGER
from tierlog.records.pulsar.page import Entry
from tierlog.records.pulsar_headers import BATCH_MESSAGES_MAX

_MASK_WORDS_MAX = BATCH_MESSAGES_MAX // 64 + 1
NONE = {"ledger": -1, "entry": -1}


def acknowledged(message_id: Message) -> Acknowledged:
    return message_id.entry if message_id.ledger == LEDGER else -1, _mask(message_id)


def start_offset(message_id: Message) -> int | None:
    """Where a reader begins or a seek leads. None is the end.

    It is the start of the entry, since a client drops the batch's earlier messages itself.
    """
    if message_id.ledger > LEDGER:
        return None
    return max(0, message_id.entry) if message_id.ledger == LEDGER else 0


def seek_offset(message_id: Message) -> int | None:
    """Java's client names a message in a batch by a mask of that one and those behind it."""
    offset, mask = start_offset(message_id), _mask(message_id)
    return offset + (mask & -mask).bit_length() - 1 if mask and offset is not None else offset


def id_of(offset: int, entry: Entry) -> dict[str, int]:
    index = {"batch_index": offset - entry.first} if entry.is_batch else {}
    return {"ledger": LEDGER, "entry": entry.first, **index}


def mark_delete_position(position: int, last: tuple[int, Entry] | None) -> dict[str, int]:
    """Clients compare it with the last id, by the entry alone, to tell whether more is to come."""
    if last is None:
        return NONE
    offset, entry = last
    return {
        "ledger": LEDGER,
        "entry": entry.first if position > offset else min(position, entry.first) - 1,
    }


def _mask(message_id: Message) -> int | None:
    """A bit is set for each message that is not acknowledged."""
    if not (words := message_id.ack_set[:_MASK_WORDS_MAX]):
        return None
    return int.from_bytes(struct.pack(f"<{len(words)}q", *words), "little")
