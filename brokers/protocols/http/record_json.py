"""Records as JSON. What is large is written in pieces, since JSON can take six times its size."""

import base64
import codecs
from collections.abc import Iterator
from typing import Any

import msgspec

from tierlog.api.messages import Header, to_data
from tierlog.records.headers import Headers, PackedHeaders, Pair, headers_bytes
from tierlog.runtime.network import Buffer

LARGE_BYTES = 3 << 16
"""A multiple of 3, at which Base64 can be cut."""
_GAP = b"\0"
"""JSON never has this byte."""


class Large:
    """Stands in a message for a key, a value or headers that are encoded only as they are sent."""

    def __init__(self, source: bytes | Headers) -> None:
        self.source = source

    def __len__(self) -> int:
        source = self.source
        return len(source) if isinstance(source, bytes) else headers_bytes(source)

    def pieces(self) -> Iterator[bytes]:
        source = self.source
        return _data_pieces(source) if isinstance(source, bytes) else _header_pieces(source)


Body = list[Buffer | Large]


def data_field(raw: bytes | None) -> Any:
    return Large(raw) if raw and len(raw) > LARGE_BYTES else to_data(raw)


def headers_field(headers: Headers) -> Any:
    if isinstance(headers, PackedHeaders) or (headers and headers_bytes(headers) > LARGE_BYTES):
        return Large(headers)
    return [Header(key, to_data(value)) for key, value in headers]


def to_json(message: object) -> Body:
    large: list[Large] = []

    def leave_gap(field: object) -> msgspec.Raw:
        if not isinstance(field, Large):
            raise NotImplementedError
        large.append(field)
        return msgspec.Raw(_GAP)

    text = msgspec.json.encode(message, enc_hook=leave_gap)
    if not large:
        return [text]
    first, *later = text.split(_GAP)
    return [first, *(part for pair in zip(large, later, strict=True) for part in pair)]


def _data_pieces(raw: bytes) -> Iterator[bytes]:
    try:
        for _ in _texts(raw):
            pass
    except UnicodeDecodeError:
        yield b'{"base64":"'
        yield from map(base64.b64encode, _slices(raw))
        yield b'"}'
    else:
        yield b'"'
        yield from (msgspec.json.encode(text)[1:-1] for text in _texts(raw))
        yield b'"'


def _texts(raw: bytes) -> Iterator[str]:
    return codecs.iterdecode(_slices(raw), "utf-8")


def _slices(raw: bytes) -> Iterator[bytes]:
    return (raw[at : at + LARGE_BYTES] for at in range(0, len(raw), LARGE_BYTES))


def _header_pieces(headers: Headers) -> Iterator[bytes]:
    opening = b"["
    for some in headers.in_steps() if isinstance(headers, PackedHeaders) else _in_steps(headers):
        # Only the last of a step can be what took it past its size.
        key, value = some.pop()
        last = {"key": data_field(key.encode()), "value": data_field(value)}
        usual = msgspec.json.encode([Header(key, to_data(value)) for key, value in some])[1:-1]
        yield opening + usual + (b"," if some else b"")
        for part in to_json(last):
            yield from part.pieces() if isinstance(part, Large) else [bytes(part)]
        opening = b","
    yield b"]"


def _in_steps(headers: Headers) -> Iterator[list[Pair]]:
    step, size_bytes = [], 0
    for header in headers:
        step.append(header)
        if (size_bytes := size_bytes + headers_bytes([header])) >= LARGE_BYTES:
            yield step
            step, size_bytes = [], 0
    if step:
        yield step
