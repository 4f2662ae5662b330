"""The messages of Pulsar's protocol, with the fields that we use, declared for Protobuf's library.

A field is `number type name`, and `*` makes it repeated. Each is optional here, and an enum is a
number, so that a value of a later Pulsar is read too. Ids are signed, as in Pulsar's clients.
"""

from enum import IntEnum
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any


class Kind(IntEnum):
    """A command's type. It is also the number of the field that holds the command."""

    CONNECT = 2
    CONNECTED = 3
    SUBSCRIBE = 4
    PRODUCER = 5
    SEND = 6
    SEND_RECEIPT = 7
    SEND_ERROR = 8
    MESSAGE = 9
    ACK = 10
    FLOW = 11
    UNSUBSCRIBE = 12
    SUCCESS = 13
    ERROR = 14
    CLOSE_PRODUCER = 15
    CLOSE_CONSUMER = 16
    PRODUCER_SUCCESS = 17
    PING = 18
    PONG = 19
    REDELIVER = 20
    PARTITIONS = 21
    PARTITIONS_RESPONSE = 22
    LOOKUP = 23
    LOOKUP_RESPONSE = 24
    CONSUMER_STATS = 25
    CONSUMER_STATS_RESPONSE = 26
    END_OF_TOPIC = 27
    SEEK = 28
    LAST_MESSAGE_ID = 29
    LAST_MESSAGE_ID_RESPONSE = 30
    ACTIVE_CONSUMER_CHANGE = 31
    TOPICS = 32
    TOPICS_RESPONSE = 33
    GET_SCHEMA = 34
    GET_SCHEMA_RESPONSE = 35
    ACK_RESPONSE = 38
    ADD_SCHEMA = 39
    ADD_SCHEMA_RESPONSE = 40
    NEW_TRANSACTION = 50
    NEW_TRANSACTION_RESPONSE = 51
    COORDINATOR = 62
    COORDINATOR_RESPONSE = 63


