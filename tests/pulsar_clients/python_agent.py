"""Pulsar's Python client, which wraps the C++ one, steered as agents.py describes."""

import base64
import json
import os
import re
import sys
import traceback
from concurrent.futures import Future
from datetime import timedelta

import _pulsar
import pulsar
from pulsar import schema as schemas

CODECS = {"lz4": "LZ4", "zlib": "ZLib", "zstd": "ZSTD", "snappy": "SNAPPY"}
held = []


class Json(schemas.Schema):
    """The client's own class takes no definition, but only a class of records."""

    def __init__(self, definition):
        super().__init__(dict, _pulsar.SchemaType.JSON, definition, "JSON")

    def encode(self, value):
        return json.dumps(value).encode()

    def decode(self, data):
        return json.loads(data)


def hold(thing):
    held.append(thing)
    return len(held) - 1


def renamed(given, **names):
    return {theirs: given[ours] for ours, theirs in names.items() if ours in given}


def schema(given):
    match given.get("schema"):
        case {"type": "string"}:
            return schemas.StringSchema()
        case {"type": "avro", "definition": definition}:
            return schemas.AvroSchema(None, definition)
        case {"type": "json", "definition": definition}:
            return Json(definition)
    return schemas.BytesSchema()


def parse_id(stored):
    if stored in ("earliest", "latest"):
        return getattr(pulsar.MessageId, stored)
    return pulsar.MessageId.deserialize(base64.b64decode(stored))


def describe_id(found):
    return {
        "ledger": found.ledger_id(),
        "entry": found.entry_id(),
        "index": found.batch_index(),
        "partition": found.partition(),
        "stored": base64.b64encode(found.serialize()).decode(),
    }


def connect(given):
    options = renamed(given, ca_file="tls_trust_certs_file_path")
    if "token" in given:
        options["authentication"] = pulsar.AuthenticationToken(given["token"])
    if "patience_ms" in given:
        options["operation_timeout_seconds"] = given["patience_ms"] // 1000
    return pulsar.Client(given["url"], tls_validate_hostname="ca_file" in given, **options)


def producer(client, given):
    options = renamed(given, name="producer_name", chunking="chunking_enabled")
    if batch := given.get("batch"):
        options |= {"batching_enabled": True, "batching_max_messages": batch}
        options["batching_max_publish_delay_ms"] = 10_000
    if codec := given.get("compression"):
        options["compression_type"] = getattr(pulsar.CompressionType, CODECS[codec])
    if given.get("exclusive"):
        options["access_mode"] = pulsar.ProducerAccessMode.Exclusive
    # As in Java and Go. Here a full queue fails the message by default.
    options["block_if_queue_full"] = True
    return client.create_producer(given["topic"], schema=schema(given), **options)


def subscribe(client, given):
    options = renamed(
        given,
        queue="receiver_queue_size",
        nack_ms="negative_ack_redelivery_delay_ms",
        batch_index_acks="batch_index_ack_enabled",
    )
    if given["earliest"]:
        options["initial_position"] = pulsar.InitialPosition.Earliest
    if "dead_letters" in given:
        policy = pulsar.ConsumerDeadLetterPolicy(given["redeliveries_max"], given["dead_letters"])
        options["dead_letter_policy"] = policy
    if "pattern" in given:
        options["pattern_auto_discovery_period"] = 1
    topic = given.get("topic") or re.compile(given["pattern"])
    kind = getattr(pulsar.ConsumerType, given["type"].replace("_", ""))
    return client.subscribe(topic, given["name"], kind, schema(given), **options)


def of_client(client, given):
    match given["verb"]:
        case "partitions":
            return client.get_topic_partitions(given["topic"])
        case "producer":
            return hold(producer(client, given))
        case "subscribe":
            return hold(subscribe(client, given))
        case "reader":
            options = renamed(given, inclusive="start_message_id_inclusive")
            start = parse_id(given["start"])
            return hold(client.create_reader(given["topic"], start, schema(given), **options))
        case "table":
            return hold(client.create_table_view(given["topic"], schema=schemas.StringSchema()))
    raise NotImplementedError(given["verb"])


def send_one(producer, message):
    options = renamed(
        message,
        key="partition_key",
        ordering_key="ordering_key",
        properties="properties",
        event_time="event_timestamp",
        sequence="sequence_id",
    )
    if "delay_ms" in message:
        options["deliver_after"] = timedelta(milliseconds=message["delay_ms"])
    value, done = message["value"], Future()
    if isinstance(value, str) and isinstance(producer._schema, schemas.BytesSchema):
        value = value.encode()
    producer.send_async(
        value, lambda result, id: done.set_result((result, describe_id(id))), **options
    )
    return done


def send(producer, messages):
    sent = [send_one(producer, message) for message in messages]
    producer.flush()
    answers = [each.result(60) for each in sent]
    if failures := {str(result) for result, _ in answers if result != pulsar.Result.Ok}:
        raise RuntimeError(failures)
    return [found for _, found in answers]


def receive(source, wait_ms):
    try:
        message = (source.read_next if isinstance(source, pulsar.Reader) else source.receive)(
            wait_ms
        )
    except pulsar.Timeout:
        return None
    value = message.value()
    return {
        "handle": hold(message),
        "id": describe_id(message.message_id()),
        "value": value.decode() if isinstance(value, bytes) else value,
        "key": message.partition_key(),
        "ordering_key": message.ordering_key(),
        "properties": message.properties(),
        "event_time": message.event_timestamp(),
        "publish_time": message.publish_timestamp(),
        "redeliveries": message.redelivery_count(),
        "topic": message.topic_name(),
        "producer": message.producer_name(),
    }


def run(given):
    if "of" not in given:
        return hold(connect(given))
    target, message = held[given["of"]], held[given.get("message", 0)]
    verbs = {
        "close": lambda: target.close(),
        "send": lambda: send(target, given["messages"]),
        "last_sequence": lambda: target.last_sequence_id(),
        "receive": lambda: receive(target, given["wait_ms"]),
        "last_id": lambda: describe_id(target.get_last_message_id()),
        "ack": lambda: target.acknowledge(message),
        "ack_through": lambda: target.acknowledge_cumulative(message),
        "nack": lambda: target.negative_acknowledge(message),
        "redeliver": lambda: target.redeliver_unacknowledged_messages(),
        "seek": lambda: target.seek(parse_id(given["id"])),
        "seek_time": lambda: target.seek(given["time"]),
        "unsubscribe": lambda: target.unsubscribe(),
        "has_next": lambda: target.has_message_available(),
        "entries": lambda: entries(target),
    }
    return verbs.get(given["verb"], lambda: of_client(target, given))()


def entries(table):
    found = {}
    table.for_each(found.__setitem__)
    return found


def main():
    # The client logs to the standard output.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = {"result": run(json.loads(line))}
        except Exception as error:
            traceback.print_exc()
            reply = {"error": repr(error)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    main()
