"""The Idempotency-Key header, which makes a write safe to repeat."""

import hashlib

from brokers.http.route import Call
from tierlog.errors import Invalid

HEADER = "Idempotency-Key"
DESCRIBED = {
    HEADER: "A repeat with the same key and body gets the first reply, and stores nothing."
}
KEY_CHARS_MAX = 255
ID_BYTES = 12
"""Each partition keeps its latest ids in etcd, so they are short."""


def request_id(call: Call, content: bytes) -> bytes:
    """Empty without the header. The content counts, or a key used again would lose records."""
    key = call.request.headers.get(HEADER)
    if key is None:
        return b""
    if not (0 < len(key) <= KEY_CHARS_MAX and key.isascii()):
        raise Invalid(f"{HEADER} takes 1 to {KEY_CHARS_MAX} ASCII characters")
    digest = hashlib.sha256(f"{key}\n".encode())
    digest.update(content)
    return digest.digest()[:ID_BYTES]
