from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from tests.harness.waiting import eventually


def write(api, topic, *values, **fields):
    records = [{"value": value} for value in values]
    return api("POST", f"{topic}/records", {"records": records, **fields})


def read(api, topic, query="", partition=0):
    return api("GET", f"{topic}/partitions/{partition}/records?{query}").body


def values(page):
    return [record["value"] for record in page["records"]]


def kafka_producer(standalone, **settings):
    return Producer({"bootstrap.servers": standalone.kafka_address, **settings})


def test_every_kind_of_value_survives_in_both_tiers(api):
    topic, binary = api.new_topic(), {"base64": "AP/+"}
    headers = [{"key": "h", "value": value} for value in (binary, None, "")]
    records = [
        {"key": binary, "value": binary, "headers": headers, "timestamp_ms": 2000},
        {"key": "", "value": None, "headers": [], "timestamp_ms": 4000},
        {"key": None, "value": "é\n\0", "headers": [], "timestamp_ms": 0},
    ]
    api("POST", f"{topic}/records", {"records": records})
    stored = [{"partition": 0, "offset": n, **record} for n, record in enumerate(records)]
    for _ in ("hot", "cold"):
        assert read(api, topic) == {"records": stored, "next_offset": 3, "end_offset": 3}
        found = [api("GET", f"{topic}/partitions/0/offsets?time_ms={ms}") for ms in (0, 3000, 5000)]
        assert [reply.body["at_time"] for reply in found] == [0, 1, None]
        api("POST", f"{topic}/offload", {"evict": True})
    assert api("GET", topic).body["partition_states"][0]["hot_offset"] == 3


def test_a_key_lands_where_a_kafka_client_with_javas_partitioner_puts_it(api, standalone):
    topic, keys, theirs = api.new_topic(7), [f"key-{n}" * (n % 4 + 1) for n in range(50)], {}
    producer = kafka_producer(standalone, partitioner="murmur2_random")

    def note(_, message):
        theirs[message.key().decode()] = message.partition()

    for key in keys:
        producer.produce(topic.rpartition("/")[2], b"", key, on_delivery=note)
    producer.flush(60)
    records = [{"key": key, "value": key} for key in keys]
    positions = api("POST", f"{topic}/records", {"records": records}).body["records"]
    assert [position["partition"] for position in positions] == [theirs[key] for key in keys]
    last = positions[-1]
    assert values(read(api, topic, f"offset={last['offset']}", last["partition"])) == keys[-1:]


def test_a_retry_with_a_producer_id_is_stored_once(api):
    topic, producer = api.new_topic(), api("POST", "/v1/producers").body

    def send(sequence):
        return write(api, topic, "a", "b", partition=0, producer={**producer, "sequence": sequence})

    assert send(0) == send(0) != send(2)
    assert send(9).error == (400, "out_of_order_sequence")
    assert api.ends(topic) == [4]


def test_a_page_can_start_and_end_inside_a_batch(api):
    topic = api.new_topic()
    write(api, topic, *"abcde")
    page = read(api, topic, "offset=1&limit=2")
    assert (values(page), page["next_offset"], page["end_offset"]) == (["b", "c"], 3, 5)


def test_a_long_poll_returns_what_arrives(api):
    topic = api.new_topic()
    assert read(api, topic, "offset=0&wait_ms=10")["records"] == []
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(read, api, topic, "offset=0&wait_ms=30000")
        write(api, topic, "late")
        assert values(waiting.result()) == ["late"]


def test_open_and_aborted_transactions_are_hidden(api, standalone):
    topic = api.new_topic()
    producer = kafka_producer(standalone, **{"transactional.id": "hidden"})
    producer.init_transactions(60)
    for value, end in (("no", producer.abort_transaction), ("yes", producer.commit_transaction)):
        producer.begin_transaction()
        producer.produce(topic.rpartition("/")[2], value)
        producer.flush(60)
        assert values(read(api, topic)) == []
        end(60)
    eventually(lambda: read(api, topic)["next_offset"] == 4)
    assert values(read(api, topic)) == ["yes"]


@pytest.mark.parametrize(
    ("record", "fields", "error"),
    [
        ({"value": "x" * 2000}, {}, (413, "too_large")),
        ({"value": {"not": "text"}}, {}, (400, "invalid")),
        ({"value": {"base64": "!"}}, {}, (400, "invalid")),
        ({"key": "no value"}, {}, (400, "invalid")),
        ({"value": "", "timestamp_ms": 2**62}, {}, (400, "invalid_timestamp")),
        ({"value": ""}, {"partition": 4}, (404, "unknown_topic")),
        ({"value": ""}, {"producer": {"id": 1, "sequence": 0}}, (400, "invalid")),
    ],
)
def test_one_refused_record_stores_none(api, record, fields, error):
    topic = api.new_topic(4, {"max.message.bytes": "1000"})
    records = [*({"key": str(n), "value": ""} for n in range(20)), record]
    assert api("POST", f"{topic}/records", {"records": records, **fields}).error == error
    assert api.ends(topic) == [0] * 4


def test_a_page_starts_at_a_time(api):
    topic = api.new_topic()
    records = [{"value": text, "timestamp_ms": 1000 * n} for n, text in enumerate("abc", 1)]
    api("POST", f"{topic}/records", {"records": records})
    for time_ms, values in [(0, "abc"), (2000, "bc"), (3001, "")]:
        page = api("GET", f"{topic}/partitions/0/records?time_ms={time_ms}").body
        assert [record["value"] for record in page["records"]] == list(values)
        assert page["next_offset"] == 3


def test_compaction_keeps_records_without_a_key(api):
    topic = api.new_topic(1, {"cleanup.policy": "compact"})
    records = [{"key": key, "value": str(n)} for n, key in enumerate([None, "k", None, "k"])]
    api("POST", f"{topic}/records", {"records": records})
    assert api("POST", f"{topic}/offload", {"compact": True, "evict": True}).status == 204
    kept = api("GET", f"{topic}/partitions/0/records").body["records"]
    assert [record["value"] for record in kept] == ["0", "2", "3"]


@pytest.mark.parametrize(
    ("path", "error"),
    [
        ("0/records?offset=1", (400, "offset_out_of_range")),
        ("0/records?offset=0&time_ms=0", (400, "invalid")),
        ("0/records?offset=-1", (400, "invalid")),
        ("0/records?wait_ms=999999", (400, "invalid")),
        ("1/records", (404, "unknown_topic")),
        ("x/offsets", (404, "unknown_topic")),
    ],
)
def test_bad_reads_get_a_stable_code(api, path, error):
    assert api("GET", f"{api.new_topic()}/partitions/{path}").error == error
