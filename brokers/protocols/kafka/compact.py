"""The lengths of flexible versions, for the responses that are written by hand."""

_SHORT = [bytes([size + 1]) for size in range(127)]


def compact_size(size: int) -> bytes:
    """Of a string, a list or bytes: a varint of one more, since 0 stands for null."""
    if size < 127:
        return _SHORT[size]
    out, number = bytearray(), size + 1
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)
