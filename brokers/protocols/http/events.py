"""Routes for one key's events: an append that depends on the key's version, and its history."""

import asyncio
import contextlib
import re
from collections import defaultdict
from typing import Annotated, NamedTuple
from urllib.parse import unquote_to_bytes

import msgspec
from aiohttp import web
from msgspec import Meta

from brokers.access.needs import Needs
from brokers.core.publication import AppendResult, Condition, Publication, partition_of
from brokers.core.reader import History
from brokers.protocols.http import idempotency
from brokers.protocols.http.consume import stored_record
from brokers.protocols.http.errors import PreconditionRequired
from brokers.protocols.http.record_json import to_json
from brokers.protocols.http.replies import Reply
from brokers.protocols.http.route import JSON, TOPIC, Call, Routes
from metadata.topics.topic import Topic
from tierlog.api.events import (
    NO_EVENTS,
    AppendEvents,
    AppendMany,
    AppendOutcome,
    AppendOutcomes,
    EventPage,
    EventsAppended,
    NewEvent,
    VersionConflict,
)
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    Failure,
    Int64,
    Problem,
    Request,
    from_data,
)
from tierlog.errors import Invalid, OutcomeUnknown, TierlogError
from tierlog.records.batch import Batch
from tierlog.records.plain import Record, encode_batch, record_bytes
from tierlog.runtime.tasks import gather

SHARED_SECONDS_MAX = 1
"""How long one append may hold up the reply to the others of its request."""
_VERSION_TAG = re.compile(r'"(-1|0|[1-9][0-9]{0,17})"')
_INLINE_BYTES_MAX, _INLINE_RECORDS_MAX = 16 << 10, 100
"""For less, the way to a thread and back would cost more than the work."""
ROUTES = Routes()


class KeyQuery(Request, frozen=True, kw_only=True):
    key: Annotated[str, Meta(description="Any bytes, percent-encoded")]


class HistoryQuery(KeyQuery, frozen=True, kw_only=True):
    from_version: Annotated[int, Meta(ge=NO_EVENTS, le=2**63 - 1)] = 0
    before_version: Annotated[
        Int64 | None, Meta(description="Gives the records before it, the newest first")
    ] = None
    latest: bool = False
    limit: Annotated[int, Meta(ge=1, le=RECORDS_PER_REQUEST_MAX)] = 1000


class _Append(NamedTuple):
    condition: Condition
    events: list[NewEvent]
    is_small: bool


@ROUTES.add(
    "POST",
    TOPIC + "/events",
    Needs.PRODUCE,
    "Append events to a key that is still at a version. The reply's ETag is the new version",
    AppendEvents,
    reply=EventsAppended,
    query=KeyQuery,
    headers={
        "If-Match": "The version that the key must be at, in quotes",
        "If-None-Match": "* if the key must have no events",
        **idempotency.DESCRIBED,
    },
    statuses={
        412: "The key is at another version, which ETag and `current_version` give",
        428: "Neither If-Match nor If-None-Match was sent",
    },
)
async def append_events(call: Call) -> Reply:
    call.query(KeyQuery)
    key, expected = _key(call), _expected_version(call)
    request, topic = await call.body(AppendEvents), await call.topic()
    number = partition_of(topic, key)
    publication = await _paid_for(call, topic)
    append = _prepare(call, publication, key, expected, request.events)
    stored, version = await _append(call, publication, append)
    if stored:
        return _reply(version, EventsAppended(number, version))
    return _reply(version, Failure(conflict_problem(expected, version)), 412)


@ROUTES.add(
    "POST",
    TOPIC + "/appends",
    Needs.PRODUCE,
    "Make several appends, each to another key and with an outcome of its own",
    AppendMany,
    headers=idempotency.DESCRIBED,
)
async def append_many(call: Call) -> AppendOutcomes:
    appends, topic = (await call.body(AppendMany)).appends, await call.topic()
    by_key = {from_data(each.key) or b"": each for each in appends}
    if len(by_key) < len(appends):
        raise Invalid("a request has one append for each key at most")
    if sum(len(each.events) for each in appends) > RECORDS_PER_REQUEST_MAX:
        raise Invalid(f"a request has {RECORDS_PER_REQUEST_MAX} events at most")
    publication = await _paid_for(call, topic)
    outcomes: dict[bytes, AppendOutcome] = {}
    by_partition = defaultdict[int, list[_Append]](list)
    for key, each in by_key.items():
        try:
            append = _prepare(call, publication, key, each.expected_version, each.events)
            by_partition[partition_of(topic, key)].append(append)
        except TierlogError as error:
            outcomes[key] = _failed(error)
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(SHARED_SECONDS_MAX):
            await gather(
                _append_all(call, publication, *each, outcomes) for each in by_partition.items()
            )
    late = _failed(OutcomeUnknown("it takes longer than the others may wait: repeat it"))
    in_order, over_quota = [outcomes.get(key, late) for key in by_key], publication.over_quota
    if over_quota and all(o.error and o.error.code == over_quota.code for o in in_order):
        raise over_quota
    return AppendOutcomes(in_order)


