"""Messages too large for a frame. Each is stored as one record, and cut again to be sent."""

import cramjam

from brokers.protocols.pulsar.frames import UNCHUNKED_BYTES_MAX, Frame, entry_frame, split_entry
from brokers.protocols.pulsar.messages import Message, Metadata
from tierlog.errors import Invalid
from tierlog.records.pulsar.incoming import PAYLOAD_BYTES_MAX, ZSTD

CHUNKS_MAX = 100_000
FRAME_BYTES_MAX = UNCHUNKED_BYTES_MAX + (8 << 10)
"""Of what is sent. Clients allow a little for the command."""
REPEATED_BYTES_MAX = 4 << 20
"""The metadata of a message that is sent in chunks, each of which has all of it."""


class NeedsRoom(Exception):
    """Messages that each had a part of the memory might never be finished. So one is begun only
    if all of it fits."""

    def __init__(self, size_bytes: int) -> None:
        self.size_bytes = size_bytes


def size_of(metadata: Message) -> int:
    """0 for a message that is too large, and is only counted through to its last chunk."""
    size_bytes: int = metadata.chunked_size or PAYLOAD_BYTES_MAX
    return size_bytes if 0 < size_bytes <= PAYLOAD_BYTES_MAX else 0


class Joining:
    """The chunks of one message so far. None has a receipt until the whole is stored, so that a
    client whose connection breaks sends them all again."""

    def __init__(self, metadata: Message) -> None:
        self.payload = bytearray()
        self.size_bytes = size_of(metadata)
        """As claimed. It counts in the memory budget from the first chunk on."""
        self.problem = ""
        self._next_id = 0

    def add(self, metadata: Message, payload: memoryview) -> bool:
        """Whether it was the last."""
        if metadata.chunk_id != self._next_id:
            self.problem = "a chunk is missing, so the message is not stored by this try"
        elif len(self.payload) + len(payload) > self.size_bytes:
            self.problem = f"a message may have {PAYLOAD_BYTES_MAX} bytes in all of its chunks"
        elif metadata.chunks > CHUNKS_MAX:
            self.problem = f"a message may have {CHUNKS_MAX} chunks at most"
        self._next_id += 1
        if self.problem:
            self.payload.clear()
        else:
            self.payload += payload
        return metadata.chunk_id + 1 >= metadata.chunks or self._next_id >= CHUNKS_MAX

    def whole(self) -> memoryview:
        if self.problem:
            raise Invalid(self.problem)
        return memoryview(self.payload)


def problem_with(frame: memoryview) -> str:
    """Why a MESSAGE that is too large cannot be made to `fit`."""
    if (size_bytes := len(split_entry(frame)[1])) <= REPEATED_BYTES_MAX:
        return ""
    return (
        f"its key and headers have {size_bytes} bytes, and Pulsar's frames can carry only "
        f"{REPEATED_BYTES_MAX} with a message of this size. Read it through another protocol, "
        "or seek past it"
    )


def fit(frame: memoryview, uuid: bytes) -> list[Frame]:
    """For a MESSAGE that no client would take. A batch can only be that large if it came
    compressed, and so it leaves. If it is too large even so, there are no frames.

    Of two Protobufs in a row, the fields add up.
    """
    command, metadata, payload = split_entry(frame)
    if Metadata.FromString(metadata).HasField("batch_size"):
        added = Metadata(compression=ZSTD, uncompressed_size=len(payload)).SerializeToString()
        packed = memoryview(cramjam.zstd.compress(payload, level=6))
        fits = len(metadata) + len(packed) <= UNCHUNKED_BYTES_MAX
        return [entry_frame(command, bytes(metadata) + added, packed)] if fits else []
    step = UNCHUNKED_BYTES_MAX - len(metadata)
    starts, frames = range(0, max(len(payload), 1), step), []
    for number, start in enumerate(starts):
        added = Metadata(
            uuid=uuid,
            chunks=len(starts),
            chunk_id=number,
            chunked_size=len(payload),
            uncompressed_size=len(payload),
        ).SerializeToString()
        frames.append(entry_frame(command, bytes(metadata) + added, payload[start : start + step]))
    return frames
