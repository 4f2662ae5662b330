"""The console in a browser, on a broker with authentication."""

import base64
import re
import secrets
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.clients.common import consumer, unique
from tests.harness.cluster import Cluster, Standalone
from tests.harness.s3 import S3Server
from tests.harness.waiting import eventually
from tests.monitoring.asking import Scrape, ask, done

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
TOKEN = secrets.token_hex(24)
NOON_MS = 1_767_236_400_000
"""2026-01-01 12:00 in the browser's zone."""


class Site:
    def __init__(self, server):
        self.server, self.url = server, server.http_url

    def api(self, method, path, body=None):
        return done(self.url + path, method, body, token=TOKEN)

    def new_topic(self, name=None, namespace="public/default", records=(), **new):
        name = name or unique("topic")
        self.api("POST", f"/v1/topics?namespace={namespace}", {"name": name, **new})
        if records:
            self.write(name, records, namespace)
        return name

    def write(self, topic, records, namespace="public/default"):
        body = {"records": records, "partition": 0}
        self.api("POST", f"/v1/topics/{topic}/records?namespace={namespace}", body)

    def new_namespace(self):
        tenant = unique("team")
        self.api("POST", "/v1/tenants", {"name": tenant})
        self.api("POST", "/v1/namespaces", {"name": f"{tenant}/shop"})
        return f"{tenant}/shop"

    def new_token(self, home, **grant):
        name = unique("user")
        self.api("POST", f"/v1/users?namespace={home}", {"name": name})
        self.api("POST", f"/v1/users/{name}/grants", grant)
        return name, self.api("POST", f"/v1/users/{name}/tokens", {})["token"]

    def visit(self, page, place="", token=TOKEN):
        page.goto(f"{self.url}/#/{place}")
        sign_in(page, token)


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Sign in").click()


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def column(page, number):
    return page.locator(f"tbody td:nth-child({number})")


def offsets(page):
    return page.locator("summary > :first-child")


def numbers(*span):
    return [str(number) for number in range(*span)]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    (folder / "token").write_text(TOKEN)
    with Standalone(folder, flags=("--auth", "--admin-token-file", folder / "token")) as server:
        yield Site(server)
        assert "Traceback" not in server.log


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
    _, token = site.new_token(source, action="consume", scope=source)
    site.api("POST", f"/v1/mirrors?namespace={copy}", new | {"access": {"token": token}})
    site.visit(page)
    cells = page.get_by_role("region", name="Mirrors").locator("td")
    dated = re.compile(r"\d{4}-")
    expect(cells).to_have_text(["west", site.url, copy, "copying", "1", "0", dated])
    site.api("DELETE", f"/v1/topics/{topic}?namespace={source}")
    expect(page.get_by_role("alert").first).to_contain_text("the source has deleted the topic")
    site.api("DELETE", "/v1/mirrors/west")


def test_topics_are_paged_and_searched(site, page):
    namespace = site.new_namespace()
    names = [site.new_topic(f"t{number:02}", namespace) for number in range(53)]
    site.visit(page, "topics")
    page.get_by_label("Namespace").select_option(namespace)
    expect(column(page, 1)).to_have_text(names[:50])
    click(page, "Next")
    expect(column(page, 1)).to_have_text(names[50:])
    page.get_by_label("Search topics").fill("T1")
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


def test_binary_huge_and_odd_values_are_shown_and_downloaded_whole(site, page, tmp_path):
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
            record.get_by_role("button").click()
        assert Path(download.value.path()).read_bytes() == whole
    assert len(page.content()) < 100_000
    page.screenshot(path=tmp_path / "records.png", full_page=True)


def test_what_users_wrote_stays_text(site, page):
    record = {"key": MARKUP, "value": MARKUP, "headers": [{"key": MARKUP, "value": MARKUP}]}
    topic, group = site.new_topic(records=[record] * 3), f"{MARKUP}&name=#/?"
    sasl = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN"}
    sasl |= {"sasl_username": "admin", "sasl_password": TOKEN, "client_id": MARKUP}
    with consumer(site.server.kafka_address, group, **sasl) as reader:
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
    expect(page.locator("nav a")).to_have_text(["Topics", "Consumers"])
    expect(column(page, 1)).to_have_text(["open"])
    expect(page.locator("option")).to_have_text([mine])
    page.locator("nav").get_by_text("Consumers").click()
    expect(column(page, 1)).to_have_text(["of-open"])
    page.get_by_role("link", name="of-open").click()
    expect(page.locator(".tile").first).to_have_text("Lag1records")
    site.api("DELETE", f"/v1/users/{user}")
    page.locator("nav").get_by_text("Topics").click()
    expect(page.get_by_label("Token")).to_be_visible()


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
            page.screenshot(path=tmp_path / "cluster.png", full_page=True)
            site.server.kill()
            expect(page.get_by_role("alert").first).to_contain_text("This is how it was at")
            expect(page.get_by_role("region", name="Bookies")).to_be_visible()
