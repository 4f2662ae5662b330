"""The REST catalog, through PyIceberg, DuckDB and Polars."""

import json

import polars as pl
import pytest
from pyiceberg import exceptions
from pyiceberg.catalog import load_catalog
from pyiceberg.schema import Schema

import tierlog
from tests.harness.cluster import Standalone
from tests.harness.iceberg import open_duckdb, s3_properties
from tests.tierlog.schemas.samples import json_object
from tierlog.client.connection import Connection

pytestmark = pytest.mark.xdist_group("catalog")
TOKEN = "t" * 32


class Catalog:
    def __init__(self, server):
        self.url, self.uri = server.http_url, f"{server.http_url}/iceberg"

    def do(self, method, path, body=None):
        with Connection(self.url, token=TOKEN) as connection:
            data = connection.request(method, path, body=json.dumps(body or {}).encode())
        return json.loads(data or "null")

    def topic(self, name, *totals, namespace="public/default"):
        with tierlog.Client(self.url, token=TOKEN, namespace=namespace) as client:
            client.create_topic(name, partitions=1)
            schema = {"schemaType": "JSON", "schema": json.dumps(json_object(total="integer"))}
            path = f"/registry/subjects/{name}-value/versions"
            if namespace == "public/default":
                self.do("POST", path, schema)
            for total in totals:
                client.produce(name, json.dumps({"total": total}).encode())
                self.do("POST", f"/v1/topics/{name}/offload?namespace={namespace}")

    def pyiceberg(self, **settings):
        return load_catalog("tierlog", uri=self.uri, **s3_properties(), **settings)


@pytest.fixture(scope="module")
def served(tmp_path_factory, s3_server):
    folder = tmp_path_factory.mktemp("catalog")
    (folder / "token").write_text(TOKEN)
    flags = ("--auth", "--admin-token-file", folder / "token")
    server = Standalone(folder, s3_server.new_store(), flags)
    server.env = s3_server.settings
    with server:
        catalog = Catalog(server)
        catalog.topic("orders", 5, 70)
        catalog.topic("shop.refunds-EU")
        catalog.do("POST", "/v1/tenants", {"name": "acme"})
        catalog.do("POST", "/v1/namespaces", {"name": "acme/shop"})
        for name in ("carts", "wages"):
            catalog.topic(name, 1, namespace="acme/shop")
        yield catalog


@pytest.fixture
def catalog(served, s3):
    return served


def test_pyiceberg_lists_topics_and_reads_them_now_and_earlier(catalog):
    client = catalog.pyiceberg(token=TOKEN)
    assert client.list_namespaces() == [("default",)]
    assert client.list_namespaces("default") == []
    assert client.list_tables("default") == [("default", "orders"), ("default", "shop.refunds-EU")]
    table = client.load_table("default.orders")
    assert table.scan("data.total > 9").to_arrow()["offset"].to_pylist() == [1]
    first = table.scan(snapshot_id=table.snapshots()[-2].snapshot_id)
    assert first.to_arrow()["data"].to_pylist() == [{"total": 5}]
    assert not any(name.startswith("tierlog.") for name in table.properties)


def test_a_topic_with_nothing_offloaded_is_an_empty_table_with_its_columns(catalog):
    table = catalog.pyiceberg(token=TOKEN).load_table(("default", "shop.refunds-EU"))
    assert table.schema().find_field("data.total")
    assert len(table.scan().to_arrow()) == 0


def test_what_is_missing_or_would_write_is_refused_in_icebergs_words(catalog):
    client = catalog.pyiceberg(token=TOKEN)
    assert not client.table_exists("default.absent")
    assert not client.namespace_exists("absent")
    with pytest.raises(exceptions.NoSuchTableError):
        client.load_table(("default", "orders", "files"))
    with pytest.raises(exceptions.NoSuchNamespaceError):
        client.list_tables("absent")
    with pytest.raises(NotImplementedError):
        client.create_table("default.new", Schema())
    with pytest.raises(exceptions.RESTError, match="no warehouse 'absent'"):
        catalog.pyiceberg(token=TOKEN, warehouse="absent")


def test_a_user_sees_only_the_tables_of_its_grants(catalog):
    catalog.do("POST", "/v1/users?namespace=acme/shop", {"name": "analyst"})
    grant = {"action": "consume", "scope": "acme/shop", "topics": "carts"}
    catalog.do("POST", "/v1/users/analyst/grants", grant)
    token = catalog.do("POST", "/v1/users/analyst/tokens")["token"]
    client = catalog.pyiceberg(credential=f"analyst:{token}", warehouse="acme")
    assert client.list_tables("shop") == [("shop", "carts")]
    assert len(client.load_table("shop.carts").scan().to_arrow()) == 1
    with pytest.raises(exceptions.ForbiddenError):
        client.load_table("shop.wages")
    with pytest.raises(exceptions.RESTError, match="no warehouse 'public'"):
        catalog.pyiceberg(token=token)
    with pytest.raises(exceptions.UnauthorizedError):
        catalog.pyiceberg()
    with pytest.raises(exceptions.OAuthError):
        catalog.pyiceberg(credential="analyst:wrong")


def test_duckdb_attaches_the_catalog(catalog):
    with open_duckdb() as duck:
        duck.execute(
            f"ATTACH 'public' AS t (TYPE iceberg, ENDPOINT '{catalog.uri}', TOKEN '{TOKEN}')"
        )
        assert {row[2] for row in duck.sql("SHOW ALL TABLES").fetchall()} == {
            "orders",
            "shop.refunds-EU",
        }
        assert duck.sql("SELECT sum(data.total) FROM t.default.orders").fetchall() == [(75,)]
        late = 'SELECT "offset" FROM t.default.orders WHERE data.total > 9'
        assert duck.sql(late).fetchall() == [(1,)]
        assert duck.sql('FROM t.default."shop.refunds-EU"').fetchall() == []


def test_an_open_broker_takes_any_token(s3, tmp_path):
    with Standalone(tmp_path, s3) as server, open_duckdb() as duck:
        server.cli("topic", "create", "orders")
        uri = f"{server.http_url}/iceberg"
        duck.execute(f"ATTACH 'public' AS t (TYPE iceberg, ENDPOINT '{uri}', TOKEN 'TOKEN')")
        assert duck.sql("FROM t.default.orders").fetchall() == []


def test_polars_scans_a_table(catalog):
    orders = pl.scan_iceberg(catalog.pyiceberg(token=TOKEN).load_table("default.orders"))
    assert orders.select(pl.col("data").struct.field("total").sum()).collect().item() == 75
