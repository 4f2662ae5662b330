"""A page of another site, in a real browser, against a broker without authentication."""

import http.server
import threading

import pytest
from playwright.sync_api import expect

from tests.brokers.protocols.console.browser import REBOUND
from tests.brokers.protocols.console.site import Site, answer, click, fill, plain
from tests.harness.cluster import Standalone

CHANGES = [
    ("POST", "/v1/topics", {"name": "planted"}),
    ("PATCH", "/v1/topics/orders", {"config": {"retention.ms": "1"}}),
    ("DELETE", "/v1/topics/orders", None),
    ("POST", "/v1/topics/orders/records", {"records": plain(1)}),
    ("POST", "/console/data/topics/orders/records", {"records": plain(1)}),
    ("POST", "/console/data/topics/orders/subscriptions/jobs/seek", {"end": True}),
    ("POST", "/v1/group/reset?name=planted", {"topic": "orders"}),
    # These take any media type, or need no body, so nothing but the origin stops them.
    ("POST", "/registry/subjects/planted/versions", {"schema": '"string"'}),
    ("POST", "/v1/topics/orders/subscriptions/jobs/consumers/planted/receive", None),
    ("POST", "/v1/topics/orders/offload", None),
]
FETCH = """async ([base, changes]) => {
  const statuses = [];
  for (const [method, path, body] of changes) {
    const request = { method, body: body && JSON.stringify(body) };
    for (const more of [
      { headers: { "Content-Type": "application/json" } },
      { mode: "no-cors" },
      { mode: "no-cors", referrerPolicy: "no-referrer" },
    ]) {
      const reply = await fetch(base + path, { ...request, ...more }).catch(() => null);
      if (reply) statuses.push(reply.status);
    }
  }
  return statuses;
}"""
SOCKET = """(base) => new Promise((resolve) => {
  const url = base.replace("http", "ws") + "/v1/topics/orders/subscriptions/jobs/socket";
  const socket = Object.assign(new WebSocket(url), { onerror: () => resolve("refused") });
  socket.onopen = () => (socket.close(), resolve("open"));
})"""
FORM = """([action, isEmpty]) => {
  const form = document.createElement("form");
  Object.assign(form, { action, method: "POST", enctype: "text/plain" });
  const field = { name: '{"schema": "\\\\"string\\\\"", "x": "', value: '"}' };
  if (!isEmpty) form.append(Object.assign(document.createElement("input"), field));
  document.body.append(form);
  form.submit();
}"""


class Blank(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(b"<!doctype html><body>")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def elsewhere():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture(scope="module")
def open_site(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("open")) as server:
        site = Site(server)
        site.new_topic("orders", records=plain(3))
        site.api("PUT", "/v1/topics/orders/subscriptions/jobs", {"start": "earliest"})
        yield site


@pytest.fixture
def tab(browser, open_site):
    """Nothing may have changed when the test ends."""

    def state():
        paths = ("topics", "groups", "audit", "topics/orders/offsets")
        jobs = open_site.api("GET", "/v1/topics/orders/subscriptions/jobs")
        subjects = open_site.api("GET", "/registry/subjects")
        found = [open_site.api("GET", f"/v1/{path}") for path in paths]
        return found, jobs["backlog"], jobs["unacknowledged"], subjects

    before = state()
    with browser.new_context() as context:
        yield context.new_page()
    assert state() == before


@pytest.mark.parametrize("host", ["127.0.0.1", pytest.param("localhost", marks=pytest.mark.long)])
def test_no_fetch_form_socket_or_frame_gets_through(open_site, elsewhere, tab, host):
    url, home = open_site.url, f"http://{host}:{elsewhere}"
    tab.goto(home)
    assert set(tab.evaluate(FETCH, [url, CHANGES])) <= {0}
    assert tab.evaluate(SOCKET, url) == "refused"
    for _, path, body in CHANGES[-3:]:
        tab.goto(home)
        with tab.expect_response(url + path) as reply:
            tab.evaluate(FORM, [url + path, body is None])
        assert reply.value.status == 403
        tab.wait_for_url(url + path)
    tab.goto(home)
    tab.set_content(f'<iframe src="{url}/"></iframe><a href="{url}/#/topics">link</a>')
    expect(tab.frame_locator("iframe").locator(".brand")).to_have_count(0)
    tab.get_by_text("link").click()
    expect(tab.get_by_role("link", name="orders")).to_be_visible()
    assert tab.evaluate(SOCKET, url) == "open"


def test_a_name_that_is_pointed_at_the_broker_gets_nothing(open_site, tab):
    """After a rebinding, the site's page and the broker have one origin."""
    url = open_site.url.replace("127.0.0.1", REBOUND)
    assert tab.goto(f"{url}/v1/topics").status == 403
    reads = [("GET", "/v1/topics/orders/partitions/0/records", None)]
    assert set(tab.evaluate(FETCH, [url, CHANGES + reads])) == {403}
    assert tab.evaluate(SOCKET, url) == "refused"


@pytest.mark.long
def test_the_consoles_own_changes_pass_under_tls(tmp_path, browser):
    with (
        Standalone(tmp_path, secure=True) as server,
        browser.new_context(ignore_https_errors=True) as context,
    ):
        Site(server).visit(page := context.new_page(), "topics", server.security.token)
        click(page, "Create a topic")
        fill(page, Name="made")
        answer(page, "Create")
        expect(page.get_by_role("status")).to_have_text("Topic made is created.")


def test_an_address_leads_to_no_other_route(open_site, tab):
    asked = []
    tab.on("request", lambda request: asked.append(request.url))
    tab.goto(f"{open_site.url}/#/subscription?topic=orders&name=..")
    expect(tab.get_by_role("alert")).to_be_visible()
    assert all("/subscriptions/" in url for url in asked if "/v1/" in url)
    expect(tab.locator("main button")).to_have_count(0)
