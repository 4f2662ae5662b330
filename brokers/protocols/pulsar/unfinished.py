"""A producer's messages from the first chunk of one until none lacks a chunk.

Threads that share a producer of Java's client put their messages between another's chunks. They are
stored together, since the client needs its frames answered in order, and cannot send a message
again once a part of it has a receipt. They go in the order in which they began, which is that of
their sequence ids.
"""

import asyncio
from dataclasses import dataclass, field

from brokers.listeners.intake import Intake
from brokers.protocols.pulsar.chunks import Joining, NeedsRoom, size_of
from brokers.protocols.pulsar.frames import Frame
from brokers.protocols.pulsar.messages import Message
from tierlog.errors import TierlogError
from tierlog.records.pulsar.incoming import Incoming

_OVERHEAD_BYTES = 1024

Replies = asyncio.Future[list[Frame] | None]


@dataclass(slots=True, eq=False)
class Begun:
    held_bytes: int
    joining: Joining | None
    replies: Replies
    """One for each of its frames, unless the producer is closed."""
    sequence_ids: list[int] = field(default_factory=list)
    highest_id: int = 0
    outcome: Incoming | TierlogError | None = None
    """Once it is complete."""
    answered: int = 0


class Unfinished:
    def __init__(self, intake: Intake) -> None:
        self.messages: list[Begun] = []
        self._intake = intake
        self._open: dict[bytes, Begun] = {}
        self._turns: list[Begun] = []
        """One for each frame."""

    def find(self, metadata: Message) -> Begun | None:
        """The message that this chunk continues."""
        return self._open.get(metadata.uuid) if metadata.chunks > 1 and metadata.chunk_id else None

    def is_repeat(self, metadata: Message) -> bool:
        return metadata.chunks > 1 and metadata.uuid in self._open

    def begin(self, metadata: Message, frame_bytes: int) -> Begun:
        is_chunked = metadata.chunks > 1
        size_bytes = _OVERHEAD_BYTES + (size_of(metadata) if is_chunked else frame_bytes)
        if size_bytes > self._intake.decoding_room_bytes:
            raise NeedsRoom(size_bytes)
        self._intake.count_decoded(size_bytes)
        self._intake.unfinished_messages += 1
        replies: Replies = asyncio.get_running_loop().create_future()
        self.messages.append(begun := Begun(size_bytes, None, replies))
        if is_chunked:
            begun.joining, self._open[metadata.uuid] = Joining(metadata), begun
        return begun

    def add(self, begun: Begun, sequence_id: int, metadata: Message, payload: memoryview) -> bool:
        """Whether it was the message's last frame."""
        begun.sequence_ids.append(sequence_id)
        self._turns.append(begun)
        if begun.joining and not begun.joining.add(metadata, payload):
            return False
        if begun.joining:
            del self._open[metadata.uuid]
        return True

    def take_all(self, replies: Replies) -> list[Begun]:
        """None while a chunk is missing. The caller settles each, and gives its memory back.

        `replies` then gets the answers to all their frames.
        """
        if self._open:
            replies.set_result(None)
            return []
        taken, turns = self.messages, self._turns
        self._forget()

        def answer(_: object) -> None:
            replies.set_result([frame for begun in turns for frame in _next_answer(begun)])

        asyncio.gather(*(each.replies for each in taken)).add_done_callback(answer)
        return taken

    def drop(self) -> None:
        self._intake.hold(-sum(each.held_bytes for each in self.messages))
        self._forget()

    def _forget(self) -> None:
        self._intake.unfinished_messages -= len(self.messages)
        self.messages, self._open, self._turns = [], {}, []


def _next_answer(begun: Begun) -> list[Frame]:
    """The last also has whatever follows the answers."""
    frames, at = begun.replies.result() or [], begun.answered
    begun.answered += 1
    return frames[at:] if begun.answered == len(begun.sequence_ids) else frames[at : at + 1]
