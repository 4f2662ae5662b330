"""A topic as a broker serves it over HTTP: the hot tail to read, and the end to write to."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import pyarrow as pa

from spark_tiered_reader.ca_file import CaFile
from tierlog.api.messages import TopicSummary
from tierlog.api.offsets import TopicOffsets
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.errors import Invalid, NotFound, OffsetOutOfRange, Unavailable
from tierlog.schemas.source import AddedSchema
from tierlog.schemas.topic import TopicSchema

RETRY_SECONDS = 60
"""Long enough for a partition to find a new owner."""
BATCH_BYTES_MAX = 1 << 20
_STALLS_MAX = 12


class Tail(NamedTuple):
    topic_id: str
    offsets: list[tuple[int, int]]
    """Of each partition in order: its first offset and its last stable one."""
    origins: tuple[str, ...] = ()


class Target(NamedTuple):
    topic_id: str
    partitions: int
    batch_bytes: int


class _Arrival(msgspec.Struct):
    offset: int | None


@dataclass(frozen=True, slots=True)
class BrokerTopic:
    connection: Connection
    path: str

    @classmethod
    def of(
        cls, url: str, namespace: str, topic: str, token: str | None, ca_file: str | None
    ) -> "BrokerTopic":
        travelling = CaFile.of(ca_file) if ca_file else None
        broker = cls(Connection(url, namespace, token, travelling), topic_path(topic))
        # One try, so that a wrong address fails now and not after a minute of retries.
        broker.connection.request("GET", "/healthz")
        return broker

    def tail(self) -> Tail:
        reply = msgspec.json.decode(self._get("/offsets"), type=TopicOffsets)
        offsets = [(part.start, part.stable) for part in reply.partitions]
        return Tail(reply.topic_id, offsets, reply.origins)

    def schema(self) -> TopicSchema | None:
        try:
            return TopicSchema.decode(self._get("/schema"), f"the schema at {self.path}")
        except NotFound:
            return None

    def latest_schema_id(self) -> int | None:
        """Of the subject TOPIC-value."""
        registry = f"/registry/namespaces/{self.connection.namespace}"
        path = f"{registry}/subjects/{self.path.rpartition('/')[2]}-value/versions/latest"
        reply = self.connection.run(
            lambda session: session.retrying(lambda: session.request("GET", path, accept=(404,))),
            RETRY_SECONDS,
        )
        found = reply.status != 404
        return msgspec.json.decode(reply.content, type=AddedSchema).id if found else None

    def rows(
        self, topic_id: str, number: int, offsets: range, skip_expired: bool
    ) -> Iterator[pa.RecordBatch]:
        """The committed rows among `offsets`, wherever they lie by now."""
        start, stalls = offsets.start, 0
        while start < offsets.stop:
            query = {"topic_id": topic_id, "start": start, "end": offsets.stop}
            try:
                page = pa.ipc.open_stream(self._get(f"/partitions/{number}/arrow", query))
            except OffsetOutOfRange:
                if not skip_expired or (earliest := self.tail().offsets[number][0]) <= start:
                    raise
                start = earliest
                continue
            if "arrival" not in page.schema.names:
                raise Invalid("the broker is older than this reader: upgrade the servers first")
            yield from page
            next_offset = int(page.schema.metadata[b"next_offset"])
            stalls = stalls + 1 if next_offset <= start else 0
            if stalls > _STALLS_MAX:
                raise Unavailable(f"partition {number} does not reach offset {offsets.stop}")
            start = max(start, next_offset)

    def first_arrival(self, topic_id: str, number: int, start: int, time_us: int) -> int | None:
        """The first hot offset from `start` on that arrived at the time or later, or the end.
        None if `start` is no longer hot."""
        query = {"topic_id": topic_id, "start": start, "time_ms": -(-time_us // 1000)}
        reply = self._get(f"/partitions/{number}/arrival", query)
        return msgspec.json.decode(reply, type=_Arrival).offset

    def target(self) -> Target:
        topic = msgspec.json.decode(self._get(""), type=TopicSummary)
        limit = int(topic.config.get("max.message.bytes", BATCH_BYTES_MAX))
        return Target(topic.id, topic.partitions, min(limit, BATCH_BYTES_MAX))

    def _get(self, path: str, query: dict[str, object] | None = None) -> bytes:
        return self.connection.request("GET", self.path + path, query, retry_seconds=RETRY_SECONDS)
