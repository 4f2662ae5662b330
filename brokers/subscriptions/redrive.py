"""Sending a subscription's dead letters back to it, a step at a time, from any broker.

Each partition's cursor stores how far it has taken the letters, in one change with those that it
takes. So no broker and no client has to remember anything, and any step may be repeated.
"""

from collections import defaultdict
from collections.abc import Awaitable

from brokers.access.caller import Caller
from brokers.access.needs import Needs
from brokers.ownership.catalog import Catalog
from brokers.ownership.router import Router
from brokers.subscriptions import calls
from brokers.subscriptions.calls import Letters, Place, all_done
from brokers.subscriptions.letters import LetterReader, origin_of
from cursor.subscriptions.changes import LetterLog
from cursor.subscriptions.definition import Definition
from cursor.subscriptions.redriven import Taken
from metadata.topics.topic import Mirrored, Topic
from tierlog import formats
from tierlog.api.subscriptions import Redrive, RedriveStep
from tierlog.errors import Invalid, OffsetOutOfRange, Unavailable
from tierlog.runtime.tasks import each_of, gather, outcomes

LETTERS_PER_STEP_MAX = 5000
_PAGES_PER_STEP_MAX = 32

_Marks = list[dict[LetterLog, int]]
"""For each of the subscription's partitions, the next letter that it would take."""


class Redrives:
    def __init__(self, router: Router, topics: Catalog, reader: LetterReader) -> None:
        self._ask = router.ask_owner
        self._topics = topics
        self._reader = reader

    async def step(
        self, caller: Caller, topic: Topic, definition: Definition, wanted: Redrive
    ) -> RedriveStep:
        holder = await self._holder(caller, topic, definition)
        places = Place.all(topic, definition)
        numbers = range(holder.partitions)
        spans = await each_of(numbers, lambda n: self._reader.logs.offsets(holder, n), gather)
        until = [each.stable for each in spans] if wanted.until is None else wanted.until
        marks = [dict(each) for each in await each_of(places, self._marks, gather)]
        for number, (start, stable, _), end in zip(numbers, spans, until, strict=False):
            log = LetterLog(holder.id, number, holder.name)
            first = max(start, min(each.get(log, 0) for each in marks))
            if first < min(end, stable):
                limit = min(wanted.limit or LETTERS_PER_STEP_MAX, LETTERS_PER_STEP_MAX)
                span = range(first, min(end, stable))
                taken = await self._send(await self._read(places, marks, holder, log, span, limit))
                return RedriveStep(**taken._asdict(), until=until, more=True)
        return RedriveStep(sent=0, skipped=0, full=False, until=until, more=False)

    async def _holder(self, caller: Caller, topic: Topic, definition: Definition) -> Topic:
        formats.require(2, self._reader.context.format.current, "a redrive")
        if topic.mirror:
            raise Mirrored.of(topic)
        if not (name := definition.settings.dead_letter_topic):
            raise Invalid(f"subscription {definition.name!r} has no dead-letter topic")
        # Its consumers will get what that topic holds.
        caller.require(Needs.CONSUME, topic.namespace, name)
        return await self._topics.find(topic.namespace, name)

    def _marks(self, place: Place) -> Awaitable[list[tuple[LetterLog, int]]]:
        return self._ask(place.log, calls.LETTER_MARKS, place)

    async def _read(
        self,
        places: list[Place],
        marks: _Marks,
        holder: Topic,
        log: LetterLog,
        span: range,
        limit: int,
    ) -> list[Letters]:
        """Also for the partitions that have none, or the next step would read the same again."""
        found: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
        topic, name, offset = places[0].topic, places[0].name, span.start
        for _ in range(_PAGES_PER_STEP_MAX):
            if offset >= span.stop or not limit:
                break
            try:
                async with self._reader.page(holder, log.number, offset) as page:
                    offset = min(page.end_offset, span.stop)
                    for letter in page.records:
                        if letter.offset >= offset or not limit:
                            offset = min(offset, letter.offset)
                            break
                        origin = origin_of(letter, topic, name)
                        if origin and letter.offset >= marks[origin.partition].get(log, 0):
                            found[origin.partition].append((origin.offset, letter.offset))
                            limit -= 1
            except OffsetOutOfRange as error:
                raise Unavailable(f"dead letters have just expired: {error}") from error
        return [Letters(place, log, offset, found[place.number]) for place in places]

    async def _send(self, shares: list[Letters]) -> Taken:
        def ask(letters: Letters) -> Awaitable[Taken]:
            return self._ask(letters.place.log, calls.REDRIVE, letters)

        sent, skipped, full = zip(*all_done(await each_of(shares, ask, outcomes)), strict=True)
        return Taken(sum(sent), sum(skipped), any(full))
