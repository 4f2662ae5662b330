"""The headers that make a write safe to repeat."""

import hashlib

from brokers.core.publication import REQUEST_ID_BYTES, Publication
from brokers.protocols.http.route import Call
from metadata.topics.topic import Topic
from tierlog.errors import Invalid

HEADER = "Idempotency-Key"
FIRST_SENT = "Idempotency-First-Sent"
DESCRIBED = {
    HEADER: "A repeat with the same key and body gets the first reply, and stores nothing.",
    FIRST_SENT: "When the first try was sent, in milliseconds since 1970. A repeat that comes too "
    "late to be recognised then gets 504, and stores nothing.",
}
KEY_CHARS_MAX = 255


def request_id(call: Call, content: bytes) -> bytes:
    """Empty without the header. The content counts, or a key used again would lose records."""
    key = call.request.headers.get(HEADER)
    if key is None:
        return b""
    if not (0 < len(key) <= KEY_CHARS_MAX and key.isascii()):
        raise Invalid(f"{HEADER} takes 1 to {KEY_CHARS_MAX} ASCII characters")
    digest = hashlib.sha256(f"{key}\n".encode())
    digest.update(content)
    return digest.digest()[:REQUEST_ID_BYTES]


def publication(call: Call, topic: Topic) -> Publication:
    """For a request whose body has been read."""
    text = call.request.headers.get(FIRST_SENT)
    if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Invalid(f"{FIRST_SENT} takes a time in milliseconds since 1970")
    first_sent_ms = None if text is None else int(text)
    return call.core.publisher.request(
        call.caller, topic, call.memory, call.body_bytes, first_sent_ms
    )
