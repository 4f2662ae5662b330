"""Sends a stream of records in batches, so that a retry stores nothing twice."""

from collections import defaultdict

from metadata.topics.settings import parse_settings
from tierlog.api.limits import (
    BATCH_BYTES_MAX,
    BATCH_OVERHEAD_BYTES,
    FORGOTTEN,
    RECORD_OVERHEAD_BYTES,
)
from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    NewRecord,
    Produce,
    Produced,
    Producer,
    ProducerId,
    TopicDetail,
    to_data,
)
from tierlog.api.partitioner import partition_for
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.errors import Invalid, NotFound, OutcomeUnknown
from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.text import BadLine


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
        self._producer_id = self._new_producer_id()
        self._next: dict[int, Producer] = {}
        self._keyless_partition = self._producer_id % self._partitions
        self._pending: list[InputRecord] = []
        self._pending_bytes = BATCH_OVERHEAD_BYTES

    def schema(self) -> bytes | None:
        """The topic's, as its route gives it."""
        connection, path = self._connection, f"{self._path}/schema"
        try:
            return connection.retrying(lambda: connection.request("GET", path), self._retry_seconds)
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
        producer = self._next.get(partition) or Producer(id=self._producer_id, sequence=0)
        try:
            self._post(partition, producer, records)
        except Invalid as error:
            if error.code not in FORGOTTEN:
                raise
            # The partition has forgotten a long idle producer. Nothing is in doubt, so start anew.
            producer = Producer(id=self._new_producer_id(), sequence=0)
            self._post(partition, producer, records)
        sequence = (producer.sequence + len(records)) % 2**31
        self._next[partition] = Producer(id=producer.id, sequence=sequence)
        self.stored += len(records)
        self.last_stored_line = max(self.last_stored_line, records[-1].line)

    def _post(self, partition: int, producer: Producer, records: list[InputRecord]) -> None:
        new = [NewRecord(key=to_data(key), value=to_data(value)) for _, key, value in records]
        body = Produce(records=new, partition=partition, producer=producer)
        path = f"{self._path}/records"
        try:
            self._connection.retrying(
                lambda: self._connection.call(
                    "POST", path, Produced, body=body, topic_id=self._topic_id
                ),
                self._retry_seconds,
            )
        except (OutcomeUnknown, KeyboardInterrupt):
            self.in_doubt = len(records)
            raise

    def _new_producer_id(self) -> int:
        return self._connection.retrying(
            lambda: self._connection.call("POST", "/v1/producers", ProducerId), self._retry_seconds
        ).id
