"""Reads what is left of a range of a partition's offsets."""

from collections.abc import Iterator

from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    PartitionOffsets,
    RecordPage,
    StoredRecord,
    TopicSummary,
)
from tierlog.api.paths import partition_path
from tierlog.client.connection import Connection
from tierlog.errors import OffsetOutOfRange


def read_pages(
    connection: Connection,
    topic: TopicSummary,
    partition: int,
    offsets: range,
    limit: int = RECORDS_PER_REQUEST_MAX,
) -> Iterator[list[StoredRecord]]:
    """Committed records, at most `limit` at a time. It ends early at an open transaction."""
    path, offset, end = partition_path(topic.name, partition), offsets.start, offsets.stop
    while offset < end:
        query = {"offset": offset, "limit": limit}
        try:
            page = connection.get(f"{path}/records", RecordPage, query, topic_id=topic.id)
        except OffsetOutOfRange:
            start = connection.get(f"{path}/offsets", PartitionOffsets, topic_id=topic.id).start
            if start <= offset:
                raise
            offset = start
            continue
        yield [record for record in page.records if record.offset < end]
        offset, end = page.next_offset, min(end, page.end_offset)
