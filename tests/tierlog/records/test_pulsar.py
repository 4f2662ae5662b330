"""Messages to records and back, read on both sides by other code than the kernel's."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyroaring import BitMap64

from tests.brokers.protocols.pulsar.wire import entry_of, frames_in, messages_in, pair
from tests.tierlog.records.samples import their_records
from tierlog.records.batch import read_header
from tierlog.records.errors import InvalidBatch
from tierlog.records.named_producers import SEQUENCE_MAX, name_hash, named_producer, producer_fields
from tierlog.records.pulsar.incoming import Incoming
from tierlog.records.pulsar.page import Style, index_entries
from tierlog.records.validate import validate

SALT, OFFSET = 77, 2**33 + 5
short = st.binary(max_size=200)
message = st.fixed_dictionaries(
    {"value": short},
    optional={
        "key": short,
        "ordering_key": short,
        "event_time": st.integers(-(2**63), 2**63 - 1).filter(bool),
        "properties": st.lists(
            st.builds(pair, st.text(max_size=9).map(str.encode), short), max_size=3
        ),
        "null_key": st.just(True),
    },
)


def convert(messages, batched=True, producer=(-1, -1, -1)):
    metadata, payload = map(memoryview, entry_of(messages, batched))
    entry = Incoming(metadata, payload, 0, 0, len(messages) * batched, b"p", 0, 1000)
    return entry.to_batch(SALT, OFFSET, producer)


def deliver(batch, wanted, offset=OFFSET, salt=SALT):
    data = memoryview(offset.to_bytes(8) + bytes(batch.data[8:]))
    page = index_entries([(read_header(data), data)], offset, [salt])
    offsets = BitMap64(offset + index for index in wanted)
    written = page.write(Style(1), offsets, BitMap64(), 0, 1 << 20, 1 << 20)
    assert written.offsets == offsets
    return [each for frame in frames_in(written.frames) for each in messages_in(frame)]


@given(st.lists(message, min_size=1, max_size=70), st.booleans(), st.data())
def test_any_part_of_an_entry_comes_back_as_it_was(messages, batched, data):
    messages = messages if batched else messages[:1]
    batch = convert(messages, batched)
    assert validate(batch.data).header == batch.header
    wanted = sorted(data.draw(st.sets(st.sampled_from(range(len(messages))), min_size=1)))
    for index, got in zip(wanted, deliver(batch, wanted), strict=True):
        sent = dict(messages[index])
        assert (got.entry, got.index, got.value) == (
            OFFSET,
            index if batched else -1,
            sent.pop("value"),
        )
        got.own.ClearField("size")
        got.own.DiscardUnknownFields()
        assert got.own == type(got.own)(sequence=index, **sent)


def test_a_binary_key_is_stored_as_its_bytes_and_a_null_value_as_null():
    sent = {"value": b"", "null_value": True, "key": base64.b64encode(b"id"), "key_is_base64": True}
    batch = convert([sent])
    [record] = their_records(bytes(batch.data))
    assert b"id" in record and None in record
    [got] = deliver(batch, [0])
    assert (got.own.key, got.own.key_is_base64, got.own.null_value) == (sent["key"], True, True)


@pytest.mark.parametrize("elsewhere", [{"offset": OFFSET + 1}, {"salt": SALT + 1}])
def test_a_mark_counts_only_in_its_own_place(elsewhere):
    got = deliver(convert([b"a", b"b"]), [0, 1], **elsewhere)
    assert [(each.index, each.value) for each in got] == [(-1, b"a"), (-1, b"b")]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"key": b"!", "key_is_base64": True}, "Base64"),
        ({"properties": [pair(b"\xff", b"")]}, "not UTF-8"),
        ({"properties": [pair(b"n", b"")] * 10_000}, "10000 headers"),
    ],
)
def test_what_could_not_be_stored_is_refused(fields, problem):
    with pytest.raises(InvalidBatch, match=problem):
        convert([{"value": b"v", **fields}])


@given(st.binary(max_size=9), st.integers(0, SEQUENCE_MAX))
def test_only_the_broker_can_write_a_named_producers_batch(name, sequence):
    batch = convert([b"v"], producer=producer_fields(name_hash(name), sequence))
    assert named_producer(read_header(batch.data)) == (name_hash(name), sequence)
    with pytest.raises(InvalidBatch, match="producer id -1"):
        validate(batch.data)
