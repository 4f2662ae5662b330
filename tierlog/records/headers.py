"""A record's headers. Format 1 set no limit on their number, so some must stay packed."""

from collections.abc import Iterator, Sequence

import msgspec

from tierlog.records.batch import BatchHeader
from tierlog.records.kernel.decode import HEADER_OBJECT_BYTES, Records

Pair = tuple[str, bytes | None]
_NO_BATCH = BatchHeader(0, 0, 0, 0)


class PackedHeaders(msgspec.Struct, frozen=True, gc=False):
    """More than HEADERS_MAX, as they lie in their batch. As objects they could fill any memory."""

    count: int
    data: bytes

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Pair]:
        for some in self.in_steps():
            yield from some

    def in_steps(self) -> Iterator[list[Pair]]:
        return iter(self._cursor().header_tuples, [])

    def matching(self, name: str, value: bytes | None = None) -> list[Pair]:
        """The last with that name, and that value if one is given."""
        wanted = memoryview(name.encode()), memoryview(value or b"")
        return self._cursor().last_header(*wanted, value is None)

    def _cursor(self) -> Records:
        cursor = Records(_NO_BATCH, memoryview(self.data))
        cursor.enter_headers(self.count)
        return cursor


Headers = Sequence[Pair] | PackedHeaders


def has_header(headers: Headers, wanted: str, value: bytes | None) -> bool:
    if isinstance(headers, PackedHeaders):
        return bool(headers.matching(wanted, value))
    return any(name == wanted and value in (None, given) for name, given in headers)


def last_header(headers: Headers, wanted: str) -> bytes | None:
    if isinstance(headers, PackedHeaders):
        headers = headers.matching(wanted)
    return next((value for name, value in reversed(headers) if name == wanted), None)


def headers_bytes(headers: Headers) -> int:
    """What they take in memory."""
    if isinstance(headers, PackedHeaders):
        return len(headers.data)
    return sum(len(key) + len(value or b"") + HEADER_OBJECT_BYTES for key, value in headers)