@ROUTES.add(
    "GET",
    TOPIC + "/events",
    Needs.CONSUME,
    "Read a key's committed records, from both tiers. The reply's ETag is its `version`",
    reply=EventPage,
    query=HistoryQuery,
    headers={"If-None-Match": "A version that the caller has read up to, in quotes"},
    statuses={304: "The key is still at that version"},
)
async def read_history(call: Call) -> Reply | web.Response:
    query, key = call.query(HistoryQuery), _key(call)
    topic = await call.topic()
    number = partition_of(topic, key)
    is_backwards = query.before_version is not None
    if is_backwards and query.latest:
        raise Invalid("give `latest` or `before_version`, not both")
    wanted = (key, query.from_version, query.limit, query.latest, query.before_version)
    found = await call.core.reader.history(call.caller, call.reading, topic, *wanted)
    size_bytes = sum(map(record_bytes, found.records))
    known = _VERSION_TAG.findall(call.request.headers.get("If-None-Match", ""))
    if not (found.more or is_backwards) and str(found.version) in known:
        return web.Response(status=304, headers=_headers(found.version))
    if size_bytes <= _INLINE_BYTES_MAX and len(found.records) <= _INLINE_RECORDS_MAX:
        return _reply(found.version, _page(found, topic, number))
    return _reply(found.version, await call.core.runtime.blocking(_page, found, topic, number))


async def _paid_for(call: Call, topic: Topic) -> Publication:
    """Over a quota, only a repeat can succeed."""
    publication = idempotency.publication(call, topic)
    await publication.pay()
    if publication.over_quota and idempotency.HEADER not in call.request.headers:
        raise publication.over_quota
    return publication


def _prepare(
    call: Call, publication: Publication, key: bytes, expected: int, events: list[NewEvent]
) -> _Append:
    content = msgspec.msgpack.encode([key, expected, events])
    request_id = idempotency.request_id(call, content) or publication.new_request_id()
    condition = Condition(key, expected, request_id, events[-1].value is None)
    return _Append(condition, events, len(content) + len(key) * len(events) <= _INLINE_BYTES_MAX)


async def _append_all(
    call: Call,
    publication: Publication,
    number: int,
    appends: list[_Append],
    outcomes: dict[bytes, AppendOutcome],
) -> None:
    """To one partition: first all that can share a batch, and then the others one by one."""

    async def alone(append: _Append) -> None:
        key, expected, *_ = append.condition
        try:
            stored, version = await _append(call, publication, append)
        except TierlogError as error:
            outcomes[key] = _failed(error)
        else:
            conflict = None if stored else conflict_problem(expected, version)
            outcomes[key] = AppendOutcome(version=version if stored else None, error=conflict)

    if len(small := [each for each in appends if each.is_small]) > 1:
        parts = [(each.condition, len(each.events)) for each in small]
        # Perhaps only one of them is at fault.
        with contextlib.suppress(TierlogError):
            batch = _encode(small, call.core.runtime.clock.now_ms())
            for key, version in (await publication.append_together(number, parts, batch)).items():
                outcomes[key] = AppendOutcome(version=version)
    await gather(alone(each) for each in appends if each.condition.key not in outcomes)


async def _append(call: Call, publication: Publication, append: _Append) -> AppendResult:
    now_ms = call.core.runtime.clock.now_ms()
    if append.is_small:
        batch = _encode([append], now_ms)
    else:
        # The body has the key once, and the batch has it in every record.
        await call.memory.grow(2 * len(append.condition.key) * len(append.events), finishing=True)
        async with call.memory.turn:
            batch = await call.core.runtime.blocking(_encode, [append], now_ms)
    return await publication.append_if(append.condition, batch)


def _key(call: Call) -> bytes:
    """From the query as it was sent: aiohttp would replace the bytes that are not UTF-8."""
    pairs = (part.partition("=") for part in call.request.raw_path.partition("?")[2].split("&"))
    given = [text for name, _, text in pairs if name == "key"]
    if len(given) != 1:
        raise Invalid("bad query: give `key` once")
    return unquote_to_bytes(given[0].replace("+", " ").encode(errors="surrogateescape"))


def _expected_version(call: Call) -> int:
    headers = call.request.headers
    match, none_match = headers.getall("If-Match", []), headers.getall("If-None-Match", [])
    if len(match) == 1 and not none_match and (tag := _VERSION_TAG.fullmatch(match[0])):
        return int(tag[1])
    if none_match == ["*"] and not match:
        return NO_EVENTS
    raise (Invalid if match or none_match else PreconditionRequired)(
        'send either If-Match with one version in quotes, as in If-Match: "41", '
        "or If-None-Match: * for a key with no events"
    )


def _encode(appends: list[_Append], now_ms: int) -> Batch:
    return encode_batch(
        event_record(condition.key, event, now_ms)
        for condition, events, _ in appends
        for event in events
    )


def event_record(key: bytes, event: NewEvent, now_ms: int) -> Record:
    return Record(
        key,
        from_data(event.value),
        [(header.key, from_data(header.value)) for header in event.headers],
        now_ms if event.timestamp_ms is None else event.timestamp_ms,
    )


def _page(found: History, topic: Topic, number: int) -> EventPage:
    records = [stored_record(record, number) for record in found.records]
    return EventPage(records=records, version=found.version, more=found.more, topic_id=topic.id)


def _failed(error: TierlogError) -> AppendOutcome:
    return AppendOutcome(error=Problem(error.code, str(error)))


def conflict_problem(expected: int, version: int, which: str = "the key") -> Problem:
    message = f"{which} {_state(version)}, and the append expects that it {_state(expected)}"
    return Problem(VersionConflict.code, message, version)


def _state(version: int) -> str:
    return "has no events" if version == NO_EVENTS else f"is at version {version}"


def _reply(version: int, body: msgspec.Struct, status: int = 200) -> Reply:
    return Reply(to_json(body), JSON, status, _headers(version))


def _headers(version: int) -> dict[str, str]:
    """A cache on the way would keep what has been erased."""
    return {"ETag": f'"{version}"', "Cache-Control": "no-store"}
