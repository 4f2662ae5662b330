"""A task that writes without a transaction. Only its own retries of a batch are dropped."""

from collections.abc import Iterable
from functools import partial

import pyarrow as pa

from spark_tiered_reader.broker import RETRY_SECONDS, BrokerTopic, Target
from spark_tiered_reader.writing.batches import Batches
from tierlog.api.messages import Producer
from tierlog.client.sequencing import Sequencer
from tierlog.client.session import Session
from tierlog.records.batch import read_header
from tierlog.runtime.network import Buffer

_IDLE_PRODUCERS_MAX = 64
_idle: dict[str, Sequencer] = {}
"""By topic id. A partition remembers only so many producers, and a stream would otherwise push
the others out with a new one for every task."""


def produce(broker: BrokerTopic, target: Target, rows: Iterable[pa.RecordBatch]) -> None:
    sequencer = _idle.pop(target.topic_id, None) or Sequencer()
    batches = Batches(broker, target)

    async def send(number: int, batch: Buffer, session: Session) -> None:
        async def post(by: Producer) -> None:
            header = {"producer_id": by.id, "producer_epoch": 0, "base_sequence": by.sequence}
            await batches.post(session, number, batch, **header)

        await sequencer.send(session, number, read_header(batch).record_count, post)

    for chunk in rows:
        for number, in_order in batches.of(chunk).items():
            for batch in in_order:
                broker.connection.run(partial(send, number, batch), RETRY_SECONDS)
    if len(_idle) < _IDLE_PRODUCERS_MAX:
        _idle[target.topic_id] = sequencer
