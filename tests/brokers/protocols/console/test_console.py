"""The console in a browser, on a broker with authentication."""

import re

import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.site import MARKUP, TOKEN, click, column, sign_in
from tests.clients.common import unique
from tests.harness.waiting import eventually
from tests.monitoring.asking import Scrape, ask, done


def test_a_wrong_token_is_refused_and_signing_out_forgets_the_right_one(site, page):
    site.visit(page, token="wrong")
    expect(page.get_by_role("alert")).to_contain_text("The token was refused")
    sign_in(page, TOKEN)
    expect(page.get_by_role("region", name="Brokers")).to_contain_text(site.server.kafka_address)
    page.reload()
    expect(page.get_by_role("region", name="Bookies").locator(".badge")).to_have_text("up")
    click(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.evaluate("sessionStorage.length + localStorage.length") == 0


def test_a_mirror_shows_its_lag_and_its_problems(site, page):
    source, copy = site.new_namespace(), site.new_namespace()
    topic = site.new_topic(namespace=source, records=[{"value": "x"}])
    new = {"name": "west", "source": site.url, "source_namespace": source, "topics": ".*"}
    _, token = site.new_token(source, action="admin", scope=source)
    site.api("POST", f"/v1/mirrors?namespace={copy}", new | {"access": {"token": token}})
    site.visit(page)
    cells = page.get_by_role("region", name="Mirrors").locator("td")
    dated = re.compile(r"\d{4}-")
    expect(cells).to_have_text(["west", site.url, copy, "copying", "1", "0", dated])
    page.locator("nav").get_by_text("Mirrors").click()
    page.get_by_role("link", name="west").click()
    expect(page.locator("td")).to_have_text([topic, "0", "1", "1", dated, ""])
    site.api("DELETE", f"/v1/topics/{topic}?namespace={source}")
    expect(page.get_by_role("alert").first).to_contain_text("the source has deleted the topic")
    expect(page.locator(".tile").nth(1)).to_contain_text("at least 0")
    site.api("DELETE", "/v1/mirrors/west")


def test_topics_are_paged_and_searched(site, page):
    namespace = site.new_namespace()
    names = [site.new_topic(f"t{number:02}", namespace) for number in range(53)]
    site.visit(page, "topics")
    page.get_by_label("Namespace").select_option(namespace)
    expect(column(page, 1)).to_have_text(names[:50])
    click(page, "Next")
    expect(column(page, 1)).to_have_text(names[50:])
    page.reload()
    expect(column(page, 1)).to_have_text(names[50:])
    click(page, "Previous")
    expect(column(page, 1)).to_have_text(names[:50])
    page.get_by_label("Search topics").fill("T1 ")
    expect(column(page, 1)).to_have_text(names[10:20])
    page.get_by_role("link", name="t12").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("t12")
    page.go_back()
    expect(page.get_by_label("Search topics")).to_have_value("T1 ")
    expect(column(page, 1)).to_have_text(names[10:20])
    page.get_by_label("Search topics").fill("&nothing")
    expect(page.get_by_text("No topic matches.")).to_be_visible()


def test_a_partition_shows_what_is_in_s3_sealed_and_open_and_its_throughput(site, page):
    topic = site.new_topic(partitions=17)
    for count, offload in ((50, {"evict": True}), (30, {}), (20, None)):
        site.write(topic, [{"value": "x"}] * count)
        if offload is not None:
            site.api("POST", f"/v1/topics/{topic}/offload", offload)
    site.visit(page, f"topic?topic={topic}")
    first = page.locator(".partition").first
    expect(first).to_contain_text(site.server.kafka_address)
    lane = first.locator(".lane").first.bounding_box()

    def drawn(kind):
        boxes = [piece.bounding_box() for piece in first.locator(f".piece.{kind}").all()]
        edges = ((box["x"] - lane["x"], box["x"] - lane["x"] + box["width"]) for box in boxes)
        return [tuple(round(100 * x / lane["width"]) for x in pair) for pair in edges]

    assert drawn("cold") == [(0, 50), (50, 80)]
    assert (drawn("sealed"), drawn("open")) == ([(50, 80)], [(80, 100)])
    click(page, "Next")
    expect(page.locator(".partition")).to_have_text([re.compile("Partition 16idleNo records yet")])

    def charted():
        steps = site.api("GET", f"/console/data/topics/{topic}/throughput")["steps"]
        return sum(step[1] for step in steps) > 0

    eventually(charted)
    page.reload()
    points = page.get_by_role("region", name="Records").locator("polyline.produced")
    assert min(float(point.split(",")[1]) for point in points.get_attribute("points").split()) < 100


def test_what_users_wrote_stays_text(site, page):
    record = {"key": MARKUP, "value": MARKUP, "headers": [{"key": MARKUP, "value": MARKUP}]}
    topic, group = site.new_topic(records=[record] * 3), f"{MARKUP}&name=#/?"
    with site.consumer(group, client_id=MARKUP) as reader:
        reader.subscribe([topic])
        reader.commit(eventually(lambda: reader.poll(0.1)), asynchronous=False)
        eventually(lambda: site.api("GET", f"/console/data/topics/{topic}/lag")["lags"])
        site.visit(page, f"topic?topic={topic}")
        expect(page.locator("tbody td")).to_have_text([group, "group", "1", "2"])
        page.get_by_role("link", name=group).click()
        expect(page.get_by_role("heading", level=1)).to_contain_text(group)
        expect(page.get_by_role("cell", name=MARKUP, exact=True)).to_be_visible()
    expect(page.locator("main img, main b")).to_have_count(0)
    page.get_by_role("link", name="1", exact=True).click()
    page.locator("summary").first.click()
    expect(page.locator(".record-body").locator("pre, code")).to_have_text([MARKUP] * 4)
    expect(page.locator("main img, main b")).to_have_count(0)
    page.goto(f"{site.url}/#/records?topic={MARKUP}")
    expect(page.get_by_role("alert")).to_contain_text("illegal topic name")
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_browser_itself_refuses_markup(site, page):
    page.goto(site.url)
    attempt = (
        "() => { try { document.body.innerHTML = '<b>' } catch (error) { return error.name } }"
    )
    assert page.evaluate(attempt) == "TypeError"
    page.wait_for_load_state("networkidle")
    page.faults.clear()


def test_a_user_sees_only_what_the_grants_cover_until_they_end(site, page):
    mine, theirs = site.new_namespace(), site.new_namespace()
    for namespace, topic in ((mine, "open"), (mine, "secret"), (theirs, "other")):
        site.new_topic(topic, namespace)
        site.api("PUT", f"/v1/topics/{topic}/subscriptions/of-{topic}?namespace={namespace}", {})
        site.write(topic, [{"value": "x"}], namespace)
    eventually(lambda: site.api("GET", "/console/data/cluster/lag?search=of-")["matches"] == 3)
    user, token = site.new_token(mine, action="consume", scope=mine, topics="open")
    for path in (
        "cluster/lag",
        "cluster/throughput",
        *(f"{what}?namespace={theirs}" for what in ("topics", "lag", "topics/other/tiers")),
        *(f"topics/secret/{what}" for what in ("tiers", "lag", "throughput")),
    ):
        assert ask(f"{site.url}/console/data/{path}", token=token).status == 403, path
    _, writer = site.new_token(mine, action="produce", scope=mine)
    assert done(f"{site.url}/console/data/lag", token=writer)["lags"] == []

    site.visit(page, token=token)
    expect(page.locator("nav a")).to_have_text(["Topics", "Consumers", "Schemas"])
    expect(column(page, 1)).to_have_text(["open"])
    expect(page.locator("option")).to_have_text([mine])
    page.locator("nav").get_by_text("Consumers").click()
    expect(column(page, 1)).to_have_text(["of-open"])
    page.get_by_role("link", name="of-open").click()
    expect(page.locator(".tile").first).to_have_text("Lag1records")
    site.api("DELETE", f"/v1/users/{user}")
    page.locator("nav").get_by_text("Topics").click()
    expect(page.get_by_label("Token")).to_be_visible()


@pytest.mark.long
def test_each_user_begins_where_its_grants_are(site, page):
    first, second = site.new_namespace(), site.new_namespace()
    site.new_topic("alpha", first), site.new_topic("beta", second)
    one, token = site.new_token(first, action="consume", scope=first)
    _, visitor = site.new_token("public/default", action="consume", scope=second)
    site.visit(page, f"topic?namespace={first}&topic=alpha", token)
    expect(page.get_by_role("region", name="Partitions")).to_be_visible()
    click(page, "Sign out")
    assert "alpha" not in page.url + page.title() + page.content()
    sign_in(page, visitor)
    expect(column(page, 1)).to_have_text(["beta"])

    click(page, "Sign out")
    sign_in(page, token)
    page.get_by_role("link", name="alpha").click()
    site.api("DELETE", f"/v1/users/{one}")
    page.reload()
    sign_in(page, visitor)
    expect(column(page, 1)).to_have_text(["beta"])

    click(page, "Sign out")
    site.api("POST", "/v1/users", {"name": (name := unique("user"))})
    sign_in(page, site.api("POST", f"/v1/users/{name}/tokens", {})["token"])
    expect(page.locator("main")).to_have_text(f"User {name} has no grants yet.")


@pytest.mark.long
def test_a_topic_that_does_not_exist_shows_nothing_but_that(site, page):
    site.visit(page, "topic?topic=absent")
    for name in ("topic", "records", "history", "settings"):
        page.goto(f"{site.url}/#/{name}?topic=absent")
        expect(page.get_by_role("alert")).to_contain_text("there is no topic 'absent'")
        expect(page.locator("main").locator(".card, form")).to_have_count(0)
    assert ask(f"{site.url}/console/data/topics/absent/throughput", token=TOKEN).status == 404
    page.clock.install()
    page.goto(f"{site.url}/#/topic?topic={(topic := site.new_topic())}")
    expect(page.get_by_role("region", name="Partitions")).to_contain_text("No records yet")
    site.api("DELETE", f"/v1/topics/{topic}")
    page.clock.fast_forward(6000)
    expect(page.locator("main .card")).to_have_count(0)


def test_only_the_consoles_own_files_are_served(site):
    script = ask(f"{site.url}/console/main.js")
    assert "default-src 'none'" in script.headers["Content-Security-Policy"]
    again = ask(f"{site.url}/console/main.js", headers={"If-None-Match": script.headers["ETag"]})
    assert again.status == 304
    for name in ("..%2Ffiles.py", "%2Fetc%2Fpasswd", "%00", "nothing.js"):
        assert ask(f"{site.url}/console/{name}").status == 404


def test_standalone_reports_all_three_roles(site):
    ready = Scrape(site.url, token=TOKEN).samples("tierlog_ready")
    assert {each.labels["role"] for each in ready if each.value} == {
        "broker",
        "bookie",
        "offloader",
    }
