"""The route that appends to several keys, all or none."""

from collections import defaultdict

import msgspec

from brokers.access.needs import Needs
from brokers.core.publication import AtomicPart, Expected, Publication, partition_of
from brokers.protocols.http import idempotency
from brokers.protocols.http.events import conflict_problem, event_record
from brokers.protocols.http.record_json import to_json
from brokers.protocols.http.replies import Reply
from brokers.protocols.http.route import JSON, TOPIC, Call, Routes
from tierlog.api.events import (
    ATOMIC_PARTITIONS_MAX,
    AtomicallyAppended,
    AtomicAppend,
    EventsAppended,
    KeyedEvent,
)
from tierlog.api.messages import Failure, from_data, to_data
from tierlog.errors import Invalid
from tierlog.records.plain import encode_batch

_INLINE_BYTES_MAX = 16 << 10
ROUTES = Routes()


@ROUTES.add(
    "POST",
    TOPIC + "/atomic-appends",
    Needs.PRODUCE,
    "Append events to several keys if each is still at its version, and else store nothing",
    AtomicAppend,
    reply=AtomicallyAppended,
    headers=idempotency.DESCRIBED,
    statuses={409: "The error's `key` is at another version, which `current_version` gives"},
)
async def append_atomically(call: Call) -> Reply:
    request, topic = await call.body(AtomicAppend), await call.topic()
    publication = idempotency.publication(call, topic)
    versions = {from_data(each.key) or b"": each.version for each in request.expected}
    if len(versions) < len(request.expected):
        raise Invalid("`expected` names a key twice")
    if call.body_bytes <= _INLINE_BYTES_MAX:
        parts = _share_out(call, publication, request, versions)
    else:
        async with call.memory.turn:
            blocking = call.core.runtime.blocking
            parts = await blocking(_share_out, call, publication, request, versions)
    offsets, conflict = await publication.append_atomically(parts)
    if conflict:
        key, version = conflict
        problem = conflict_problem(versions[key], version, f"the key {_shown(key)}")
        failure = Failure(msgspec.structs.replace(problem, key=to_data(key)))
        return Reply(to_json(failure), JSON, 409)
    stored = {
        each.key: EventsAppended(part.number, offset + each.last_row)
        for part, offset in zip(parts, offsets, strict=True)
        for each in part.expected
    }
    return Reply(to_json(AtomicallyAppended([stored[key] for key in versions])), JSON)


def _share_out(
    call: Call, publication: Publication, request: AtomicAppend, versions: dict[bytes, int]
) -> list[AtomicPart]:
    numbers = {key: partition_of(publication.topic, key) for key in versions}
    events = [(from_data(each.key) or b"", each) for each in request.events]
    for key in sorted(versions.keys() ^ {key for key, _ in events}):
        lacks = "no event" if key in versions else "no expected version"
        raise Invalid(f"the key {_shown(key)} has {lacks}")
    by_partition = defaultdict[int, list[tuple[bytes, KeyedEvent]]](list)
    for key, event in events:
        by_partition[numbers[key]].append((key, event))
    if len(by_partition) > ATOMIC_PARTITIONS_MAX:
        raise Invalid(
            f"an atomic append may span {ATOMIC_PARTITIONS_MAX} partitions, and these keys lie in "
            f"{len(by_partition)}"
        )
    content = msgspec.msgpack.encode(request)
    request_id = idempotency.request_id(call, content) or publication.new_request_id()
    now_ms, parts = call.core.runtime.clock.now_ms(), []
    for number, own in sorted(by_partition.items()):
        expected = {
            key: Expected(key, versions[key], row, event.value is None)
            for row, (key, event) in enumerate(own)
        }
        batch = encode_batch(event_record(key, event, now_ms) for key, event in own)
        parts.append(AtomicPart(number, [*expected.values()], batch, request_id))
    return parts


def _shown(key: bytes) -> str:
    return repr(key[:100])[1:]