_PARTS = {
    "Property": "1 string key, 2 string value",
    "Pair": "1 bytes key, 2 bytes value",
    "Range": "1 int32 start, 2 int32 end",
    "Id": "1 int64 ledger, 2 int64 entry, 3 int32 partition, 4 int32 batch_index, 5 int64* ack_set",
    "Schema": "1 string name, 3 bytes schema_data, 4 int32 type, 5 Property* properties",
    "Features": "5 bool partitions_without_creation",
    "KeySharing": "1 int32 mode, 3 Range* ranges",
    "Metadata": """1 bytes producer_name, 2 int64 sequence_id, 3 int64 publish_time,
        8 int32 compression, 9 uint32 uncompressed_size, 11 int32 batch_size,
        13 bytes* encryption_keys, 16 bytes schema_version, 19 int64 deliver_at_time,
        20 int32 marker_type, 22 int64 transaction, 26 bytes uuid, 27 int32 chunks,
        28 int32 chunked_size, 29 int32 chunk_id""",
    "ShownMetadata": """1 bytes producer_name, 2 int64 sequence_id, 3 int64 publish_time,
        4 Pair* properties, 6 bytes key, 11 int32 batch_size, 12 int64 event_time,
        16 bytes schema_version, 17 bool key_is_base64, 18 bytes ordering_key,
        19 int64 deliver_at_time, 25 bool null_value""",
}
_COMMANDS = {
    Kind.CONNECT: """1 bytes client_version, 3 bytes auth_data, 4 int32 protocol_version,
        5 bytes auth_method, 7 bytes original_principal""",
    Kind.CONNECTED: """1 string server_version, 2 int32 protocol_version, 3 int32 max_message_size,
        4 Features features""",
    Kind.SUBSCRIBE: """1 bytes topic, 2 bytes subscription, 3 int32 type, 4 int64 consumer_id,
        5 int64 request_id, 6 bytes consumer_name, 7 int32 priority, 8 bool durable, 9 Id start,
        12 Schema schema, 13 int32 from_earliest, 15 bool creates_topic, 16 int64 rollback_seconds,
        17 KeySharing key_sharing, 19 int64 epoch, 10 Pair* properties""",
    Kind.PRODUCER: """1 bytes topic, 2 int64 producer_id, 3 int64 request_id, 4 bytes name,
        5 bool encrypted, 7 Schema schema, 8 int64 epoch, 9 bool named_by_user,
        10 int32 access_mode, 13 bytes initial_subscription, 6 Pair* properties""",
    Kind.SEND: "1 int64 producer_id, 2 int64 sequence_id, 6 int64 highest_sequence_id",
    Kind.SEND_RECEIPT: """1 int64 producer_id, 2 int64 sequence_id, 3 Id id,
        4 int64 highest_sequence_id""",
    Kind.SEND_ERROR: "1 int64 producer_id, 2 int64 sequence_id, 3 int32 error, 4 string text",
    Kind.MESSAGE: """1 int64 consumer_id, 2 Id id, 3 uint32 redelivery_count, 4 int64* ack_set,
        5 int64 epoch""",
    Kind.ACK: """1 int64 consumer_id, 2 int32 cumulative, 3 Id* ids, 4 int32 validation_error,
        6 int64 transaction, 8 int64 request_id""",
    Kind.FLOW: "1 int64 consumer_id, 2 uint32 permits",
    Kind.UNSUBSCRIBE: "1 int64 consumer_id, 2 int64 request_id, 3 bool force",
    Kind.SUCCESS: "1 int64 request_id",
    Kind.ERROR: "1 int64 request_id, 2 int32 error, 3 string text",
    Kind.CLOSE_PRODUCER: "1 int64 producer_id, 2 int64 request_id",
    Kind.CLOSE_CONSUMER: "1 int64 consumer_id, 2 int64 request_id",
    Kind.PRODUCER_SUCCESS: """1 int64 request_id, 2 bytes name, 3 int64 last_sequence_id,
        4 bytes schema_version""",
    Kind.PING: "",
    Kind.PONG: "",
    Kind.REDELIVER: "1 int64 consumer_id, 2 Id* ids, 3 int64 epoch",
    Kind.PARTITIONS: "1 bytes topic, 2 int64 request_id, 6 bool creates_topic",
    Kind.PARTITIONS_RESPONSE: """1 uint32 partitions, 2 int64 request_id, 3 int32 failed,
        4 int32 error, 5 string text""",
    Kind.LOOKUP: "1 bytes topic, 2 int64 request_id",
    Kind.LOOKUP_RESPONSE: """1 string url, 2 string tls_url, 3 int32 outcome, 4 int64 request_id,
        5 bool authoritative, 6 int32 error, 7 string text""",
    Kind.CONSUMER_STATS: "1 int64 request_id, 4 int64 consumer_id",
    Kind.CONSUMER_STATS_RESPONSE: """1 int64 request_id, 2 int32 error, 3 string text,
        4 double message_rate, 5 double byte_rate, 7 bytes consumer_name, 8 int64 permits,
        9 int64 unacknowledged, 11 string address, 12 string connected_since, 13 string type,
        15 int64 backlog""",
    Kind.END_OF_TOPIC: "1 int64 consumer_id",
    Kind.SEEK: "1 int64 consumer_id, 2 int64 request_id, 3 Id id, 4 int64 publish_time",
    Kind.LAST_MESSAGE_ID: "1 int64 consumer_id, 2 int64 request_id",
    Kind.LAST_MESSAGE_ID_RESPONSE: "1 Id last, 2 int64 request_id, 3 Id mark_delete_position",
    Kind.ACTIVE_CONSUMER_CHANGE: "1 int64 consumer_id, 2 bool is_active",
    Kind.TOPICS: "1 int64 request_id, 2 bytes namespace, 3 int32 mode",
    Kind.TOPICS_RESPONSE: "1 int64 request_id, 2 string* topics",
    Kind.GET_SCHEMA: "1 int64 request_id, 2 bytes topic, 3 bytes schema_version",
    Kind.GET_SCHEMA_RESPONSE: """1 int64 request_id, 2 int32 error, 3 string text, 4 Schema schema,
        5 bytes schema_version""",
    Kind.ACK_RESPONSE: "1 int64 consumer_id, 4 int32 error, 5 string text, 6 int64 request_id",
    Kind.ADD_SCHEMA: "1 int64 request_id, 2 bytes topic, 3 Schema schema",
    Kind.ADD_SCHEMA_RESPONSE: """1 int64 request_id, 2 int32 error, 3 string text,
        4 bytes schema_version""",
    Kind.NEW_TRANSACTION: "1 int64 request_id",
    Kind.NEW_TRANSACTION_RESPONSE: "1 int64 request_id, 4 int32 error, 5 string text",
    Kind.COORDINATOR: "1 int64 request_id",
    Kind.COORDINATOR_RESPONSE: "1 int64 request_id, 2 int32 error, 3 string text",
}
FIELDS = {kind.value: kind.name.lower() for kind in Kind}
"""Of `Command`, by the type."""


def _declare() -> descriptor_pool.DescriptorPool:
    commands = (f"{kind.value} {kind.name} {FIELDS[kind]}" for kind in _COMMANDS)
    declared = {**_PARTS, **{kind.name: fields for kind, fields in _COMMANDS.items()}}
    declared["Command"] = ", ".join(["1 int32 type", *commands])
    file, field_type = descriptor_pb2.FileDescriptorProto(), descriptor_pb2.FieldDescriptorProto
    file.name = "pulsar.proto"
    for name, fields in declared.items():
        message = file.message_type.add(name=name)
        for number, kind, field_name in (each.split() for each in fields.split(",") if each):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field_type.LABEL_REPEATED if "*" in kind else field_type.LABEL_OPTIONAL
            if (kind := kind.rstrip("*")) in declared:
                field.type, field.type_name = field_type.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field_type, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


_POOL = _declare()
Command: Message
Metadata: Message
ShownMetadata: Message
"""For the admin routes. A send has no use for these fields, and so does not parse them."""
Command, Metadata, ShownMetadata = (
    message_factory.GetMessageClass(_POOL.FindMessageTypeByName(name))
    for name in ("Command", "Metadata", "ShownMetadata")
)


def given(message: Message, field: str, default: Any = None) -> Any:
    return getattr(message, field) if message.HasField(field) else default


def text_of(field: bytes) -> str:
    return field.decode(errors="replace")
