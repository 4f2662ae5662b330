"""A role that may read one namespace's prefix, on MinIO, with the manual's policy."""

import json
import os
import re
import subprocess
import sys

import boto3
import pytest
from botocore.exceptions import ClientError

import tierlog
from tests.brokers.tenants.steps import SHOP
from tests.clients.common import commit
from tests.harness.cluster import Standalone
from tests.harness.minio import MinioServer
from tests.harness.processes import ROOT
from tests.harness.spark import jars_environment
from tests.harness.waiting import eventually
from tierlog.cold.objects import open_backend

SCHEMA = {"type": "object", "properties": {"total": {"type": "integer"}}}
NEIGHBOUR = SHOP + "2"


def limited_credentials(minio, store):
    [policy] = re.findall(
        r"```json\n(.*?)```", (ROOT / "docs/guides/tenants.md").read_text(), re.DOTALL
    )
    bucket, _, prefix = store.removeprefix("s3://").partition("/")
    policy = policy.replace("BUCKET", bucket).replace("PREFIX", prefix)
    role = (
        boto3.Session()
        .client("sts", endpoint_url=minio.endpoint)
        .assume_role(
            RoleArn="arn:aws:iam::000000000000:role/reader", RoleSessionName="reader", Policy=policy
        )["Credentials"]
    )
    return {
        "AWS_ACCESS_KEY_ID": role["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": role["SecretAccessKey"],
        "AWS_SESSION_TOKEN": role["SessionToken"],
    }


def fill(server, namespace, schema_path):
    """Partition 2 stays empty, so that readers also ask for a manifest that is missing."""
    here = ("--namespace", namespace)
    with tierlog.Client(server.http_url, namespace=namespace) as client:
        client.create_topic("orders", partitions=3)
        client.create_topic("_hidden")
        server.cli("schema", "add", "orders", schema_path, *here)
        for total in range(4):
            client.produce("orders", b'{"total": %d}' % total, partition=total % 2)
        client.produce("_hidden", b"a")
    for topic in ("orders", "_hidden"):
        server.cli("topic", "offload", topic, "--evict", *here)
    return server.get(f"/v1/topics/orders?namespace={namespace}")["iceberg"]


@pytest.mark.long
def test_a_reader_needs_its_namespace_alone_and_gets_nothing_else(tmp_path, monkeypatch):
    (schema_path := tmp_path / "order.json").write_text(json.dumps(SCHEMA))
    with MinioServer(tmp_path) as minio:
        for name, value in minio.settings.items():
            monkeypatch.setenv(name, value)
        store = minio.new_store()
        backend = open_backend(store)
        with Standalone(tmp_path, store) as server:
            server.cli("topic", "create", "plain")
            commit(server.kafka_address, "group", "plain", 0)
            iceberg = fill(server, SHOP, schema_path)
            fill(server, NEIGHBOUR, schema_path)
            eventually(lambda: backend.list_keys("@admin/audit/") and backend.get("@admin/tenancy"))
        limited = limited_credentials(minio, store)

        script = ("-m", "tests.brokers.tenants.limited_reader", store, SHOP, NEIGHBOUR, iceberg)
        done = subprocess.run(
            [sys.executable, *script, tmp_path / "checkpoint"],
            env=os.environ | jars_environment() | limited,
            cwd=ROOT,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr[-4000:]
        found = json.loads(done.stdout.splitlines()[-1])
        assert [sorted(found[way]) for way in ("batch", "stream", "iceberg")] == [[0, 1, 2, 3]] * 3
        assert found["without_s3a"] == [0]
        assert re.search("403|AccessDenied|Forbidden", found["other"])

        others = [key for key in backend.list_keys("") if not key.startswith(f"{SHOP}/")]
        assert {"cluster", "@admin", "@logs", "acme"} <= {key.partition("/")[0] for key in others}
        bucket, _, prefix = store.removeprefix("s3://").partition("/")
        s3 = boto3.Session(*limited.values()).client("s3", endpoint_url=minio.endpoint)
        for key in others:
            with pytest.raises(ClientError, match="AccessDenied"):
                s3.get_object(Bucket=bucket, Key=f"{prefix}/{key}")
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.list_objects_v2(Bucket=bucket, Prefix=f"{prefix}/")
        with pytest.raises(ClientError, match="AccessDenied"):
            s3.put_object(Bucket=bucket, Key=f"{prefix}/{SHOP}/progress", Body=b"")
