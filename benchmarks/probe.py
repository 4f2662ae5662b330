"""Measures how long partitions take no writes, apart from any client's back-off and time-outs.

Each broker has a connection of its own. Over it the probe asks which partitions that broker leads,
writes a record to each of them in one request, waits for the reply, and rests for REST_SECONDS. So
a frozen broker holds up no other, and a gap errs on the long side by about one such round.
"""

import asyncio
import contextlib
import itertools
import threading
import time
from collections.abc import Sequence

from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import ProduceRequest

from tests.brokers.protocols.kafka.wire import Wire, batch_of, connect
from tests.harness.waiting import eventually
from tierlog.runtime.network import join_address

REST_SECONDS = 0.02
_BATCH = batch_of(bytes(100))


class Acknowledgements:
    """When each partition's writes were acknowledged."""

    def __init__(self, partitions: int) -> None:
        self.times: list[list[float]] = [[] for _ in range(partitions)]

    def note(self, partition: int) -> None:
        self.times[partition].append(time.monotonic())

    def wait_for_all(self) -> None:
        """Until each partition has acknowledged two more writes, and so one that was sent later."""
        before = [len(times) for times in self.times]
        eventually(
            lambda: all(len(t) >= n + 2 for t, n in zip(self.times, before, strict=True)), 120
        )

    def longest_gap(self, since: float) -> float:
        """Seconds between two acknowledgements of one partition, the later one after `since`."""
        pairs = (pair for times in self.times for pair in itertools.pairwise(times[:]))
        return max(later - earlier for earlier, later in pairs if later > since)


class Probe(Acknowledgements):
    def __init__(self, addresses: Sequence[str], topic: str, partitions: int) -> None:
        super().__init__(partitions)
        self.served_by = [""] * partitions
        self._addresses = addresses
        self._topic = topic
        self._stop = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))

    def __enter__(self) -> "Probe":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as group:
            writers = [group.create_task(self._keep_writing(at)) for at in self._addresses]
            await asyncio.to_thread(self._stop.wait)
            for writer in writers:
                writer.cancel()

    async def _keep_writing(self, address: str) -> None:
        while True:
            with contextlib.suppress(OSError):
                async with connect(address) as lenient:
                    wire = _Strict(lenient.reader, lenient.writer)
                    while True:
                        await self._round(wire, address)
                        await asyncio.sleep(REST_SECONDS)
            await asyncio.sleep(REST_SECONDS)

    async def _round(self, wire: Wire, address: str) -> None:
        asked = MetadataRequest.MetadataRequestTopic(name=self._topic)
        layout = await wire.call(MetadataRequest(topics=[asked], allow_auto_topic_creation=False))
        here = [b.node_id for b in layout.brokers if join_address(b.host, b.port) == address]
        led = [p.partition_index for p in layout.topics[0].partitions if p.leader_id in here]
        if led:
            data = [(self._topic, [(number, _BATCH) for number in led])]
            reply = await wire.call(ProduceRequest(acks=-1, timeout_ms=30_000, topic_data=data))
            for result in reply.responses[0].partition_responses:
                if not result.error_code:
                    self.served_by[result.index] = address
                    self.note(result.index)


class _Strict(Wire):
    """Raises when the broker hangs up."""

    async def receive_frame(self) -> bytes:
        frame: bytes | None = await super().receive_frame()
        if frame is None:
            raise ConnectionError("the broker hung up")
        return frame
