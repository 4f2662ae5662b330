"""The record browser: paging, opening, decoding, and one key's history."""

import base64
import json
import re
from pathlib import Path

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf.source_context_pb2 import SourceContext
from playwright.sync_api import expect

from tests.brokers.protocols.console.site import (
    MARKUP,
    NOON_MS,
    SASL,
    TOKEN,
    click,
    column,
    numbers,
    offsets,
    plain,
)
from tests.clients.common import transactional, unique
from tests.monitoring.asking import ask


def test_records_are_found_by_offset_and_by_time_in_either_tier(site, page):
    records = [{"value": f"v{n}", "timestamp_ms": NOON_MS + n * 1000} for n in range(60)]
    topic = site.new_topic(records=records[:30])
    site.api("POST", f"/v1/topics/{topic}/offload", {"evict": True})
    site.write(topic, records[30:])
    site.visit(page, f"records?topic={topic}")
    expect(offsets(page)).to_have_text(numbers(35, 60))
    click(page, "Oldest")
    expect(page.locator("summary").first).to_contain_text("2026-01-01 12:00:00.000")
    page.get_by_label("or from time").fill("2026-01-01T12:00:50")
    click(page, "Show")
    expect(offsets(page)).to_have_text(numbers(50, 60))
    page.get_by_label("From offset").fill("58")
    click(page, "Show")
    expect(offsets(page)).to_have_text(numbers(58, 60))
    page.get_by_label("Partition").fill("9")
    click(page, "Show")
    expect(page.get_by_role("alert")).to_contain_text("has no partition 9")


def test_binary_huge_and_odd_values_are_shown_and_downloaded_whole(site, page):
    binary = bytes(range(256)) * 1000
    records = [
        {"key": "a\u202eb\0", "value": None},
        {"key": "", "value": {"base64": base64.b64encode(binary).decode()}},
        {"value": "é" * 2_000_000},
    ]
    topic = site.new_topic(records=records, config={"max.message.bytes": "8000000"})
    site.visit(page, f"records?topic={topic}")
    odd, raw, huge = (page.locator("details").nth(number) for number in range(3))
    expect(odd).to_contain_text(r"a\u202eb\u0000null")
    for record, shown, whole in (
        (raw, "0040  40 41 42 43", binary),
        (huge, "The first 20,000 characters", "é".encode() * 2_000_000),
    ):
        record.locator("summary").click()
        expect(record).to_contain_text(shown)
        with page.expect_download() as download:
            record.get_by_role("button", name="Download").last.click()
        assert Path(download.value.path()).read_bytes() == whole
    assert len(page.content()) < 100_000


def binary(data):
    return {"base64": base64.b64encode(data).decode()}


def walk(page, wanted):
    """From the newest page to the oldest, and back. Each page is full, but for the last."""
    wanted = [f"{offset:,}" for offset in wanted]
    older = [wanted[max(end - 25, 0) : end] for end in range(len(wanted), 0, -25)]
    newer = [wanted[first : first + 25] for first in range(0, len(wanted), 25)]
    for begin, turn, pages in (("Newest", "Older", older), ("Oldest", "Newer", newer)):
        click(page, begin)
        for shown in pages:
            expect(offsets(page)).to_have_text(shown)
            if shown is not pages[-1]:
                click(page, turn)
        expect(page.get_by_role("button", name=turn)).to_be_disabled()
        click(page, "Newest")
        expect(offsets(page)).to_have_text(older[0])


def test_no_page_skips_a_record_between_the_tiers(site, page):
    topic = site.new_topic(records=plain(100))
    site.evict(topic)
    site.write(topic, plain(40))
    site.visit(page, f"records?topic={topic}")
    walk(page, range(140))


@pytest.mark.long
def test_the_newest_page_ends_with_the_few_hot_records(site, page):
    topic = site.new_topic(records=plain(1000))
    site.evict(topic)
    site.write(topic, plain(3))
    site.visit(page, f"records?topic={topic}")
    expect(offsets(page)).to_have_text([f"{offset:,}" for offset in range(978, 1003)])


@pytest.mark.long
def test_no_page_skips_a_large_record(site, page):
    topic = site.new_topic()
    for number in range(60):
        site.write(topic, [{"value": "x" * 500_000}])
        if number == 30:
            site.evict(topic)
    site.visit(page, f"records?topic={topic}")
    walk(page, range(60))


