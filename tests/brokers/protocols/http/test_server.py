"""What holds for every route, and the routes for topics."""

import contextlib
import gzip
import json
import re
import ssl
from unittest.mock import Mock

import pytest
from aiohttp.test_utils import make_mocked_request
from openapi_spec_validator import validate

from brokers.protocols.http.bodies import BODY_BYTES_MAX
from brokers.protocols.http.origin import origin_guard
from tests.harness.processes import ROOT
from tierlog.errors import Forbidden


def test_the_probes_answer(api):
    assert [api("GET", path).status for path in ("/healthz", "/readyz")] == [200, 200]


def test_the_openapi_document_is_valid_and_every_route_is_in_the_manual(api):
    validate(api.document)
    manual = (ROOT / "docs/reference/http.md").read_text()
    routes = {
        (method.upper(), path)
        for path, methods in api.document["paths"].items()
        for method in methods
    }
    assert routes == set(re.findall(r"^\| `([A-Z]+) (/v1/(?!openapi)[^`]+)`", manual, re.MULTILINE))


def test_a_topic_is_created_changed_deleted_and_brought_back(api):
    topic = api.new_topic(2, {"retention.ms": "9000000", "segment.ms": "9000"})
    api("POST", f"{topic}/records", {"records": [{"value": "kept"}], "partition": 1})
    change = {"partitions": 3, "config": {"retention.ms": None, "segment.bytes": "4096"}}
    changed = api("PATCH", topic, change).body
    assert changed["config"] == {"segment.ms": "9000", "segment.bytes": "4096"}
    assert api("DELETE", topic).status == 204
    assert api("GET", topic).error == (404, "unknown_topic")
    assert api("POST", f"{topic}/undelete").body == changed
    assert api.ends(topic) == [0, 1, 0]


def test_describing_and_offloading_wake_no_idle_partition(api):
    topic = api.new_topic(130)
    assert api("POST", f"{topic}/offload").status == 204
    assert [state["owner"] for state in api("GET", topic).body["partition_states"]] == [None] * 130


def test_namespaces_are_apart_and_listed_by_name(api):
    for name in "cab":
        api("POST", "/v1/topics?namespace=team/one", {"name": name})
    listed = api("GET", "/v1/topics?namespace=team/one&after=a").body
    assert [topic["name"] for topic in listed["topics"]] == ["b", "c"]
    assert api("GET", "/v1/topics?namespace=team/on").body == {"topics": [], "more": False}
    assert api("GET", "/v1/topics/a").error == (404, "unknown_topic")


def test_a_name_is_taken_once(api):
    api("POST", "/v1/topics", {"name": "once"})
    assert api("POST", "/v1/topics", {"name": "once"}).error == (409, "already_exists")


@pytest.mark.parametrize(
    ("method", "path", "body", "error"),
    [
        ("POST", "/v1/topics", {"name": "a/b"}, (400, "invalid_name")),
        ("POST", "/v1/topics", {"name": "a", "partitions": 0}, (400, "invalid_partitions")),
        ("POST", "/v1/topics", {"name": "a", "config": {"x": "1"}}, (400, "invalid_setting")),
        ("POST", "/v1/topics", {"name": "a", "partition": 3}, (400, "invalid")),
        ("POST", "/v1/topics", b'{"name": "\xff"}', (400, "invalid")),
        ("POST", "/v1/topics", b'{"name": "\\ud800"}', (400, "invalid")),
        ("POST", "/v1/topics", b"[" * 1000, (400, "invalid")),
        ("POST", "/v1/topics", None, (400, "invalid")),
        ("GET", "/v1/topics/a%2Fb", None, (400, "invalid_name")),
        ("GET", "/v1/topics/%ff", None, (400, "invalid_name")),
        ("GET", "/v1/topics?namespace=../x", None, (400, "invalid_name")),
        ("GET", "/v1/topics?afterr=a", None, (400, "invalid")),
        ("POST", "/v1/nodes/nobody/drain", None, (404, "not_found")),
        ("GET", "/v1/nothing", None, (404, "not_found")),
        ("PUT", "/v1/topics", None, (405, "method_not_allowed")),
    ],
)
def test_bad_requests_get_a_stable_code(api, method, path, body, error):
    assert api(method, path, body).error == error


def test_a_body_is_limited_as_announced_and_as_inflated(api):
    announced = api("POST", "/v1/topics", b"", Content_Length=str(BODY_BYTES_MAX + 1))
    packed = gzip.compress(b" " * (BODY_BYTES_MAX + 1))
    inflated = api("POST", "/v1/topics", packed, Content_Encoding="gzip")
    assert announced.error == inflated.error == (413, "request_too_large")


def test_a_page_of_another_origin_can_do_nothing(api):
    topic = api.new_topic()
    for origin in ("http://elsewhere.test", "null", "http://127.0.0.1:1"):
        assert api("DELETE", topic, Origin=origin).error == (403, "forbidden")
    as_a_form = api("POST", "/v1/topics", json.dumps({"name": "form"}), Content_Type="text/plain")
    assert as_a_form.error == (415, "unsupported_media_type")
    assert api("GET", topic, Host="elsewhere.test").error == (403, "forbidden")
    assert api("GET", topic, Origin=f"http://{api.address}").status == 200
    assert api("GET", topic, Host="localhost:8080").status == 200


def test_another_site_cannot_load_a_reply_as_an_image_but_can_link_to_it(api):
    for site in ("cross-site", "same-site"):
        image = api("GET", "/v1/topics", Sec_Fetch_Site=site, Sec_Fetch_Dest="image")
        assert image.error == (403, "forbidden")
        form = api("POST", "/v1/producers", Sec_Fetch_Site=site, Sec_Fetch_Dest="document")
        assert form.error == (403, "forbidden")
        link = api("GET", "/v1/topics", Sec_Fetch_Site=site, Sec_Fetch_Dest="document")
        assert link.status == 200


async def admitted(headers, **options):
    """By a broker without authentication, on an address that is not loopback."""

    async def handler(_):
        return True

    transport = Mock(get_extra_info=options.get)
    request = make_mocked_request("GET", "/", headers, transport=transport, **options)
    with contextlib.suppress(Forbidden):
        return await origin_guard("broker.test", "broker.test", auth=False)(request, handler)


async def test_only_a_browser_must_use_the_brokers_own_name():
    rebound = {"Host": "elsewhere.test"}
    assert await admitted(rebound)
    assert await admitted(rebound | {"Accept-Language": "*", "Sec-Fetch-Mode": "cors"})  # Node's.
    assert not await admitted(rebound | {"Accept-Language": "*"})
    assert not await admitted(rebound | {"Sec-Fetch-Site": "same-origin", "Sec-Fetch-Mode": "cors"})
    assert await admitted({"Host": "broker.test", "Accept-Language": "en"})


async def test_a_page_without_tls_is_foreign_to_a_broker_with_it():
    tls = {"sslcontext": ssl.create_default_context()}
    assert await admitted({"Host": "broker.test", "Origin": "https://broker.test"}, **tls)
    assert not await admitted({"Host": "broker.test", "Origin": "http://broker.test"}, **tls)


@pytest.mark.parametrize("hosts", [("::", "127.0.0.1"), ("own-name", "own-name")])
async def test_loopback_is_guarded_behind_a_published_port_and_under_a_name(hosts):
    transport = Mock(get_extra_info={"sockname": ("127.0.1.1", 80)}.get)
    request = make_mocked_request("GET", "/", {"Host": "elsewhere.test"}, transport=transport)
    with pytest.raises(Forbidden, match="not known as"):
        await origin_guard(*hosts, auth=False)(request, None)
