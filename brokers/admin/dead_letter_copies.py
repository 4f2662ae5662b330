"""Finding a key's copies among dead letters, so that its erasure covers them."""

import contextlib
from typing import NamedTuple

from brokers.ownership.catalog import Catalog
from brokers.ownership.routing import Logs
from brokers.subscriptions.definitions import Definitions
from cursor.subscriptions.routing import last_header
from metadata.store import Store
from metadata.topics.dead_letters import ORIGIN_HEADER, load_holder_ids
from metadata.topics.topic import Topic, UnknownTopic
from tierlog.api.events import NO_EVENTS
from tierlog.errors import Invalid

HOLDERS_MAX = 256
_RECORDS_PER_PAGE = 1000


class Holder(NamedTuple):
    topic: Topic
    origins: tuple[str, ...]
    """The names under which the letters that count say where they came from."""


class Letters(NamedTuple):
    last_offset: int
    among_others: bool
    """The key has records there that are no such letters."""


async def find_holders(
    store: Store, catalog: Catalog, definitions: Definitions, source: Topic
) -> list[Holder]:
    """Its dead-letter topics, then theirs, and so on."""
    topics, origins = [source], dict[str, tuple[str, ...]]()
    for topic in topics:
        for holder in await _direct_holders(store, catalog, definitions, topic):
            if holder.id == source.id:
                continue
            if holder.id not in origins:
                topics.append(holder)
            origins[holder.id] = (*origins.get(holder.id, ()), topic.name, *topic.former_names)
        if len(origins) > HOLDERS_MAX:
            raise Invalid(f"an erasure covers {HOLDERS_MAX} dead-letter topics at most")
    return [Holder(topic, origins[topic.id]) for topic in topics[1:]]


async def find_letters(logs: Logs, holder: Holder, key: bytes) -> Letters:
    """A dead-letter topic may be shared with a topic where the same key means somebody else."""
    last_offset, among_others, start = NO_EVENTS, False, 0
    wanted = {name.encode() for name in holder.origins}
    while True:
        page = await logs.history(holder.topic, key, start, _RECORDS_PER_PAGE)
        for record in page.records:
            if last_header(record.headers, ORIGIN_HEADER) in wanted:
                last_offset = record.offset
            else:
                among_others = True
        if not page.more:
            return Letters(last_offset, among_others)
        start = page.version + 1


async def _direct_holders(
    store: Store, catalog: Catalog, definitions: Definitions, source: Topic
) -> list[Topic]:
    """The release before format 2 noted none, so settings and the default name count too."""
    noted = (catalog.by_id.get(each) for each in await load_holder_ids(store, source))
    found = {topic.id: topic for topic in noted if topic}
    current = await definitions.current(source.id)
    for name in {each.settings.dead_letter_topic for each in current} - {""}:
        with contextlib.suppress(UnknownTopic):
            topic = await catalog.find(source.namespace, name)
            found[topic.id] = topic
    for topic in catalog.all(source.namespace):
        by_name = topic.name.startswith(f"{source.name}-") and topic.name.endswith("-DLQ")
        if by_name and topic.settings.indexes_keys:
            found[topic.id] = topic
    return [found[each] for each in sorted(found)]
