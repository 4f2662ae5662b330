"""Reading a message by its id or its place, and finding ids."""

import base64
import json
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from aiohttp import web
from pyroaring import BitMap64

from brokers.access.needs import Needs
from brokers.protocols.pulsar.frames import split_entry
from brokers.protocols.pulsar.messages import Message, ShownMetadata, text_of
from brokers.protocols.pulsar.producer import LEDGER
from brokers.protocols.pulsar.schemas import by_id
from brokers.protocols.pulsar_admin.call import SUBSCRIPTION, TOPIC, AdminCall, Table
from brokers.protocols.pulsar_admin.entries import Entries
from cursor.subscriptions.changes import unpack
from tierlog.errors import Invalid, NotFound
from tierlog.records.pulsar.page import Entry, Style

ROUTES = Table()
POSITION_MAX = 10_000
"""How many entries one request may count through."""
_LATEST_POSITION_MAX = 100
_FRAME_BYTES_MAX = 2**31 - 1
_TIME_MS_MAX = 253_402_300_799_999
_PLAIN = bytes(range(0x21, 0x7F))


@ROUTES.add("GET", TOPIC + "/lastMessageId", Needs.CONSUME)
async def show_last_id(call: AdminCall) -> object:
    return await Entries(call, *await call.one_partition()).last_id()


@ROUTES.add("GET", TOPIC + "/messageid/{timestamp}", Needs.CONSUME)
async def find_id_by_time(call: AdminCall) -> object:
    """The first entry from that time on, or else the id that the next will get."""
    topic, number = await call.one_partition()
    entries, time_ms = Entries(call, topic, number), max(0, call.number("timestamp"))
    offset = await call.core.reader.offset_at(call.caller, topic, number, time_ms)
    entry = await entries.nth(offset, 1, BitMap64())
    return entries.id_of(entry.first if entry else offset)


@ROUTES.add("GET", TOPIC + "/ledger/{ledger}/entry/{entry}", Needs.CONSUME)
async def read_by_id(call: AdminCall) -> object:
    entries, offset = Entries(call, *await call.one_partition()), call.number("entry")
    entry = await entries.nth(offset, 1, BitMap64()) if call.number("ledger") == LEDGER else None
    return await _reply(call, entries, entry if entry and entry.first == offset else None)


@ROUTES.add("GET", TOPIC + "/examinemessage", Needs.CONSUME, "initialPosition", "messagePosition")
async def read_by_position(call: AdminCall) -> object:
    entries, query = Entries(call, *await call.one_partition()), call.request.query
    is_earliest = query.get("initialPosition") == "earliest"
    most = POSITION_MAX if is_earliest else _LATEST_POSITION_MAX
    count = position(call, "messagePosition", most) if "messagePosition" in query else 1
    if is_earliest:
        return await _reply(call, entries, await entries.nth(0, count, BitMap64()))
    found = await entries.last_before((await entries.bounds()).stop)
    while found and (count := count - 1):
        found = await entries.last_before(found[1].first)
    return await _reply(call, entries, found[1] if found else None)


@ROUTES.add("GET", SUBSCRIPTION + "/position/{position}", Needs.CONSUME)
async def peek(call: AdminCall) -> object:
    topic, number = await call.one_partition()
    acks = (await call.core.subscriptions.acks(topic, await call.definition(topic)))[number]
    entries, count = Entries(call, topic, number), position(call, "position", POSITION_MAX)
    return await _reply(call, entries, await entries.nth(acks.floor, count, unpack(acks.beyond)))


def position(call: AdminCall, name: str, most: int) -> int:
    if not 1 <= (count := call.number(name)) <= most:
        raise Invalid(f"{name} is from 1 to {most}")
    return count


def iso_time(time_ms: int) -> str:
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time_ms)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


async def _reply(call: AdminCall, entries: Entries, entry: Entry | None) -> web.Response:
    """The body is the entry's payload, and the headers are its metadata."""
    page, offsets = await entries.whole(entry) if entry else (None, BitMap64())
    if not (entry and page and offsets):
        raise NotFound("there is no such message")
    history, style = await call.core.schemas.pulsar.history(entries.topic), Style(0)
    style.framings = by_id(history.framings())
    limits = _FRAME_BYTES_MAX, _FRAME_BYTES_MAX
    written = await call.core.runtime.blocking(page.write, style, offsets, BitMap64(), 0, *limits)
    _, metadata, payload = split_entry(written.frames[4:])
    headers = _headers(ShownMetadata.FromString(metadata))
    headers["X-Pulsar-Message-ID"] = f"{LEDGER}:{entry.first}"
    return web.Response(body=bytes(payload), headers=headers)


def _headers(metadata: Message) -> dict[str, str]:
    """Whatever a producer has sent, each is printable ASCII."""
    properties = {text_of(each.key): text_of(each.value) for each in metadata.properties}
    found = {
        "PROPERTY": json.dumps(properties),
        "producer-name": quote(metadata.producer_name, safe=_PLAIN),
        "sequence-id": str(metadata.sequence_id),
    }
    times = (
        ("publish-time", metadata.publish_time),
        ("event-time", metadata.event_time),
        ("deliver-at-time", metadata.deliver_at_time),
    )
    found |= {name: iso_time(time_ms) for name, time_ms in times if 0 < time_ms <= _TIME_MS_MAX}
    if metadata.HasField("batch_size"):
        found["num-batch-message"] = str(metadata.batch_size)
    if metadata.null_value:
        found["null-value"] = "true"
    if metadata.HasField("key"):
        key = metadata.key
        is_plain = key == key.strip() and not key.translate(None, _PLAIN + b" ")
        found["partition-key"] = key.decode() if is_plain else base64.b64encode(key).decode()
        found["partition-key-b64-encoded"] = str(metadata.key_is_base64 or not is_plain).lower()
    binary = ("ordering-key", metadata.ordering_key), ("schema-version", metadata.schema_version)
    found |= {f"Base64-{name}": base64.b64encode(data).decode() for name, data in binary if data}
    return {f"X-Pulsar-{name}": text for name, text in found.items()}
