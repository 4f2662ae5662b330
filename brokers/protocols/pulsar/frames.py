"""Pulsar's frames, behind their length.

    command size u32 | command | 0x0e01 | CRC-32C u32 | metadata size u32 | metadata | payload

Only SEND and MESSAGE have more than the command. The checksum covers all that follows it, and old
clients leave it out.
"""

import struct
from typing import Any

from google.protobuf.message import DecodeError

from brokers.protocols.pulsar.messages import FIELDS, Command, Kind, Message, Metadata
from tierlog.errors import Invalid
from tierlog.records.entry import checksum
from tierlog.records.errors import DamagedBatch
from tierlog.runtime.network import Buffer

UNCHUNKED_BYTES_MAX = 5 << 20
"""Clients are told so, as by Pulsar, and take no larger frames themselves."""
COMMAND_BYTES_MAX = 1 << 20
"""Also for an entry's metadata. Parsed, it may take forty times as much."""
_WORD = struct.Struct(">I")
_CHECKED = struct.Struct(">HI")
_MAGIC = 0x0E01

Frame = list[Buffer]
"""Its parts."""


class Malformed(Invalid):
    """It ends the connection."""


def command_frame(kind: Kind, **fields: Any) -> Frame:
    data = Command(type=kind, **{FIELDS[kind]: fields}).SerializeToString()
    return [_WORD.pack(len(data)) + data]


def entry_frame(command: Buffer, metadata: Buffer, payload: Buffer) -> Frame:
    head = _WORD.pack(len(metadata)) + metadata
    checked = _CHECKED.pack(_MAGIC, checksum(payload, checksum(head)))
    return [_WORD.pack(len(command)), command, checked, head, payload]


def read_command(frame: memoryview) -> tuple[Message, memoryview]:
    """And the rest of the frame."""
    data, rest = _sized(frame, "command")
    return _parse(Command, data), rest


def read_entry(rest: memoryview) -> tuple[Message, memoryview, memoryview]:
    """The metadata, its bytes and the payload. Raises DamagedBatch or Malformed."""
    if len(rest) >= _CHECKED.size:
        magic, expected = _CHECKED.unpack_from(rest)
        if magic == _MAGIC and checksum(rest := rest[_CHECKED.size :]) != expected:
            raise DamagedBatch("a message fails its checksum")
    data, payload = _sized(rest, "message's metadata")
    return _parse(Metadata, data), data, payload


def split_entry(frame: memoryview) -> tuple[memoryview, memoryview, memoryview]:
    """The command, the metadata and the payload of a frame of our own."""
    end = _WORD.size + _WORD.unpack_from(frame)[0]
    start = end + _CHECKED.size + _WORD.size
    payload_at = start + _WORD.unpack_from(frame, start - _WORD.size)[0]
    return frame[_WORD.size : end], frame[start:payload_at], frame[payload_at:]


def _sized(data: memoryview, what: str) -> tuple[memoryview, memoryview]:
    if len(data) < _WORD.size or (end := _WORD.size + _WORD.unpack_from(data)[0]) > len(data):
        raise Malformed(f"a {what} runs past its frame")
    if end > COMMAND_BYTES_MAX:
        raise Malformed(f"a {what} may have {COMMAND_BYTES_MAX} bytes at most")
    return data[_WORD.size : end], data[end:]


def _parse(kind: Message, data: memoryview) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Malformed(f"a frame holds no valid {kind.__name__}") from None