@pytest.mark.long
def test_pages_reach_over_what_compaction_has_removed(site, page):
    topic = site.new_topic(config={"cleanup.policy": "compact"})
    keys = [f"k{n}" if n % 170 == 5 else "busy" for n in range(10_000)]
    site.write(topic, [{"key": key, "value": "x"} for key in keys])
    site.evict(topic, compact=True)
    site.visit(page, f"records?topic={topic}")
    walk(page, [*range(5, 10_000, 170), 9999])


@pytest.mark.long
def test_pages_leave_out_an_aborted_transaction_and_name_an_open_one(site, page):
    topic = site.new_topic(records=plain(30))
    producer = transactional(site.server.kafka_address, unique("id"), **SASL)

    def write(count):
        producer.begin_transaction()
        for _ in range(count):
            producer.produce(topic, "x" * 1000)
        assert producer.flush(60) == 0

    write(3000)
    producer.abort_transaction(60)
    site.visit(page, f"records?topic={topic}")
    walk(page, range(30))
    write(7)
    click(page, "Newest")
    expect(page.get_by_role("alert")).to_contain_text("holds back the last 7 offsets")
    expect(offsets(page)).to_have_text(numbers(5, 30))
    producer.abort_transaction(60)


@pytest.mark.long
def test_a_quota_shortens_a_page_and_skips_nothing(site):
    namespace = site.new_namespace()
    topic = site.new_topic(namespace=namespace)
    for _ in range(3):
        site.write(topic, [{"value": "x" * 900_000}], namespace)
    site.api("PATCH", f"/v1/namespaces/{namespace}", {"quotas": {"consume.bytes.per.second": 1024}})
    url = f"/console/data/topics/{topic}/partitions/0/records?namespace={namespace}&offset=0"
    page = site.api("GET", url)
    assert 0 < page["next_offset"] < 3
    assert [row["offset"] for row in page["rows"]] == list(range(page["next_offset"]))
    assert ask(site.url + url, token=TOKEN).status == 429


@pytest.mark.long
def test_an_open_record_is_in_the_address_with_its_headers_whole(site, page):
    text, data = "h" * 430 + "0123456789", bytes(range(200, 256))
    headers = [{"key": text, "value": text}, {"key": "raw", "value": binary(data)}]
    headers += [{"key": f"h{number}"} for number in range(250)]
    topic = site.new_topic(records=[*plain(30), {"value": "mine", "headers": headers}])
    site.visit(page, f"records?topic={topic}")
    page.locator("summary").last.click()
    site.write(topic, plain(100))
    page.reload()
    record = page.locator("details[open]")
    expect(record.locator("pre").first).to_have_text("mine")
    expect(record.locator("td code").nth(1)).to_have_text(text)
    expect(record.locator("td pre")).to_contain_text("0030  f8 f9 fa fb fc fd fe ff")
    is_cut = "cells => cells.some(cell => cell.scrollWidth > cell.clientWidth)"
    assert not record.locator("td").evaluate_all(is_cut)
    click(page, "Show more")
    expect(record.locator("tbody tr")).to_have_count(252)
    record.locator("summary").click()
    assert "open=" not in page.url


def test_records_are_decoded_by_their_schemas_which_can_be_seen(site, page):
    topic, settings = site.new_topic(), {"basic.auth.user.info": f"admin:{TOKEN}"}
    key, value = (SerializationContext(topic, at) for at in (MessageField.KEY, MessageField.VALUE))
    fields = [{"name": "id", "type": "long"}, {"name": "note", "type": "string"}]
    order = {"type": "record", "name": "Order", "fields": fields}
    later = order | {"fields": [*fields, {"name": "paid", "type": "boolean", "default": False}]}
    with SchemaRegistryClient({"url": f"{site.url}/registry", **settings}) as registry:
        named = AvroSerializer(registry, '"string"')("ann", key)
        old = AvroSerializer(registry, json.dumps(order))({"id": 2**63 - 1, "note": MARKUP}, value)
        new = AvroSerializer(registry, json.dumps(later))(
            {"id": 2, "note": "", "paid": True}, value
        )
        elsewhere = SerializationContext(unique("other"), MessageField.VALUE)
        proto = ProtobufSerializer(SourceContext, registry)(SourceContext(file_name="a"), elsewhere)
    values = [old, new, proto, old[:-3], b"\0\0\1\0\0\xff"]
    site.write(topic, [{"key": binary(named), "value": binary(each)} for each in values])
    site.visit(page, f"records?topic={topic}")
    expect(page.locator("summary > :nth-child(3)")).to_have_text(['"ann"'] * 5)
    expect(page.locator("summary > :nth-child(4)")).to_have_text(
        [
            f'{{"id":9223372036854775807,"note":"{MARKUP}"}}',
            '{"id":2,"note":"","paid":true}',
            '{"file_name":"a"}',
            *[re.compile("^not decoded")] * 2,
        ]
    )
    first, unknown = page.locator("details").first, page.locator("details").last
    first.locator("summary").click()
    expect(first.locator("pre").last).to_contain_text("9223372036854775807")
    shown = first.locator("pre").last.text_content()
    assert shown == json.dumps({"id": 2**63 - 1, "note": MARKUP}, indent=2)
    first.get_by_role("button", name="Show as stored").last.click()
    expect(first.locator("pre").last).to_contain_text(old[:8].hex(" "))
    unknown.locator("summary").click()
    expect(unknown.get_by_role("alert")).to_contain_text("the registry has no schema 65536")

    page.locator(".tabs").get_by_text("Schemas").click()
    expect(column(page, 1)).to_have_text([f"{topic}-key", f"{topic}-value"])
    page.get_by_role("link", name=f"{topic}-value").click()
    assert json.loads(page.locator("pre").text_content()) == later
    page.get_by_label("Version").select_option("1")
    expect(page.locator("pre")).not_to_contain_text("paid")
    assert json.loads(page.locator("pre").text_content()) == order


