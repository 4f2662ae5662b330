"""Changes through the console: within the grants, audited, and after a question if they destroy."""

import json

import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.site import MARKUP, NOON_MS, answer, click, column, fill, plain
from tests.clients.common import unique
from tests.monitoring.asking import ask

HOME = "public/default"


def test_an_admin_creates_changes_and_deletes_a_topic(site, page):
    user, token = site.new_token(HOME, action="admin", scope=HOME)
    topic, dialog = unique("made"), page.get_by_role("dialog")

    def now():
        summary = site.api("GET", f"/v1/topics/{topic}/summary")
        return summary["partitions"], summary["config"]

    site.visit(page, "topics", token)
    click(page, "Create a topic")
    fill(page, Name=topic, Partitions="2", Settings=f"retention.ms={MARKUP}")
    answer(page, "Create")
    expect(dialog.get_by_role("alert")).to_contain_text(f"from -1 up, not '{MARKUP}'")
    fill(page, Settings="retention.ms=5000000\n")
    answer(page, "Create")
    page.get_by_role("link", name="Settings").click()
    assert now() == (2, {"retention.ms": "5000000"})

    click(page, "Change retention.ms")
    fill(page, Value="1000000")
    dialog.get_by_role("button", name="Save").dblclick()
    expect(dialog.get_by_role("alert")).to_contain_text("Records may be deleted")
    expect(dialog.get_by_role("button", name="Back")).to_be_visible()
    assert now() == (2, {"retention.ms": "5000000"})
    answer(page, "Save")
    row = page.get_by_role("row").filter(has=page.get_by_label("Change retention.ms", exact=True))
    expect(row).to_contain_text("1000000this topic")
    click(page, "Change retention.ms")
    page.get_by_label("Go back to the default").check()
    answer(page, "Save")
    expect(row).to_contain_text("-1default")

    click(page, "Add partitions")
    answer(page, "Add")
    expect(dialog.get_by_role("button", name="Back")).to_be_focused()
    assert now() == (2, {})
    answer(page, "Add")
    expect(page.get_by_role("status")).to_contain_text("has 3 partitions")
    assert now() == (3, {})

    click(page, "Delete the topic")
    fill(page, Type="another")
    answer(page, "Delete")
    expect(dialog).to_contain_text("that is not its name")
    fill(page, Type=topic)
    answer(page, "Delete")
    expect(page.get_by_role("status")).to_contain_text("is deleted")
    assert site.audited(user) == [
        ("create_topic", topic, "", "invalid_setting"),
        ("create_topic", topic, "", "ok"),
        ("alter_topic", topic, "retention.ms=1000000", "ok"),
        ("alter_topic", topic, "retention.ms=None", "ok"),
        ("alter_topic", topic, "partitions=3", "ok"),
        ("delete_topic", topic, "", "ok"),
    ]


@pytest.mark.parametrize(
    ("config", "change", "risk"),
    [
        ({}, "cleanup.policy=compact", "Records may be deleted"),
        ({}, "queue.delete.acknowledged=true", "Records may be deleted"),
        ({"queue.backlog.records": "5"}, "queue.overflow=drop-oldest", "Subscriptions may lose"),
        ({"iceberg.snapshot.retention.ms": "9"}, "iceberg.snapshot.retention.ms=8", "The Iceberg"),
        ({"deletion.protection": "true"}, "deletion.protection=false", "The topic and its"),
        ({"retention.ms": "9000000"}, "retention.ms=9000001", None),
    ],
)
def test_a_setting_that_may_destroy_is_known_before_it_is_made(site, config, change, risk):
    topic, (name, value) = site.new_topic(config=config), change.split("=")
    effect = site.api("GET", f"/console/data/topics/{topic}/effect?name={name}&value={value}")
    assert [each.startswith(risk) for each in effect["risks"]] == ([True] if risk else [])
    assert site.api("GET", f"/v1/topics/{topic}/summary")["config"] == config


def test_a_record_is_stored_once_although_its_reply_was_lost(site, page):
    topic = site.new_topic(partitions=2)
    user, token = site.new_token(HOME, action="produce", scope=HOME, topics=topic)
    site.visit(page, f"topic?topic={topic}", token)
    click(page, "Produce a record")
    fill(page, Key="/w==", Value=f"{MARKUP}\né", Headers="a=b=c\na=", Partition="1")
    page.get_by_label("Form of the key").select_option("Base64")
    page.route("**/records?*", lambda route: (route.fetch(), route.abort()), times=1)
    answer(page, "Produce")
    expect(page.get_by_role("alert")).to_contain_text("It may have been done all the same")
    answer(page, "Produce")
    expect(page.get_by_role("status")).to_have_text("The record is at offset 0 of partition 1.")
    [record] = site.stored(topic, 1)
    assert (record["key"], record["value"]) == ({"base64": "/w=="}, f"{MARKUP}\né")
    assert record["headers"] == [{"key": "a", "value": "b=c"}, {"key": "a", "value": ""}]
    assert site.audited(user) == [("produce_record", topic, "1:0", "ok")] * 2


