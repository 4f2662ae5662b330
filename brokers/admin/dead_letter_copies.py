"""Finding a key's copies among dead letters, so that its erasure covers them.

A dead-letter topic may be shared with a topic where the same key means somebody else. So a letter
counts only if it names the source among the topics that it has come through.
"""

import contextlib
from collections.abc import Mapping
from typing import NamedTuple

from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from brokers.subscriptions.definitions import Definitions
from metadata.store import Store
from metadata.topics.dead_letters import ORIGIN_HEADER, load_holder_ids, load_second_letter_revision
from metadata.topics.deleted import list_deleted
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.events import NO_EVENTS
from tierlog.errors import Invalid
from tierlog.records.headers import Headers, PackedHeaders, has_header, last_header

HOLDERS_MAX = 256
_RECORDS_PER_PAGE = 1000


class Holder(NamedTuple):
    topic: Topic
    is_deleted: bool
    feeders: tuple[str, ...]
    """The names of the source's other dead-letter topics whose own letters come here."""
    second_letters: int = 0
    """It rises whenever a redriven message may have got another letter on the way here."""


class Letters(NamedTuple):
    last_offset: int
    among_others: bool
    """The key has records there that are no such letters."""
    in_doubt: bool
    """Some name only a feeder, as a letter's letter did before format 2, and may be anyone's."""


def names_of(topic: Topic) -> tuple[str, ...]:
    return topic.name, *topic.former_names


async def find_holders(
    store: Store, catalog: Catalog, definitions: Definitions, source: Topic
) -> list[Holder]:
    """Its dead-letter topics, then theirs, and so on. A deleted one may yet be brought back."""
    deleted = {each.topic.id: each.topic for each in await list_deleted(store, source.namespace)}
    topics, feeders = [source], dict[str, tuple[str, ...]]()
    revision = 0
    for topic in topics:
        revision = max(revision, await load_second_letter_revision(store, topic))
        for holder in await _direct_holders(store, catalog, definitions, deleted, topic):
            if holder.id == source.id:
                continue
            if holder.id not in feeders:
                topics.append(holder)
            names = () if topic is source else names_of(topic)
            feeders[holder.id] = (*feeders.get(holder.id, ()), *names)
        if len(feeders) > HOLDERS_MAX:
            raise Invalid(f"an erasure covers {HOLDERS_MAX} dead-letter topics at most")
    return [Holder(each, each.id in deleted, feeders[each.id], revision) for each in topics[1:]]


async def find_letters(logs: Logs, source: Topic, holder: Holder, key: bytes) -> Letters:
    last_offset, among_others, in_doubt, start = NO_EVENTS, False, False, 0
    ours, feeders = (
        {name.encode() for name in each} for each in (names_of(source), holder.feeders)
    )
    while True:
        page = await logs.history(holder.topic, key, start, _RECORDS_PER_PAGE)
        for record in page.records:
            if any(has_header(record.headers, ORIGIN_HEADER, name) for name in ours):
                last_offset = record.offset
            else:
                among_others = True
                in_doubt |= _first_origin(record.headers) in feeders
        if not page.more:
            return Letters(last_offset, among_others, in_doubt)
        start = page.version + 1


def _first_origin(headers: Headers) -> bytes | None:
    if isinstance(headers, PackedHeaders):
        return last_header(headers, ORIGIN_HEADER)  # Too many to go through; it errs towards doubt.
    return next((value for name, value in headers if name == ORIGIN_HEADER), None)


async def _direct_holders(
    store: Store,
    catalog: Catalog,
    definitions: Definitions,
    deleted: Mapping[str, Topic],
    source: Topic,
) -> list[Topic]:
    """The release before format 2 noted none, so settings and the default name count too."""
    ids = await load_holder_ids(store, source)
    noted = (catalog.by_id.get(each) or deleted.get(each) for each in ids)
    found = {topic.id: topic for topic in noted if topic}
    current = await definitions.current(source.id)
    for name in {each.settings.dead_letter_topic for each in current} - {""}:
        with contextlib.suppress(UnknownTopic):
            topic = await catalog.find(source.namespace, name)
            found[topic.id] = topic
    for topic in (*catalog.all(source.namespace), *deleted.values()):
        if topic.name.startswith(f"{source.name}-") and topic.name.endswith("-DLQ"):
            found[topic.id] = topic
    return [found[each] for each in sorted(found)]