@pytest.mark.long
def test_a_long_search_for_a_key_goes_on_by_itself_and_can_be_stopped(site, page):
    namespace = site.new_namespace()
    topic = site.new_topic(namespace=namespace)
    for _ in range(12):
        site.write(topic, [{"key": "k", "value": "x" * 900_000}], namespace)
    quotas = {"consume.bytes.per.second": 400_000}
    site.api("PATCH", f"/v1/namespaces/{namespace}", {"quotas": quotas})
    site.visit(page, f"history?namespace={namespace}&topic={topic}&key=k")
    click(page, "Stop")
    expect(page.locator(".footer")).to_contain_text("so far")
    expect(page.get_by_role("button", name="Search on")).to_be_visible()
    assert 0 < offsets(page).count() < 12
    site.api("PATCH", f"/v1/namespaces/{namespace}", {"quotas": dict.fromkeys(quotas)})
    click(page, "Search on")
    expect(offsets(page)).to_have_text(numbers(12))


@pytest.mark.long
def test_a_key_is_found_in_every_partition_of_a_topic_that_cannot_be_indexed(site, page):
    topic = site.new_topic(partitions=2)
    for partition in (0, 1):
        site.write(topic, [{"key": "k", "value": "x"}], partition=partition)
    site.api("PATCH", f"/v1/topics/{topic}", {"config": {"key.index": "true"}})
    site.visit(page, f"settings?topic={topic}")
    expect(page.get_by_role("row").filter(has_text="key.index")).to_contain_text("false refused")
    page.goto(f"{site.url}/#/history?topic={topic}&key=k")
    expect(offsets(page)).to_have_text(["0: 0", "1: 0"])


@pytest.mark.parametrize("indexed", [pytest.param(True, marks=pytest.mark.long), False])
def test_one_keys_history_comes_from_both_tiers(site, page, indexed):
    topic = site.new_topic(partitions=3, config={"key.index": str(indexed)})
    key, written = binary(b"\xff &key=#"), []
    for first, partition in ((0, 0), (20, 2)):
        records = [each | {"key": k} for each in plain(20, first) for k in (key, "other")]
        body = {"records": records, "partition": None if indexed else partition}
        written += site.api("POST", f"/v1/topics/{topic}/records", body)["records"][::2]
        if not first:
            site.evict(topic)
    places = [f"{each['partition']}: {each['offset']}" for each in written]
    site.visit(page, f"records?topic={topic}&partition={written[0]['partition']}&offset=0")
    page.locator("summary").first.click()
    page.get_by_role("link", name="its history").click()
    expect(offsets(page)).to_have_text(places[:25])
    click(page, "Search on")
    expect(offsets(page)).to_have_text(places)
    page.locator("summary").last.click()
    page.reload()
    expect(page.locator("details[open] pre").last).to_have_text("v39")
    expect(page.locator(".footer")).to_contain_text("40 records in all")
    page.get_by_label("Key", exact=True).fill("nobody")
    click(page, "Find")
    expect(page.get_by_role("alert")).to_contain_text("the key is not Base64")
    page.get_by_label("Form of the key").select_option("Text")
    click(page, "Find")
    expect(page.get_by_text("No record has this key.")).to_be_visible()
