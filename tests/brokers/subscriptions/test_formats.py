"""What subscriptions store. These bytes must open in every later release."""

import pytest
from pyroaring import BitMap64

from brokers.state.frames import encode_frames
from brokers.subscriptions.seeds import CURSOR_FRAMES
from cursor.subscriptions import changes
from cursor.subscriptions.acks import Cursor, apply
from cursor.subscriptions.definition import Definition, Settings
from metadata.topics.subscriptions import (
    cursor_log,
    seed_prefix,
    served_partition,
    subscription_key,
)
from tierlog import formats
from tierlog.errors import Corrupt, NewerFormat
from tierlog.names import PartitionId

SETTINGS = (
    b'"settings":{"type":"failover","routing_keys":["eu.#"],"headers":{"a":null},"match":"all",'
    b'"ack_on_delivery":false,"ack_timeout_ms":300000,"consumer_timeout_ms":10000,'
    b'"backoff_ms":1000,"backoff_max_ms":60000,"max_deliveries":0,"dead_letter_topic":""}'
)
DEFINITION = (
    b'{"format":1,"id":"s","name":"w","created_ms":5,"version":1,%b,"starts":[3]}' % SETTINGS
)
FRAME = (
    b'{"format":1,"changes":[{"is":"opened","subscription":"s","definition":%b,'
    b'"generation":"0a1b2c3d","floor":3},{"is":"attached","subscription":"s","consumers":["c"]},'
    b'{"is":"acked","subscription":"s","floor":3,'
    b'"offsets":"AQAAAAAAAAAAAAAAOjAAAAEAAAAAAAAAEAAAAAUA"},'
    b'{"is":"failed","subscription":"s","times":2,'
    b'"offsets":"AQAAAAAAAAAAAAAAOjAAAAEAAAAAAAAAEAAAAAQA"},{"is":"dropped","subscription":"t"}]}'
) % DEFINITION.replace(b"[3]", b"[]")


def definition():
    settings = Settings(type="failover", routing_keys=("eu.#",), headers={"a": None})
    return Definition(id="s", name="w", created_ms=5, settings=settings, starts=(3,))


def test_a_definition():
    assert formats.encode(definition()) == DEFINITION
    assert formats.decode(DEFINITION, Definition, "it") == definition()
    with pytest.raises(NewerFormat):
        formats.decode(DEFINITION.replace(b":1,", b":3,", 1), Definition, "it")


def test_a_frame_of_the_log():
    cursor = Cursor(definition(), "0a1b2c3d", 3)
    cursor.consumers = ["c"]
    cursor.acknowledge(BitMap64([5]), 0)
    cursor.failures.set(BitMap64([4]), 2)
    written = [*cursor.snapshot(), changes.Dropped("t")]
    assert list(encode_frames(written)) == [FRAME]
    assert CURSOR_FRAMES.read_frame(FRAME, "it") == written
    with pytest.raises(NewerFormat):
        CURSOR_FRAMES.read_frame(FRAME.replace(b":1,", b":3,", 1), "it")
    with pytest.raises(Corrupt):
        changes.unpack(BitMap64([5]).serialize()[:-1])


def test_split_batches_outlast_a_snapshot_and_a_seek():
    cursor, cursors = Cursor(definition(), "g", 3), {}
    cursor.add_split(BitMap64([4]))
    [frame] = encode_frames(cursor.after_seek("h", 0).snapshot())
    packed = b"AQAAAAAAAAAAAAAAOjAAAAEAAAAAAAAAEAAAAAQA"
    assert b'{"is":"split","subscription":"s","offsets":"%b"}' % packed in frame
    for change in CURSOR_FRAMES.read_frame(frame, "it"):
        apply(cursors, change)
    assert cursors["s"].split == BitMap64([4])


def test_the_keys():
    partition = PartitionId("t", 2)
    assert str(cursor_log(partition)) == "internal-subscriptions-t/2"
    assert served_partition(cursor_log(partition)) == partition
    assert subscription_key("t", "w") == "subscriptions/t/w"
    assert seed_prefix(partition) == "subscription-seeds/t/2/"


def test_a_million_holes_fit_small_frames():
    cursor, cursors = Cursor(definition(), "g", 0), {}
    cursor.acknowledge(BitMap64(range(1, 10_000_000, 10)), 0)
    frames = list(encode_frames(cursor.snapshot()))
    assert len(frames) > 1 and max(map(len, frames)) < 512 << 10
    for frame in frames:
        for change in CURSOR_FRAMES.read_frame(frame, "it"):
            apply(cursors, change)
    assert cursors["s"].acks.beyond == cursor.acks.beyond
