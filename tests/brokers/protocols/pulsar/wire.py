"""Pulsar's frames by hand, for what a real client never sends, or hides."""

import itertools
import socket
import struct
from collections import deque
from typing import NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from brokers.protocols.pulsar.frames import command_frame, entry_frame, read_command, read_entry
from brokers.protocols.pulsar.messages import FIELDS, Command, Kind, Metadata

JAVA, CPP, GO = b"Pulsar-Java-v4.2.4", b"Pulsar-CPP-v3.8.0", b"Pulsar-Go-v0.20.0"
EXCLUSIVE, SHARED, FAILOVER, KEY_SHARED = range(4)
_OWN_FIELDS = {
    # Each field's type, and its numbers in a batch and in a lone message's metadata.
    "properties": ("BYTES", 1, 4),
    "key": ("BYTES", 2, 6),
    "size": ("INT32", 3, 1000),
    "event_time": ("INT64", 5, 12),
    "key_is_base64": ("BOOL", 6, 17),
    "ordering_key": ("BYTES", 7, 18),
    "sequence": ("INT64", 8, 2),
    "null_value": ("BOOL", 9, 25),
    "null_key": ("BOOL", 10, 30),
}


def _declare():
    file = descriptor_pb2.FileDescriptorProto(name="own.proto")
    for column, name in enumerate(("InBatch", "Alone"), 1):
        message = file.message_type.add(name=name)
        for field, row in _OWN_FIELDS.items():
            label = "LABEL_REPEATED" if field == "properties" else "LABEL_OPTIONAL"
            message.field.add(name=field, number=row[column], type=f"TYPE_{row[0]}", label=label)
    pair = file.message_type.add(name="Pair")
    for number, field in enumerate(("key", "value"), 1):
        pair.field.add(name=field, number=number, type="TYPE_BYTES", label="LABEL_OPTIONAL")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    names = ("InBatch", "Alone", "Pair")
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


InBatch, Alone, Pair = _declare()


def pair(key, value):
    return Pair(key=key, value=value).SerializeToString()


def entry_of(messages, batched=True, **common):
    """The metadata and the payload. A message is a value, or a dictionary with one."""
    messages = [dict(each) if isinstance(each, dict) else {"value": each} for each in messages]
    common = {"producer_name": b"p", "sequence_id": 0, "publish_time": 1_700_000_000_000, **common}
    if not batched:
        value = messages[0].pop("value")
        return Metadata(**common).SerializeToString() + Alone(
            **messages[0]
        ).SerializeToString(), value
    parts = []
    for message in messages:
        value = message.pop("value")
        own = InBatch(size=len(value), **message).SerializeToString()
        parts += len(own).to_bytes(4), own, value
    return Metadata(batch_size=len(messages), **common).SerializeToString(), b"".join(parts)


def send_frame(producer_id, sequence_id, metadata, payload, highest=0):
    fields = {
        "producer_id": producer_id,
        "sequence_id": sequence_id,
        "highest_sequence_id": highest,
    }
    command = Command(type=Kind.SEND, send=fields).SerializeToString()
    return b"".join(entry_frame(command, metadata, payload))


class Got(NamedTuple):
    entry: int
    index: int
    value: bytes
    own: object
    common: object
    command: object


def messages_in(frame):
    command, rest = read_command(memoryview(frame))
    command, (common, data, payload) = command.message, read_entry(rest)
    if not common.HasField("batch_size"):
        return [Got(command.id.entry, -1, bytes(payload), Alone.FromString(data), common, command)]
    mask = int.from_bytes(struct.pack(f"<{len(command.ack_set)}q", *command.ack_set), "little")
    found = []
    for index in range(common.batch_size):
        end = 4 + int.from_bytes(payload[:4])
        own = InBatch.FromString(payload[4:end])
        value, payload = bytes(payload[end : end + own.size]), payload[end + own.size :]
        if not command.ack_set or mask >> index & 1:
            found.append(Got(command.id.entry, index, value, own, common, command))
    assert not payload
    return found


def frames_in(data):
    while data:
        end = 4 + int.from_bytes(data[:4])
        yield data[4:end]
        data = data[end:]


class Wire:
    """One connection, with at most one producer and one consumer, both of the id 1."""

    def __init__(self, url, client=JAVA, **connect):
        host, port = url.partition("://")[2].split(":")
        self.socket = socket.create_connection((host, int(port)), timeout=30)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self.socket.makefile("rb")
        self._ids = itertools.count(1)
        self._messages, self.notices = deque(), []
        if client:
            self.tell(Kind.CONNECT, client_version=client, protocol_version=21, **connect)
            self.greeting = self.next_command()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stream.close()
        self.socket.close()

    def write(self, *frames):
        self.socket.sendall(b"".join(len(frame).to_bytes(4) + frame for frame in frames))

    def tell(self, kind, **fields):
        self.write(b"".join(command_frame(kind, **fields)))

    def next_frame(self):
        """None once the broker has hung up."""
        try:
            head = self._stream.read(4)
        except ConnectionResetError:
            return None
        return self._stream.read(int.from_bytes(head)) if head else None

    def next_command(self):
        """Other than a message, which is kept for `receive`."""
        while (frame := self.next_frame()) is not None:
            command, _ = read_command(memoryview(frame))
            if command.type != Kind.MESSAGE:
                return command
            self._messages += messages_in(frame)
        return None

    def ask(self, kind, **fields):
        """The answer's fields. What comes before it goes to `notices`."""
        self.tell(kind, request_id=(request_id := next(self._ids)), **fields)
        while True:
            command = self.next_command()
            answer = getattr(command, FIELDS[command.type])
            if getattr(answer, "request_id", None) == request_id:
                return answer
            self.notices.append(command)

    def produce(self, topic, **fields):
        return self.ask(Kind.PRODUCER, topic=topic.encode(), producer_id=1, **fields)

    def send(self, messages, batched=True, sequence_id=0, **common):
        """The answer, which is a receipt, an error or a close."""
        entry = entry_of(messages, batched, sequence_id=sequence_id, **common)
        self.write(send_frame(1, sequence_id, *entry, sequence_id + len(messages) - 1))
        return self.next_command()

    def subscribe(self, topic, type=SHARED, permits=1000, **fields):
        fields = {"subscription": b"s", "from_earliest": 1, "consumer_id": 1, **fields}
        answer = self.ask(Kind.SUBSCRIBE, topic=topic.encode(), type=type, **fields)
        self.tell(Kind.FLOW, consumer_id=1, permits=permits)
        return answer

    def receive(self, count):
        while len(self._messages) < count:
            frame = self.next_frame()
            command, _ = read_command(memoryview(frame))
            if command.type == Kind.MESSAGE:
                self._messages += messages_in(frame)
            else:
                self.notices.append(command)
        return [self._messages.popleft() for _ in range(count)]

    def ack(self, *entries, mask=None, cumulative=False):
        ids = [
            {"ledger": 0, "entry": n, "ack_set": [] if mask is None else [mask]} for n in entries
        ]
        return self.ask(Kind.ACK, consumer_id=1, ids=ids, cumulative=int(cumulative))

    def stats(self):
        return self.ask(Kind.CONSUMER_STATS, consumer_id=1)

    def leave(self):
        self.ask(Kind.CLOSE_CONSUMER, consumer_id=1)
        self._messages.clear()
