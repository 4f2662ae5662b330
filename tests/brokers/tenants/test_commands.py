"""The commands and routes of tenants, on a server without authentication."""

import json
import re
import shlex

import pytest

from tests.brokers.protocols.http.api import Api
from tests.harness.processes import ROOT


@pytest.fixture(scope="module")
def api(standalone):
    return Api(standalone.http_url)


@pytest.mark.long
def test_the_manuals_example_runs_and_is_undone(standalone, api):
    [example] = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/guides/tenants.md").read_text(), re.S)
    *_, described, audit = [
        standalone.cli(*shlex.split(line)[1:]).stdout for line in example.splitlines()
    ]
    assert re.search(r"acme/shop +active +produce.bytes.per.second=10485760 +retention", described)
    assert f"The tenant's quotas: storage.bytes={1 << 40}" in described
    assert re.search(r"Z +anonymous +create_tenant +- +acme +ok +storage.bytes=\d+", audit)
    topic = api("GET", "/v1/topics/orders?namespace=acme/shop").body
    assert topic["config"] == {"retention.ms": "604800000"}
    tenant = json.loads(standalone.cli("tenant", "describe", "acme", "--json").stdout)
    assert (tenant["namespaces"], tenant["usage"]["topics"]) == (["acme/shop"], 1)

    assert api("DELETE", "/v1/tenants/acme").error == (400, "not_empty")
    assert api("DELETE", "/v1/namespaces/acme/shop?purge=true").error == (400, "not_empty")
    api("POST", "/v1/group/reset?namespace=acme/shop&name=readers", {"topic": "orders"})
    assert api("GET", "/v1/groups?namespace=acme/shop").body["groups"]
    api("DELETE", "/v1/topics/orders?namespace=acme/shop")
    assert "--purge" in standalone.cli("namespace", "delete", "acme/shop", check=False).stderr
    deleted = standalone.cli("namespace", "delete", "acme/shop", "--purge").stdout
    assert deleted == "Deleted namespace acme/shop\n"
    assert api("GET", "/v1/groups?namespace=acme/shop").body["groups"] == []
    standalone.cli("tenant", "delete", "acme")
    assert [each["name"] for each in api("GET", "/v1/tenants").body["tenants"]] == ["public"]
    assert "public/default" in standalone.cli("namespace", "list").stdout


@pytest.mark.parametrize(
    ("path", "body", "status", "text"),
    [
        ("/v1/tenants", {"name": "a/b"}, 400, "has no '/'"),
        ("/v1/tenants", {"name": "@admin"}, 400, "illegal tenant name"),
        ("/v1/tenants", {"name": "cluster"}, 400, "is taken"),
        ("/v1/tenants", {"name": "public"}, 409, "already exists"),
        ("/v1/tenants", {"name": "a", "quotas": {"disk": 1}}, 400, "no quota 'disk'"),
        ("/v1/tenants", {"name": "a", "quotas": {"topics": -1}}, 400, ">= 0"),
        ("/v1/tenants", {"name": "a", "quotas": {"consume.bytes.per.second": 0}}, 400, "1024"),
        ("/v1/tenants", {"name": "a", "defaults": {"retention.ms": "soon"}}, 400, "whole number"),
        ("/v1/tenants", {"name": "a", "defaults": {"min.insync.replicas": "2"}}, 400, "1 copies"),
        ("/v1/namespaces", {"name": "a"}, 400, "tenant/name"),
        ("/v1/namespaces", {"name": "public/.."}, 400, "illegal namespace name"),
        ("/v1/namespaces", {"name": "nobody/a"}, 404, "no tenant nobody"),
    ],
)
def test_bad_input_is_refused_with_its_cause(api, path, body, status, text):
    reply = api("POST", path, body)
    assert reply.status == status and text in reply.body["error"]["message"]


def test_the_default_namespace_takes_a_quota_like_any_other(api):
    path = "/v1/namespaces/public/default"
    assert api("PATCH", path, {"quotas": {"topics": 0}}).body["quotas"] == {"topics": 0}
    assert api("POST", "/v1/topics", {"name": "a"}).error == (403, "quota_exceeded")
    assert api("PATCH", path, {"quotas": {"topic": None}}).error == (400, "invalid_setting")
    api("PATCH", path, {"quotas": {"topics": None}})
    api.new_topic()
    assert api("GET", path).body["usage"]["topics"] == 1


@pytest.mark.parametrize("query", ["after=x", "since_ms=-1", f"since_ms={10**14}", "after=1-a"])
def test_a_bad_place_in_the_audit_log_is_refused(api, query):
    assert api("GET", f"/v1/audit?{query}").error == (400, "invalid")
    assert api("GET", f"/v1/audit?since_ms={10**14 - 1}").body == {"entries": [], "after": None}