@pytest.mark.long
def test_a_record_that_deletes_or_does_not_fit_asks_first(site, page):
    topic = site.new_topic(config={"cleanup.policy": "compact"})
    site.api("POST", f"/v1/topics/{topic}/schema", {"type": "AVRO", "text": json.dumps("string")})
    site.visit(page, f"topic?topic={topic}")
    click(page, "Produce a record")
    fill(page, Key="k", Value="text")
    answer(page, "Produce")
    expect(page.get_by_role("alert")).to_contain_text("The topic has Avro schemas")
    answer(page, "Back")
    page.get_by_label("Form of the value").select_option("Null")
    answer(page, "Produce")
    expect(page.get_by_role("alert")).to_contain_text("deletes this key's records")
    assert site.stored(topic) == []
    answer(page, "Produce")
    page.get_by_role("link", name="Show it").click()
    expect(page.locator("details[open] .record-body")).to_contain_text("Valuenull")


def test_a_subscription_is_moved_after_a_look_at_what_it_skips(site, page):
    records = [{"value": "x", "timestamp_ms": NOON_MS + n * 1000} for n in range(10)]
    topic = site.new_topic(records=records, partitions=2)
    site.write(topic, records[:4], partition=1)
    site.api("PUT", f"/v1/topics/{topic}/subscriptions/jobs", {"start": "earliest"})
    user, token = site.new_token(HOME, action="consume", scope=HOME)
    site.visit(page, f"subscription?topic={topic}&name=jobs", token)
    lag, dialog = page.locator(".tile strong").first, page.get_by_role("dialog")
    click(page, "Move")
    page.get_by_label("Move to").select_option("The end")
    answer(page, "Move")
    expect(dialog).to_contain_text("jobs will skip 14 offsets")
    assert site.api("GET", f"/v1/topics/{topic}/subscriptions/jobs")["backlog"] == 14
    answer(page, "Move")
    expect(lag).to_have_text("0")
    click(page, "Move")
    page.get_by_label("Move to").select_option("A time")
    fill(page, Time="2026-01-01T12:00:07")
    answer(page, "Move")
    expect(dialog.locator("td:last-child")).to_have_text(["repeats 3", "stays"])
    answer(page, "Move")
    expect(lag).to_have_text("3")
    target = f"{topic}/jobs"
    assert site.audited(user) == [
        ("seek_subscription", target, "0:10, 1:4", "ok"),
        ("seek_subscription", target, "0:7, 1:4", "ok"),
    ]


@pytest.mark.long
def test_a_group_is_moved_and_deleted(site, page):
    topic, group = site.new_topic(records=plain(10)), unique("group")
    site.api("POST", f"/v1/group/reset?name={group}", {"topic": topic})
    user, token = site.new_token(HOME, action="admin", scope=HOME)
    site.visit(page, f"group?name={group}", token)
    click(page, "Move")
    page.get_by_label("Move to").select_option("An offset")
    fill(page, Offset="4")
    answer(page, "Move")
    expect(page.get_by_role("dialog")).to_contain_text("skip 0 offsets, and get 6 again")
    answer(page, "Move")
    expect(page.locator(".tile strong").first).to_have_text("6")
    click(page, "Delete")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    click(page, "Delete")
    answer(page, "Delete")
    expect(page.get_by_role("status")).to_contain_text("is deleted")
    assert site.audited(user) == [
        ("reset_group", group, f"{topic} 0:4", "ok"),
        ("delete_group", group, "", "ok"),
    ]


def test_what_the_grants_lack_is_not_offered_and_is_refused_and_audited(site, page):
    topic = site.new_topic(records=plain(1))
    site.api("PUT", f"/v1/topics/{topic}/subscriptions/theirs", {"start": "earliest"})
    user, token = site.new_token(HOME, action="consume", scope=HOME, groups="mine")
    site.visit(page, f"topics?search={topic}", token)
    expect(column(page, 1)).to_have_text([topic])
    expect(page.locator("main button")).to_have_count(0)
    page.goto(f"{site.url}/#/settings?topic={topic}")
    expect(column(page, 1).first).to_have_text("cleanup.policy")
    expect(page.locator("main button")).to_have_count(0)
    base = f"{site.url}/console/data/topics/{topic}"
    assert ask(f"{base}/records", "POST", {"records": plain(1)}, token).status == 403
    assert ask(f"{base}/subscriptions/theirs/seek", "POST", {"end": True}, token).status == 403
    assert site.audited(user) == [
        ("produce_record", topic, "", "forbidden"),
        ("seek_subscription", f"{topic}/theirs", "", "forbidden"),
    ]


@pytest.mark.long
def test_a_script_cannot_flood_the_audit_log_through_the_console(site):
    topic = site.new_topic()
    user, token = site.new_token(HOME, action="produce", scope=HOME)
    url, body = f"{site.url}/console/data/topics/{topic}/records", {"records": plain(1)}
    statuses = [ask(url, "POST", body, token).status for _ in range(60)]
    assert set(statuses) == {200, 429}
    assert len(site.audited(user)) == len(site.stored(topic)) == statuses.count(200)
