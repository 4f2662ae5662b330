"""A topic as server-sent events. An event's id holds the reader's place in every partition."""

import asyncio
import contextlib
import re
from typing import Annotated, Literal

import msgspec
from aiohttp import web

from brokers.access.needs import Needs
from brokers.memory.pool import NoRoom
from brokers.protocols.http.consume import committed_page
from brokers.protocols.http.record_json import Body, to_json
from brokers.protocols.http.replies import in_time, lasting, send
from brokers.protocols.http.route import TOPIC, Call, Routes
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.errors import Throttled
from tierlog.api.messages import Failure, Int64, Problem, Request
from tierlog.errors import Invalid, OffsetOutOfRange, TierlogError
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import gather

EVENT_STREAM = "text/event-stream"
PARTITIONS_MAX = 100
QUIET_SECONDS_MAX = 5
"""A comment after this long keeps proxies from hanging up, and shows that the reader has gone."""

_THROTTLED_SECONDS = 1
_RECORDS_AT_ONCE = 2000
_EVENT_ID = re.compile(r"([\w-]+)((?:/[0-9]{1,9}:[0-9]{1,18})+)")
ROUTES = Routes()


class StreamQuery(Request, frozen=True, kw_only=True):
    start: Literal["earliest", "latest"] | None = None
    time_ms: Int64 | None = None
    partitions: Annotated[str, msgspec.Meta(pattern=r"^[0-9]{1,9}(,[0-9]{1,9})*$")] | None = None


@ROUTES.add(
    "GET",
    TOPIC + "/stream",
    Needs.CONSUME,
    "Follow a topic as server-sent events",
    reply=EVENT_STREAM,
    query=StreamQuery,
    headers={"Last-Event-ID": "Resume after this event, whatever the query says of the start."},
)
async def follow_topic(call: Call) -> web.StreamResponse:
    with lasting(call):
        stream = _Stream(call, await call.topic(), call.query(StreamQuery))
        await stream.find_start()
        return await stream.serve()


class _Stream:
    def __init__(self, call: Call, topic: Topic, query: StreamQuery) -> None:
        self._call = call
        self._reader = call.core.reader
        self._topic = topic
        self._query = query
        self._next: dict[int, int] = {}
        self._waits: dict[int, asyncio.Task[None]] = {}
        self._response = web.StreamResponse(
            headers={
                "Content-Type": EVENT_STREAM,
                "Cache-Control": "no-store",
                "X-Accel-Buffering": "no",
            }
        )

    async def find_start(self) -> None:
        query, resumed, caller = self._query, self._resumed(), self._call.caller
        if query.start and query.time_ms is not None:
            raise Invalid("give `start` or `time_ms`, not both")

        async def first(number: int) -> int:
            start, stable, end = await self._reader.offsets(caller, self._topic, number)
            if resumed:
                # A partition that the id lacks was added since, and all of it is news.
                offset = resumed.get(number, start)
                if not start <= offset <= end:
                    raise OffsetOutOfRange(
                        f"partition {number} has offsets {start} to {end}, and not {offset}"
                    )
                return offset
            if query.time_ms is not None:
                return await self._reader.offset_at(caller, self._topic, number, query.time_ms)
            return start if query.start == "earliest" else stable

        numbers = self._numbers()
        self._next = dict(zip(numbers, await gather(map(first, numbers)), strict=True))

    async def serve(self) -> web.StreamResponse:
        try:
            await self._response.prepare(self._call.request)
            await self._write(b"retry: 1000\nid: %b\n\n" % self._event_id())
            while self._call.core.listening.ready():
                await self._send_what_comes()
        except TierlogError as error:
            failure = msgspec.json.encode(Failure(Problem(error.code, str(error))))
            with contextlib.suppress(ConnectionError):
                await self._write(b"event: failure\ndata: %b\n\n" % failure)
        except ConnectionError:
            pass
        finally:
            for wait in self._waits.values():
                wait.cancel()
            await asyncio.gather(*self._waits.values(), return_exceptions=True)
        return self._response

    async def _send_what_comes(self) -> None:
        await self._notice_changes()
        for number in self._next.keys() - self._waits.keys():
            # It keeps no records, so a slow reader of many partitions costs one page.
            news = self._reader.wait_for(self._call.caller, self._topic, number, self._next[number])
            self._waits[number] = asyncio.create_task(news)
        done, _ = await asyncio.wait(
            self._waits.values(), timeout=QUIET_SECONDS_MAX, return_when=asyncio.FIRST_COMPLETED
        )
        if not done:
            await self._write(b":\n\n")
        for number in [number for number, wait in self._waits.items() if wait in done]:
            self._waits.pop(number).result()
            try:
                await self._send_page(number)
            except (Throttled, NoRoom):
                self._call.release()
                await asyncio.sleep(_THROTTLED_SECONDS)

    async def _notice_changes(self) -> None:
        self._call.confirm()
        topic = await self._call.topic()
        if topic.id != self._topic.id:
            raise UnknownTopic(f"topic {topic.name!r} was deleted")
        self._topic = topic
        for number in self._numbers():
            if number not in self._next:
                offsets = await self._reader.offsets(self._call.caller, topic, number)
                self._next[number] = offsets.start

    async def _send_page(self, number: int) -> None:
        page = await committed_page(
            self._call, self._topic, number, self._next[number], _RECORDS_AT_ONCE
        )
        self._call.confirm()
        # Only this partition's place differs between the ids of a page.
        del self._next[number]
        others = self._event_id()
        events: Body = []
        for record in page.records:
            events.append(b"id: %b/%d:%d\ndata: " % (others, number, record.offset + 1))
            events += *to_json(record), b"\n\n"
        self._next[number] = page.next_offset
        del page
        events = events or [b"id: %b\n\n" % self._event_id()]
        await send(self._call, events, self._write)

    async def _write(self, data: Buffer) -> None:
        await in_time(self._call, self._response.write(data))

    def _numbers(self) -> list[int]:
        listed = self._query.partitions
        numbers = {*map(int, listed.split(","))} if listed else range(self._topic.partitions)
        if len(numbers) > PARTITIONS_MAX:
            raise Invalid(
                f"a stream follows {PARTITIONS_MAX} partitions at most: list `partitions`"
            )
        return [self._topic.partition(number).number for number in sorted(numbers)]

    def _event_id(self) -> bytes:
        places = "".join([f"/{number}:{offset}" for number, offset in self._next.items()])
        return (self._topic.id + places).encode()

    def _resumed(self) -> dict[int, int]:
        if not (text := self._call.request.headers.get("Last-Event-ID")):
            return {}
        if not (match := _EVENT_ID.fullmatch(text)):
            raise Invalid("Last-Event-ID is not the id of an event")
        if match[1] != self._topic.id:
            raise UnknownTopic(
                "Last-Event-ID is from another topic, or an earlier one of this name"
            )
        return {int(n): int(at) for n, at in re.findall(r"/([0-9]+):([0-9]+)", match[2])}
