"""Pulsar's part of the fuzzer: entries for the kernel, and sessions of commands for a broker."""

import asyncio
import zlib

import cramjam
from pyroaring import BitMap64

from brokers.protocols.pulsar.frames import command_frame, read_command
from brokers.protocols.pulsar.messages import FIELDS, Command, Kind
from tests.brokers.protocols.pulsar.wire import (
    CPP,
    GO,
    JAVA,
    entry_of,
    frames_in,
    messages_in,
    pair,
    send_frame,
)
from tests.fuzz.inputs import NAMES, ODD_TEXTS, mutated
from tests.tierlog.records.samples import resealed
from tierlog.records.batch import read_header
from tierlog.records.errors import InvalidBatch
from tierlog.records.pulsar.incoming import Incoming
from tierlog.records.pulsar.page import Style, index_entries
from tierlog.records.validate import validate

ASKED = [
    *(Kind.SUBSCRIBE, Kind.PRODUCER, Kind.ACK, Kind.FLOW, Kind.UNSUBSCRIBE, Kind.REDELIVER),
    *(Kind.PARTITIONS, Kind.LOOKUP, Kind.CONSUMER_STATS, Kind.SEEK, Kind.LAST_MESSAGE_ID),
    *(Kind.TOPICS, Kind.GET_SCHEMA, Kind.ADD_SCHEMA, Kind.NEW_TRANSACTION, Kind.COORDINATOR),
    *(Kind.CLOSE_PRODUCER, Kind.CLOSE_CONSUMER, Kind.CONNECT, Kind.PING),
]
CODECS = {
    0: bytes,
    1: lambda data: bytes(cramjam.lz4.compress_block(data, store_size=False)),
    2: zlib.compress,
    3: lambda data: bytes(cramjam.zstd.compress(data)),
    4: lambda data: bytes(cramjam.snappy.compress_raw(data)),
}
LAST_REQUEST = 0x51525354


def random_entry(random, damage_rate, **common):
    """The metadata and the payload, and what the metadata says of that."""
    messages = [_message(random) for _ in range(random.choice([1, 1, 3, 70]))]
    batched, codec = random.random() < 0.7, random.choice(list(CODECS))
    stage = random.choice(["own", "own", "packed", "common"]) * (random.random() < damage_rate)
    _, payload = entry_of(messages, batched)
    payload = mutated(random, payload) if stage == "own" else payload
    said = {"compression": codec, "uncompressed_size": len(payload), **common}
    metadata, _ = entry_of(messages, batched, **said)
    packed = CODECS[codec](payload)
    return (
        mutated(random, metadata) if stage == "common" else metadata,
        mutated(random, packed) if stage == "packed" else packed,
        (codec, len(payload) if codec else 0, len(messages) * batched),
    )


def fuzz_entry(random, outcomes, check_replay):
    metadata, payload, said = random_entry(random, damage_rate=0.9)
    entry = Incoming(memoryview(metadata), memoryview(payload), *said, b"p", 0, 1000)
    try:
        entry.check()
        entry.inflate()
        batch = entry.to_batch(0, 0)
    except InvalidBatch:
        outcomes["entries refused"] += 1
        return
    outcomes["entries accepted"] += 1
    check_replay(validate(bytes(batch.data)))
    check_delivery(random, batch.data)
    # A Kafka producer can store the same with a damaged mark.
    damaged = bytearray(batch.data)
    damaged[-random.randint(1, 10)] ^= 1 << random.randrange(8)
    check_delivery(random, validate(resealed(damaged)).data)


def check_delivery(random, data):
    """Whatever is stored can be sent."""
    data = memoryview(data)
    page = index_entries([(read_header(data), data)], 0, [0])
    style = Style(1, takes_masks=random.random() < 0.5, by_key=random.random() < 0.5)
    wanted = BitMap64(random.sample(list(page.offsets), random.randint(1, len(page.offsets))))
    written = page.write(style, wanted, BitMap64(), 0, 1 << 24, 1 << 24)
    got = [each for frame in frames_in(written.frames) for each in messages_in(frame)]
    assert [each.entry + max(each.index, 0) for each in got] == list(wanted), bytes(data).hex()


