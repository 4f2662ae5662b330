"""A sample of a topic's values, from all of its history and not only its start."""

from collections.abc import Iterator
from itertools import pairwise

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX, StoredRecord, TopicDetail, from_data
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog_cli.pages import read_pages

SAMPLE_BYTES_MAX = 64 << 20
_PLACES_MAX = 50
_NULL_BYTES = 100
"""What a null value counts as, so that a search among tombstones ends."""


def sample_values(connection: Connection, name: str, count: int) -> Iterator[tuple[str, bytes]]:
    """About `count` values that are not null, each after the words for its position."""
    topic = connection.get(topic_path(name), TopicDetail)
    used = [state for state in topic.partition_states if state.start_offset < state.end_offset]
    total = sum(state.end_offset - state.start_offset for state in used)
    places_max = min(_PLACES_MAX, count)
    chosen = used if total <= count else used[:: -(-len(used) // places_max)]
    total = sum(state.end_offset - state.start_offset for state in chosen)
    for index, state in enumerate(chosen):
        offsets = range(state.start_offset, state.end_offset)
        wanted = -(-count * len(offsets) // total)
        places = 1 if wanted >= len(offsets) else max(1, places_max * len(offsets) // total)
        each = -(-wanted // places)
        bytes_max = SAMPLE_BYTES_MAX * len(offsets) // total // places
        # The partitions take turns along the history, from its very start to its very end.
        turns = places * len(chosen)
        last_start = max(0, len(offsets) - each)
        starts = [last_start * at // max(1, turns - 1) for at in range(index, turns, len(chosen))]
        for start, stop in pairwise([*starts, len(offsets)]):
            limit = min(each, RECORDS_PER_REQUEST_MAX)
            pages = read_pages(connection, topic, state.partition, offsets[start:stop], limit)
            yield from _first(pages, each, bytes_max)


def _first(
    pages: Iterator[list[StoredRecord]], count: int, bytes_max: int
) -> Iterator[tuple[str, bytes]]:
    for page in pages:
        for record in page:
            if (value := from_data(record.value)) is not None:
                yield f"offset {record.offset} of partition {record.partition}", value
                count -= 1
            bytes_max -= len(value) if value else _NULL_BYTES
            if count <= 0 or bytes_max < 0:
                return
