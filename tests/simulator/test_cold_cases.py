"""The cold tier over spans of time that a real clock would make too long."""

import asyncio

from brokers.state.frames import encode_frames
from metadata.topics.coordinator_logs import GROUP_LOGS
from tests.simulator.client import Client
from tests.simulator.script import scripted
from tierlog.cold.documents import read_document
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.records.plain import Record, decode_batches, encode_batch


@scripted
async def test_a_group_log_is_copied_unaided_within_five_minutes_of_a_write(world):
    await world.start(brokers=1)
    client, key = Client(world, GROUP_LOGS), log_copy_key(GROUP_LOGS.partition(0))
    [frame] = encode_frames([])
    for count in (1, 2):
        await client.insist(lambda: client.append(encode_batch([Record(None, frame)])))
        await asyncio.sleep(305)
        copy = read_document(world.bucket.backend, key, LogCopy)
        assert len(decode_batches(copy.batches)) == count
