"""What makes a write safe to repeat: the Idempotency-Key header, and judging a repeat first."""

import hashlib
from collections.abc import Awaitable, Callable, Mapping

from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.ownership.routing import is_refusal
from brokers.protocols.http.route import Call
from metadata.topics.topic import Topic
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.records.batch import Batch
from tierlog.runtime.tasks import each_of, gather

HEADER = "Idempotency-Key"
FIRST_SENT = "Idempotency-First-Sent"
DESCRIBED = {
    HEADER: "A repeat with the same key and body gets the first reply, and stores nothing.",
    FIRST_SENT: "When the first try was sent, in milliseconds since 1970. A repeat that comes too "
    "late to be recognised then gets 504, and stores nothing.",
}
_CLOCK_ERROR_SECONDS = 60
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


async def first_tries(
    call: Call,
    topic: Topic,
    batches: Mapping[int, Batch],
    request_id: bytes,
    admit: Callable[[], Awaitable[None]],
) -> dict[int, int] | None:
    """None if `admit` lets the write go on. Otherwise each batch's offset from its first try.

    A limit may have changed since that, so a refusal stands only if none of them is stored.
    """
    too_late = _is_too_late(call)
    try:
        if too_late:
            raise OutcomeUnknown(
                f"a write is remembered for {REMEMBERED_SECONDS} s, and this one was first sent "
                "earlier: read the topic to see whether it is stored"
            )
        await admit()
    except TierlogError as refusal:
        if not too_late and not is_refusal(refusal):
            raise
        offsets = await find_stored(call, topic, batches, request_id)
        if len(offsets) == len(batches):
            return offsets
        if offsets:
            raise OutcomeUnknown(f"an earlier try stored some of the records: {refusal}") from None
        raise
    return None


async def find_stored(
    call: Call, topic: Topic, batches: Mapping[int, Batch], request_id: bytes
) -> dict[int, int]:
    """The offsets of those that their partitions have."""
    numbers, find = list(batches), call.broker.logs.first_try
    found = await each_of(numbers, lambda n: find(topic, n, batches[n].header, request_id), gather)
    return {number: each.offset for number, each in zip(numbers, found, strict=True) if each}


def _is_too_late(call: Call) -> bool:
    text = call.request.headers.get(FIRST_SENT)
    if text is None:
        return False
    if not (text.isascii() and text.isdigit() and len(text) <= 18):
        raise Invalid(f"{FIRST_SENT} takes a time in milliseconds since 1970")
    age_ms = call.broker.runtime.clock.now_ms() - int(text)
    return age_ms > (REMEMBERED_SECONDS - _CLOCK_ERROR_SECONDS) * 1000
