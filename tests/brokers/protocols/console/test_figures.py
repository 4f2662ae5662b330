"""Figures are true and current, or say that they are not, on any screen and by keyboard."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.site import Site, column, numbers, offsets, plain
from tests.clients.common import unique
from tests.harness.cluster import Cluster, Standalone
from tests.harness.s3 import S3Server
from tests.harness.waiting import eventually


def subscribe(site, topic, name, namespace="public/default"):
    path = f"/v1/topics/{topic}/subscriptions/{name}?namespace={namespace}"
    site.api("PUT", path, {"start": "earliest"})


def after_refresh(page, check):
    def refreshed():
        page.clock.fast_forward(6000)
        return check()

    eventually(refreshed)


def test_figures_move_under_the_focus_and_the_selection(site, page):
    namespace = site.new_namespace()
    for topic, count in (("a", 3), ("b", 2), ("c", 1)):
        site.new_topic(topic, namespace, plain(count))
        subscribe(site, topic, f"of-{topic}", namespace)
    page.clock.install()
    site.visit(page, f"consumers?namespace={namespace}")
    after_refresh(page, lambda: column(page, 5).all_inner_texts() == ["3", "2", "1"])
    link = page.get_by_role("link", name="of-c")
    link.focus()
    link.select_text()
    site.write("c", plain(10), namespace)
    after_refresh(page, lambda: column(page, 5).all_inner_texts() == ["11", "3", "2"])
    expect(link).to_be_focused()
    assert page.evaluate("getSelection().toString()") == "of-c"


@pytest.mark.long
def test_figures_say_their_age_while_the_broker_is_frozen(site, page):
    page.clock.install()
    site.visit(page, "cluster")
    bookies = page.locator(".stale .tile").filter(has_text="1 of 1alive").last
    expect(page.get_by_role("region", name="Bookies")).to_be_visible()
    expect(bookies).to_have_count(0)
    site.server.pause()
    try:
        page.clock.fast_forward(13_000)
        expect(page.get_by_role("alert").first).to_contain_text("This is how it was at")
        expect(bookies).to_be_visible()
    finally:
        site.server.resume()
    after_refresh(page, lambda: bookies.count() == 0)


@pytest.mark.long
def test_lag_is_shown_after_a_restart_and_with_one_partition_awake(tmp_path, page):
    with Standalone(tmp_path) as server:
        site = Site(server)
        topic = site.new_topic("jobs", records=plain(302), partitions=2)
        site.write(topic, plain(290), partition=1)
        subscribe(site, topic, "workers")
        server.stop()
        server.start().wait_ready()
        page.goto(f"{site.url}/#/consumers")
        row = ["workers", "subscription", "public/default", "jobs", "none"]
        expect(page.locator("td")).to_have_text([*row, "592"])
        site.write(topic, plain(1))
        expect(page.locator("td")).to_have_text([*row, "593"])


@pytest.mark.long
def test_a_group_that_has_never_committed_is_listed_with_its_lag(site, page):
    topic, group = site.new_topic(records=plain(7), partitions=2), unique("group")
    with site.consumer(group) as reader:
        reader.subscribe([topic])
        eventually(lambda: reader.poll(0.1))
        page.clock.install()
        site.visit(page, f"consumers?search={group}")
        row = "no commit in 2 partitions 7"
        after_refresh(page, lambda: column(page, 6).all_text_contents() == [row])
        page.get_by_role("link", name=group).click()
        expect(page.locator(".tile").first).to_have_text("Lag7records")


@pytest.mark.long
def test_every_page_fits_a_phone(site, page):
    topic = site.new_topic("t" * 200, records=[{"key": "k", "value": "x" * 500}] * 1234)
    subscribe(site, topic, name := "s" * 200)
    site.api("POST", f"/v1/group/reset?name={name}", {"topic": topic, "offset": 0})
    schema = json.dumps({"type": "object", "title": "T" * 200})
    site.api("POST", f"/v1/topics/{topic}/schema", {"type": "JSON", "text": schema})
    eventually(lambda: site.api("GET", f"/console/data/topics/{topic}/lag")["matches"] == 2)
    page.set_viewport_size({"width": 390, "height": 800})
    site.visit(page)
    outside = """parts => parts.filter(part => part.getBoundingClientRect().right > 390)
                               .map(part => part.outerHTML.slice(0, 100))"""
    of_topic = ("topic?", "records?open=0:1233&", "history?key=k&", "settings?")
    for place in (
        *("cluster", "topics?search=ttt", "consumers", "schemas", f"subject?name={topic}-value"),
        *(f"{each}topic={topic}" for each in (*of_topic, f"subscription?name={name}&")),
        f"group?name={name}",
    ):
        page.goto(f"{site.url}/#/{place}")
        expect(page.locator("main").locator("td, pre, summary").first).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        assert page.locator("a, button, td, pre, .tile, summary").evaluate_all(outside) == [], place
        assert page.evaluate("document.documentElement.scrollWidth") == 390, place


@pytest.mark.long
def test_the_keyboard_keeps_its_place_after_each_action(site, page):
    topic = site.new_topic(records=plain(60))
    site.new_namespace()
    site.visit(page, f"records?topic={topic}")
    older = page.get_by_role("button", name="Older")
    expect(offsets(page)).to_have_text(numbers(35, 60))
    older.focus()
    for shown in (numbers(10, 35), numbers(10)):
        page.keyboard.press("Enter")
        expect(offsets(page)).to_have_text(shown)
        expect(older).to_be_focused()
    (opener := page.get_by_role("button", name="Produce a record")).press("Enter")
    page.keyboard.type("key")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("offset 60")
    expect(opener).to_be_focused()
    page.get_by_role("link", name="public/default").press("Enter")
    expect(page.locator("main")).to_be_focused()
    page.keyboard.press("Tab")
    expect(page.locator("option").nth(1)).to_be_attached()
    page.keyboard.press("End")
    expect(page).to_have_url(re.compile("namespace=team"))
    expect(page.get_by_label("Namespace")).to_be_focused()


@pytest.mark.long
def test_a_cold_folder_that_has_gone_is_named(tmp_path, page):
    with Standalone(tmp_path) as server:
        site = Site(server)
        site.evict(topic := site.new_topic(records=plain(10)))
        Path(server.store_url).rename(tmp_path / "away")
        page.goto(f"{site.url}/#/topic?topic={topic}")
        expect(page.get_by_role("alert")).to_contain_text(server.store_url)
        page.locator("nav").get_by_text("Cluster").click()
        expect(page.get_by_role("alert").first).to_contain_text(server.store_url)
        (tmp_path / "away").rename(server.store_url)
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.long
def test_the_console_shows_a_cluster_in_trouble(tmp_path, page, monkeypatch):
    with S3Server(tmp_path) as s3:
        monkeypatch.setenv("AWS_ENDPOINT_URL", s3.endpoint)
        with Cluster(tmp_path, s3.new_store()) as cluster:
            site = Site(cluster.brokers[0])
            topic = site.new_topic(records=[{"value": "x"}] * 10)
            site.api("POST", f"/v1/topics/{topic}/offload", {"evict": True})
            site.write(topic, [{"value": "x"}] * 10)
            s3.pause()
            cluster.bookies[0].kill()
            page.goto(f"{site.url}/#/topic?topic={topic}")
            expect(page.get_by_role("alert")).to_contain_text("the bucket does not answer")
            expect(page.locator(".piece.unlisted")).to_be_visible()
            expect(page.locator(".piece.sealed.short")).to_be_visible(timeout=60_000)
            page.screenshot(path=tmp_path / "topic.png", full_page=True)
            page.locator("nav").get_by_text("Cluster").click()
            expect(page.get_by_role("region", name="Bookies")).to_contain_text("down")
            cells = (
                page.get_by_role("row").filter(has_text=cluster.bookies[0].address).locator("td")
            )
            named = f"bookie {cells.nth(1).inner_text()} ({cluster.bookies[0].address}) is down"
            expect(page.get_by_role("alert").filter(has_text=named)).to_be_visible()
            cells.first.select_text()
            cluster.bookies[1].kill()
            expect(page.locator(".tile").nth(1)).to_contain_text("1 of 3", timeout=60_000)

            other = cluster.brokers[1]
            other.kill()
            row = page.get_by_role("row").filter(has_text=other.kafka_address)
            expect(row).to_contain_text("down")
            expect(page.locator(".tile").first).to_contain_text("1 of 2")
            page.screenshot(path=tmp_path / "cluster.png", full_page=True)
            site.server.kill()
            expect(page.get_by_role("alert").first).to_contain_text("This is how it was at")
            expect(page.get_by_role("region", name="Bookies")).to_be_visible()
