"""Seeded inputs: requests made from the protocol's schemas, batches, and damage to both."""

from uuid import UUID

from tests.brokers.protocols.kafka.wire import frame_of
from tests.tierlog.records.samples import CODECS, random_records, resealed, their_batch
from tierlog.records.batch import HEADER_BYTES

CORRELATION_ID = 0x51525354
"""No mutation turns it into that of the request that follows the frame."""
NAMES = ["a", "a", "a", "b"]
ODD_TEXTS = ["", ".", "a/b", "\0", "é" * 200, "x" * 32_767, "-1", "9" * 30]
SETTING_TEXTS = {
    "name": ["segment.bytes", "cleanup.policy", "retention.ms", "max.message.bytes", "flush.ms"],
    "value": ["2000", "1000000", "compact", "delete", "-1"],
}
EDGES = [b"\0", b"\x01", b"\x7f", b"\x80", b"\xff", b"\xff\xfe", b"\x7f\xff\xff\xff", b"\xff" * 10]


def mutated(random, data, start=0):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        # Most structure lies near the front.
        reach = min(len(data), start + random.choice([16, 100, len(data)]))
        at, edge = random.randint(min(start, reach), reach), random.choice(EDGES)
        match random.randrange(6):
            case 0:
                data[at : at + 1] = random.randbytes(1)
            case 1 | 2:
                data[at : at + len(edge)] = edge
            case 3:
                data[at:at] = random.choice([edge, data[at : at + 20]])
            case 4:
                del data[at : at + random.randint(1, 8)]
            case 5:
                del data[at:]
    return bytes(data)


def random_batch(random, damage_rate):
    records = [
        record._replace(key=record.key and record.key[:5], value=record.value and record.value[:70])
        for record in random_records(random)[:9]
    ]
    producer = random.choice([(-1, -1, -1), tuple(random.randrange(3) for _ in range(3))])
    batch = their_batch(records, "none", producer, producer[0] >= 0 and random.random() < 0.3)
    damaged = random.random() < damage_rate
    stage = random.choice(["records", "records", "compressed", "header", "any"]) if damaged else ""
    if stage == "records":
        batch = mutated(random, batch, HEADER_BYTES)
    number, compress = CODECS[random.choice(list(CODECS))]
    batch = (
        batch[:22]
        + bytes([batch[22] | number])
        + batch[23:HEADER_BYTES]
        + bytes(compress(batch[HEADER_BYTES:]))
    )
    if stage in ("compressed", "header"):
        batch = mutated(random, batch, HEADER_BYTES if stage == "compressed" else 21)
    return mutated(random, resealed(batch)) if stage == "any" else resealed(batch)


def random_frame(random, api):
    version = random.randint(api.first_version, api.last_version)
    frame = frame_of(_message(random, api.request, version), version, CORRELATION_ID)
    return mutated(random, frame, random.choice([0, 8, 22])) if random.random() < 0.4 else frame


def _message(random, kind, version):
    fields = [
        field
        for field in kind.fields.values()
        if field.for_version_q(version) and not field.tagged_field_q(version)
    ]
    settings = SETTING_TEXTS if "value" in kind.fields else {}
    return kind(**{field.name: _value(random, field, version, settings) for field in fields})


def _value(random, field, version, settings):
    if field.nullable_for_version_q(version) and random.random() < 0.3:
        return None
    if field.is_struct():
        return _message(random, field.data_class, version)
    if not field.is_array():
        return _scalar(random, field, settings)
    count = (
        0
        if field.name == "assignments" and random.random() < 0.8
        else random.choice([0, 1, 1, 1, 2, 3])
    )
    if field.is_struct_array():
        return [_message(random, field.data_class, version) for _ in range(count)]
    return [_scalar(random, field.array_of, {}) for _ in range(count)]


def _scalar(random, field, settings):
    """Mostly a value that makes sense, so that the request gets past its first checks."""
    odd = random.random() < 0.1
    match field.type_str:
        case "bool":
            return random.random() < 0.3
        case "string":
            return random.choice(ODD_TEXTS if odd else settings.get(field.name, NAMES))
        case "bytes":
            return random.randbytes(random.randrange(20))
        case "uuid":
            return UUID(int=random.getrandbits(128))
        case "float64":
            return random.choice([0.0, 1.0, 1e6, -1.0, float("inf"), float("nan")])
        case "records":
            return random_batch(random, damage_rate=0.5)
    limit = 2 ** (int(field.type_str.removeprefix("int")) - 1)
    if odd:
        return random.choice([-limit, -2, limit - 1, random.randrange(-limit, limit)])
    if field.name.endswith("timeout_ms"):
        return 10_000
    return random.choice([2, 2, 4] if field.name == "resource_type" else [-1, 0, 0, 0, 1, 1, 2])
