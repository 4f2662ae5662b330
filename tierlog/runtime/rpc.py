"""The frames and methods of the one RPC between tierlog's servers.

    call id u32 | version u8 | name bytes u8 | body bytes u32 | name | body | payload

A request's name is its method. A reply's name is empty, or the code of its error. The body is
MessagePack; the payload is bulk data that is sent without a copy. Calls to one address arrive in
the order they were made, or not at all.
"""

import struct
from typing import Generic, TypeVar

import msgspec

VERSION = 1
FRAME_BYTES_MAX = 64 << 20
UNSENT_BYTES_MAX = 128 << 20
CALLS_PER_LINK_MAX = 16_384
CALL_SECONDS = 5.0

_HEADER = struct.Struct(">IBBI")
encode = msgspec.msgpack.Encoder().encode

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Method(Generic[Request, Reply]):
    """A `memoryview` field of a request or reply is decoded without a copy."""

    def __init__(self, name: str, request: type[Request], reply: type[Reply]) -> None:
        self.name = name.encode()
        self.decode_request = msgspec.msgpack.Decoder(request).decode
        self.decode_reply = msgspec.msgpack.Decoder(reply).decode


class Pieces(list[memoryview]):
    """A reply that is sent without a copy, and arrives as one `memoryview`."""


class Message(msgspec.Struct, frozen=True, gc=False):
    call_id: int
    name: bytes
    body: memoryview
    payload: memoryview


def frame_head(call_id: int, name: bytes, body_bytes: int) -> bytes:
    return _HEADER.pack(call_id, VERSION, len(name), body_bytes) + name


def fits(name: bytes, size_bytes: int) -> bool:
    """The other side answers a longer frame by closing the link, with every call on it."""
    return _HEADER.size + len(name) + size_bytes <= FRAME_BYTES_MAX


def parse_frame(frame: memoryview) -> Message | None:
    if len(frame) < _HEADER.size:
        return None
    call_id, version, name_bytes, body_bytes = _HEADER.unpack_from(frame)
    body_at = _HEADER.size + name_bytes
    payload_at = body_at + body_bytes
    if version != VERSION or payload_at > len(frame):
        return None
    name = bytes(frame[_HEADER.size : body_at])
    return Message(call_id, name, frame[body_at:payload_at], frame[payload_at:])