async def fuzz_session(random, address, outcomes):
    """A producer and a consumer attach, and random commands follow."""
    host, port = address.split(":")
    reader, writer = await asyncio.open_connection(host, int(port))

    async def exchange(*frames):
        last = _frame(Kind.CLOSE_PRODUCER, producer_id=-7, request_id=LAST_REQUEST)
        writer.writelines(len(frame).to_bytes(4) + frame for frame in (*frames, last))
        while True:
            frame = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
            command, _ = read_command(memoryview(frame))
            if command.success.request_id == LAST_REQUEST:
                return
            outcomes[f"Pulsar's {Kind(command.type).name}"] += 1

    try:
        topic, name = random.choice([b"a-partition-0", b"p"]), b"s%d" % random.randrange(4)
        await exchange(
            _frame(Kind.CONNECT, client_version=random.choice([JAVA, CPP, GO])),
            _frame(Kind.PRODUCER, topic=topic, producer_id=1),
            _frame(
                Kind.SUBSCRIBE, topic=topic, subscription=name, type=name[-1] % 4, consumer_id=1
            ),
        )
        await exchange(_frame(Kind.FLOW, consumer_id=1, permits=100))
        for _ in range(10):
            await exchange(_random_frame(random))
    except (asyncio.IncompleteReadError, ConnectionError):
        outcomes["Pulsar's frames hung up on"] += 1
    finally:
        writer.close()


def _frame(kind, **fields):
    return b"".join(command_frame(kind, **fields))


def _random_frame(random):
    if random.random() < 0.4:
        chunk = {"uuid": b"u", "chunks": 2, "chunk_id": random.randrange(2)}
        common = chunk if random.random() < 0.2 else {}
        frame = send_frame(1, 0, *random_entry(random, 0.4, **common)[:2])
    else:
        kind = random.choice(ASKED)
        frame = _frame(kind, **_fields(random, Command.DESCRIPTOR.fields_by_name[FIELDS[kind]]))
    return mutated(random, frame) if random.random() < 0.1 else frame


def _fields(random, holder):
    wanted = (field for field in holder.message_type.fields if random.random() < 0.8)
    return {
        field.name: [_value(random, field) for _ in range(random.randrange(3))]
        if field.is_repeated
        else _value(random, field)
        for field in wanted
    }


def _value(random, field):
    """Mostly a value that makes sense, so that the command gets past its first checks."""
    odd = random.random() < 0.1
    if field.type == field.TYPE_MESSAGE:
        return _fields(random, field)
    if field.type == field.TYPE_BOOL:
        return random.random() < 0.5
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        sane = {"namespace": ["public/default"], "schema_version": ["", "\0" * 8]}
        text = random.choice(ODD_TEXTS if odd else sane.get(field.name, [*NAMES, "p", "p"]))
        return text if field.type == field.TYPE_STRING else text.encode()
    if not odd:
        return 1 if field.name.endswith("_id") else random.choice([0, 0, 0, 1, 2, 3])
    most = 2 ** (63 if field.type == field.TYPE_INT64 else 31) - 1
    return most if field.type == field.TYPE_UINT32 else random.choice([-most - 1, -1, most])


def _message(random):
    fields = {
        "key": random.choice([b"k", b"aw==", b"\xff", b""]),
        "ordering_key": random.randbytes(random.randrange(3)),
        "event_time": random.choice([1, -1, 2**63 - 1]),
        "properties": [pair(b"n", random.randbytes(2))] * random.randrange(3),
        "null_value": True,
    }
    chosen = {name: value for name, value in fields.items() if random.random() < 0.3}
    return {"value": random.randbytes(random.randrange(20)), **chosen}
