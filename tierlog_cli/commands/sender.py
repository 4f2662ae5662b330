"""Sends a stream of records in batches, so that a retry stores nothing twice."""

from collections import defaultdict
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
from tierlog.errors import Invalid, NotFound, OutcomeUnknown
from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.text import BadLine

if TYPE_CHECKING:
    from tierlog.client.session import Session


class Sender:
    def __init__(self, connection: Connection, topic: str, retry_seconds: float) -> None:
        self.stored = 0
        self.in_doubt = 0
        self.last_stored_line = 0
        self._connection = connection
        self._retry_seconds = retry_seconds
        self._path = topic_path(topic)
        detail = connection.call("GET", self._path, TopicDetail)
        self._topic_id, self._partitions = detail.id, detail.partitions
        limit = {key: text for key, text in detail.config.items() if key == "max.message.bytes"}
        self._batch_bytes_max = min(BATCH_BYTES_MAX, parse_settings(limit).max_message_bytes)
        self._sequencer = Sequencer()
        producer_id = connection.run(self._sequencer.first_id, retry_seconds)
        self._keyless_partition = producer_id % self._partitions
        self._pending: list[InputRecord] = []
        self._pending_bytes = BATCH_OVERHEAD_BYTES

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
        if (
            self._pending_bytes + size_bytes > self._batch_bytes_max
            or len(self._pending) >= RECORDS_PER_REQUEST_MAX
        ):
            self.flush()
        self._pending.append(record)
        self._pending_bytes += size_bytes

    def flush(self) -> None:
        """If a record is refused, those on earlier lines are still stored."""
        batches = defaultdict(list)
        for record in self._pending:
            batches[self._partition_of(record)].append(record)
        self._pending, self._pending_bytes = [], BATCH_OVERHEAD_BYTES
        self._keyless_partition = (self._keyless_partition + 1) % self._partitions
        refusal: BadLine | None = None
        for partition, records in batches.items():
            wanted = [record for record in records if not refusal or record.line < refusal.line]
            try:
                self._send_up_to_refusal(partition, wanted)
            except BadLine as error:
                refusal = error
        if refusal:
            raise refusal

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
        new = [NewRecord(key=to_data(key), value=to_data(value)) for _, key, value in records]
        path = f"{self._path}/records"

        async def send(session: "Session") -> None:
            async def post(producer: Producer) -> None:
                body = Produce(records=new, partition=partition, producer=producer)
                await session.call(
                    "POST", path, Produced, None, body, REPLY_SECONDS, self._topic_id
                )

            await self._sequencer.send(session, partition, len(new), post)

        try:
            self._connection.run(send, self._retry_seconds)
        except (OutcomeUnknown, KeyboardInterrupt):
            self.in_doubt = len(records)
            raise
        self.stored += len(records)
        self.last_stored_line = max(self.last_stored_line, records[-1].line)
