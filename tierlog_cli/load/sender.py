"""Sends a stream of records in batches, so that a retry stores nothing twice."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from metadata.topics.settings import parse_settings
from tierlog.api.limits import (
    BATCH_BYTES_MAX,
    BATCH_OVERHEAD_BYTES,
    RECORD_OVERHEAD_BYTES,
)
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    NewRecord,
    Produce,
    Produced,
    Producer,
    TopicDetail,
    to_data,
)
from tierlog.api.partitioner import partition_for
from tierlog.api.paths import topic_path
from tierlog.client.connection import REPLY_SECONDS, Connection
from tierlog.client.sequencing import Sequencer
from tierlog.errors import Forbidden, Invalid, NotFound, OutcomeUnknown, Unauthenticated
from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.text import BadLine
from tierlog_cli.load.checkpoints import Attempt
from tierlog_cli.load.doubt import content_of, is_among
from tierlog_cli.load.tracker import Tracker
from tierlog_cli.pages import read_pages

if TYPE_CHECKING:
    from tierlog.client.session import Session

_SETTINGS = ("max.message.bytes", "message.timestamp.type")
"""The others may be those of a later release."""
_PENDING_BYTES_MAX = 32 << 20
"""For all partitions together."""
_PENDING_RECORD_BYTES = 512
"""What a waiting record costs besides its key and value."""


@dataclass(slots=True)
class _Batch:
    records: list[InputRecord] = field(default_factory=list)
    size_bytes: int = BATCH_OVERHEAD_BYTES


class Sender:
    def __init__(self, connection: Connection, topic: str, retry_seconds: float) -> None:
        self.stored = 0
        self.in_doubt = 0
        self.last_stored_line = 0
        self.tracker: Tracker | None = None
        """Is told of each batch, before and after."""
        self._connection = connection
        self._retry_seconds = retry_seconds
        self._path = topic_path(topic)
        self.topic = connection.call("GET", self._path, TopicDetail)
        self._partitions = self.topic.partitions
        self._ends = {state.partition: state.end_offset for state in self.topic.partition_states}
        settings = parse_settings({k: v for k, v in self.topic.config.items() if k in _SETTINGS})
        self.keeps_timestamps = settings.timestamp_type == "CreateTime"
        self._batch_bytes_max = min(BATCH_BYTES_MAX, settings.max_message_bytes)
        self._sequencer = Sequencer()
        producer_id = connection.run(self._sequencer.first_id, retry_seconds)
        self._keyless_partition = producer_id % self._partitions
        self._pending: defaultdict[int, _Batch] = defaultdict(_Batch)
        self._pending_bytes = 0

    def schema(self) -> bytes | None:
        """The topic's, as its route gives it."""
        path = f"{self._path}/schema"
        try:
            return self._connection.request("GET", path, retry_seconds=self._retry_seconds)
        except NotFound as error:
            if error.code != "no_schema":
                raise
            return None

    def add(self, record: InputRecord) -> None:
        size_bytes = len(record.value) + len(record.key or b"") + RECORD_OVERHEAD_BYTES
        partition = self._partition_of(record)
        batch = self._pending[partition]
        if (
            batch.size_bytes + size_bytes > self._batch_bytes_max
            or len(batch.records) >= RECORDS_PER_REQUEST_MAX
            or self._pending_bytes >= _PENDING_BYTES_MAX
        ):
            self.flush()
            batch = self._pending[self._partition_of(record) if record.key is None else partition]
        batch.records.append(record)
        batch.size_bytes += size_bytes
        self._pending_bytes += size_bytes + _PENDING_RECORD_BYTES

    def flush(self) -> None:
        """If a record is refused, those on earlier lines are still stored."""
        batches, self._pending, self._pending_bytes = self._pending, defaultdict(_Batch), 0
        self._keyless_partition = (self._keyless_partition + 1) % self._partitions
        refusal: BadLine | None = None
        for partition, batch in batches.items():
            wanted = [each for each in batch.records if not refusal or each.line < refusal.line]
            try:
                self._send_up_to_refusal(partition, wanted)
            except BadLine as error:
                refusal = error
        if refusal:
            raise refusal

    def settle(self, attempt: Attempt, records: Sequence[InputRecord]) -> bool | None:
        """Whether an earlier run's last batch is stored, now if not before. None if none can tell.

        Sent again under its own numbers, it is stored once. A partition refuses that after it has
        forgotten the producer, and a restored one would not recognise it. Then only reading tells.
        """

        async def send(session: "Session") -> None:
            await session.retrying(
                lambda: self._post(session, attempt.partition, attempt.producer, records)
            )

        if attempt.producer.id >= self.topic.producer_floor:
            try:
                self._connection.run(send, self._retry_seconds)
                return True
            except (NotFound, Forbidden, Unauthenticated):
                raise
            except Invalid:
                pass
        offsets = range(attempt.floor_offset, self._ends[attempt.partition])
        if not offsets:
            return False
        if content_of(records) != attempt.content:
            return None  # The topic's schema has changed, so there is nothing to look for.
        pages = read_pages(self._connection, self.topic, attempt.partition, offsets)
        try:
            return is_among(records, pages, offsets)
        except Forbidden:
            return None

    def _partition_of(self, record: InputRecord) -> int:
        if record.key is None:
            return self._keyless_partition
        return partition_for(record.key, self._partitions)

    def _send_up_to_refusal(self, partition: int, records: list[InputRecord]) -> None:
        """A broker refuses a batch whole, so halving it finds the line to blame."""
        if not records:
            return
        try:
            self._send(partition, records)
        except NotFound:
            raise
        except Invalid as error:
            if len(records) == 1:
                raise BadLine(records[0].line, str(error)) from None
            self._send_up_to_refusal(partition, records[: len(records) // 2])
            self._send_up_to_refusal(partition, records[len(records) // 2 :])

    def _send(self, partition: int, records: list[InputRecord]) -> None:
        announced: set[Producer] = set()

        async def send(session: "Session") -> None:
            async def post(producer: Producer) -> None:
                if self.tracker and producer not in announced:
                    attempt = Attempt(
                        partition, producer, self._ends[partition], content_of(records)
                    )
                    # Nothing else runs on this loop, so it may wait for the disk.
                    self.tracker.sending(attempt, records)
                    announced.add(producer)
                await self._post(session, partition, producer, records)

            await self._sequencer.send(session, partition, len(records), post)

        try:
            self._connection.run(send, self._retry_seconds)
        except (OutcomeUnknown, KeyboardInterrupt):
            self.in_doubt = len(records)
            raise
        self.stored += len(records)
        self.last_stored_line = max(self.last_stored_line, records[-1].line)
        if self.tracker:
            self.tracker.stored(records)

    async def _post(
        self, session: "Session", partition: int, producer: Producer, records: Sequence[InputRecord]
    ) -> None:
        new = [
            NewRecord(key=to_data(r.key), value=to_data(r.value), timestamp_ms=r.timestamp_ms)
            for r in records
        ]
        body = Produce(records=new, partition=partition, producer=producer)
        path = f"{self._path}/records"
        reply = await session.call("POST", path, Produced, None, body, REPLY_SECONDS, self.topic.id)
        self._ends[partition] = max(self._ends[partition], reply.records[-1].offset + 1)
