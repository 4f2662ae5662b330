"""python -m tests.fuzz [--seed N] [--batches N] [--frames N]

Feeds damaged batches to the kernel, and both protocols' frames to a broker, under a memory cap.
"""

import argparse
import asyncio
import contextlib
import faulthandler
import logging
import os
import resource
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import pyarrow as pa
from kafka.protocol.consumer import FetchRequest, JoinGroupRequest, SyncGroupRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.producer import ProduceRequest

from benchmarks.harness import peak_resident_bytes
from brokers.protocols.kafka.apis import APIS
from tests.brokers.protocols.kafka.steering import create, evict
from tests.brokers.protocols.kafka.wire import (
    batch_of,
    connect,
    decode_response,
    response_kind,
    values,
)
from tests.fuzz import pulsar
from tests.fuzz.inputs import random_batch, random_frame
from tests.tierlog.records.samples import entry_of, resealed, their_records
from tierlog.errors import AlreadyExists
from tierlog.names import DEFAULT_NAMESPACE
from tierlog.records.arrow import arrow_to_batches, entries_to_arrow
from tierlog.records.batch import CODEC_BITS, HEADER_BYTES
from tierlog.records.compression import inflate
from tierlog.records.errors import InvalidBatch
from tierlog.records.plain import decode_batches
from tierlog.records.seek import first_at_or_after
from tierlog.records.validate import validate
from tierlog_cli.servers.wiring import standalone

DATA_BYTES_MAX = 2 << 30
"""Of writable address space, much of which is thread stacks and never touched."""
RESIDENT_BYTES_MAX = 600 << 20
HANG_SECONDS = 90
MAY_WAIT = {kind.API_KEY for kind in (FetchRequest, JoinGroupRequest, SyncGroupRequest)}
"""These wait for as long as the client says, so the fuzzer walks away from them."""
PATIENCE_SECONDS = 0.02


def still_alive():
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)


def fuzz_kernel(random, count, outcomes):
    for _ in range(count):
        still_alive()
        data = random_batch(random, damage_rate=0.95)
        try:
            batch = validate(data)
        except InvalidBatch:
            outcomes["batches refused"] += 1
            walk_unvalidated(data)
        else:
            outcomes["batches accepted"] += 1
            check_replay(batch)
            pulsar.check_delivery(random, bytes(8) + data[8:])
        pulsar.fuzz_entry(random, outcomes, check_replay)


def walk_unvalidated(data):
    """The kernel's other walks must hold their bounds by themselves."""
    for walk in (decode_batches, lambda data: first_at_or_after(data, 2**62, 0)):
        with contextlib.suppress(InvalidBatch):
            walk(data)


def check_replay(batch):
    """Whatever is accepted must come back from Arrow as another client reads the original."""
    entry = entry_of(batch.data)
    table = pa.Table.from_batches(entries_to_arrow([entry], 0))
    table.validate(full=True)
    replayed = arrow_to_batches(table, 0, batch.header.span, 300)
    plain = bytearray(entry.batches[:HEADER_BYTES]) + inflate(batch.header, entry.batches)
    plain[22] &= ~CODEC_BITS
    assert their_records(b"".join(replayed)) == their_records(resealed(plain)), batch.data.hex()


async def fuzz_broker(random, count, outcomes, folder):
    apis = [*APIS.values(), *[APIS[ProduceRequest.API_KEY]] * 6, *[APIS[FetchRequest.API_KEY]] * 2]
    async with standalone(folder, lease_seconds=60, pulsar_port=0) as node:
        failure = asyncio.ensure_future(node.broker.tasks.failure())
        for index in range(count):
            still_alive()
            if index % len(apis) == 0:
                with contextlib.suppress(AlreadyExists):
                    await create(node, "a", 2)
            frame = random_frame(random, apis[index % len(apis)])
            outcomes[await exchange(node.kafka_address, frame)] += 1
            assert not failure.done(), (failure.exception(), frame[:500].hex())
        for _ in range(count // 8):
            still_alive()
            await pulsar.fuzz_session(
                random, node.broker.core.cluster.this_broker.pulsar_address, outcomes
            )
            assert not failure.done(), failure.exception()
        await check_survival(node)
        failure.cancel()


async def exchange(address, frame):
    api_key, version = int.from_bytes(frame[:2]), int.from_bytes(frame[2:4])
    async with connect(address) as wire:
        wire.send_frame(frame)
        # With acks=0 there is no reply, so a request behind it shows that the frame is done.
        _, _, fence = wire.send(ApiVersionsRequest())
        try:
            async with asyncio.timeout(PATIENCE_SECONDS if api_key in MAY_WAIT else None):
                reply = await wire.receive_frame()
        except TimeoutError:
            return "frames left waiting"
    if reply is None:
        return "Kafka's frames hung up on"
    if reply[:4] != frame[4:8]:
        assert (api_key, int.from_bytes(reply[:4])) == (ProduceRequest.API_KEY, fence), frame[
            :500
        ].hex()
    elif version <= APIS[api_key].last_version:
        decode_response(response_kind(api_key, version), reply, version)
    return f"answered {APIS[api_key].request.name}"


async def check_survival(node):
    await create(node, "afterwards")
    async with connect(node.kafka_address) as wire:
        await wire.produce("afterwards", batch_of(b"v"))
        assert values(await wire.fetch("afterwards", 0)) == [b"v"]
    for partition in node.broker.owners.all_owned():
        if partition.topic.namespace == DEFAULT_NAMESPACE and not partition.open_transactions():
            still_alive()
            await evict(node, partition.topic.name, partition.id.number)


class Errors(logging.Handler):
    """A handler's bug only closes its connection, so the log is where it shows."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.seen = Counter()

    def emit(self, record):
        self.seen[self.format(record)] += 1


def own_peak_bytes():
    """On Linux `ru_maxrss` starts at the parent's peak."""
    if sys.platform == "linux":
        return peak_resident_bytes(os.getpid())
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batches", type=int, default=5000)
    parser.add_argument("--frames", type=int, default=2000)
    options = parser.parse_args()
    faulthandler.enable()
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (DATA_BYTES_MAX, DATA_BYTES_MAX))
    logging.getLogger().addHandler(errors := Errors())

    outcomes = Counter()
    fuzz_kernel(Random(options.seed), options.batches, outcomes)
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(fuzz_broker(Random(options.seed), options.frames, outcomes, Path(folder)))
    faulthandler.cancel_dump_traceback_later()

    peak_bytes = own_peak_bytes()
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:8} {outcome}")
    print(f"{peak_bytes >> 20:8} MiB at the peak")
    assert not errors.seen, "\n".join(errors.seen)
    assert peak_bytes < RESIDENT_BYTES_MAX


if __name__ == "__main__":
    main()
