"""Erasure with separate processes, a real etcd, and a versioned bucket on an S3 server."""

import asyncio
import json
import threading
import urllib.error
import urllib.request

import pytest
from confluent_kafka import Producer

import tierlog
from tests.harness.cluster import Cluster
from tests.harness.processes import run_tierlog
from tests.harness.s3_proxy import S3Proxy
from tests.harness.traces import FolderFiles, decoded_disk, decoded_object, holding
from tests.harness.waiting import eventually
from tests.offloader.typed_bench import open_table

ADA, BOB = b"ada@example.org", b"bob@example.org"
SECRET = b"0 Analytical Row"
"""It sorts first, so it is also a statistic of the typed column."""
INDEXED = {"key.index": "true"}
SCHEMA = {"type": "object", "properties": {"street": {"type": "string"}}}
ONE_OF_EACH = {"brokers": 1, "bookies": 1, "broker_flags": ["--copies", 1]}


def event(key):
    return json.dumps({"street": SECRET.decode() if key == ADA else "Main Street"}).encode()


def post(url, path, body):
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + path, json.dumps(body).encode(), headers)
    with urllib.request.urlopen(request, timeout=120) as reply:
        return json.loads(reply.read() or "null")


class Search:
    """Every version of every object, every bookie's disk, etcd's files and the servers' logs."""

    def __init__(self, s3_server, store_url):
        self.s3, self.bucket = s3_server.client(), store_url.split("/")[2]
        enabled = {"Status": "Enabled"}
        self.s3.put_bucket_versioning(Bucket=self.bucket, VersioningConfiguration=enabled)

    def kinds(self, cluster, *texts):
        return {name.split()[0] for name in holding(self.places(cluster), *texts)}

    def places(self, cluster):
        places = {}
        for page in self.s3.get_paginator("list_object_versions").paginate(Bucket=self.bucket):
            for each in page.get("Versions", ()):
                at = {"Bucket": self.bucket, "Key": each["Key"], "VersionId": each["VersionId"]}
                kind = "object" if each["IsLatest"] else "version"
                places[f"{kind} {at}"] = decoded_object(self.s3.get_object(**at)["Body"].read())
        folders = [bookie.data_dir for bookie in cluster.bookies]
        for folder in folders:
            files = decoded_disk(FolderFiles(folder)).items()
            places |= {f"{folder.name} {name}": data for name, data in files}
        for path in cluster.folder.rglob("*"):
            if path.is_file() and path.parent not in folders:
                places[f"other {path}"] = path.read_bytes()
        return places

    def uploads(self):
        return self.s3.list_multipart_uploads(Bucket=self.bucket).get("Uploads", [])


@pytest.mark.parametrize("config", [INDEXED, pytest.param({}, marks=pytest.mark.long)], ids=str)
def test_no_trace_of_an_erased_key_is_left_and_a_restore_brings_none_back(
    tmp_path, s3, s3_server, config
):
    def offsets(key):
        if config:
            return [record.offset for record in client.history("accounts", key)]
        return [record.offset for record in client.read("accounts") if record.key == key]

    search = Search(s3_server, s3)
    with Cluster(tmp_path / "old", s3, **ONE_OF_EACH) as old, tierlog.Client(old.url) as client:
        client.create_topic("accounts", config=config)
        client.create_topic("other")
        schema = {"type": "JSON", "text": json.dumps(SCHEMA)}
        post(old.url, "/v1/topics/accounts/schema", schema)
        for compact in (False, True):
            for key in (ADA, BOB):
                client.produce("accounts", event(key), key=key, headers=[("of", key)])
            post(old.url, "/v1/topics/accounts/offload", {"compact": compact})
        keys = search.s3.list_objects_v2(Bucket=search.bucket)["Contents"]
        merged = next(each["Key"] for each in keys if each["Key"].endswith(".parquet"))
        copy = {"Bucket": search.bucket, "Key": merged}
        search.s3.copy_object(CopySource=copy, Bucket=search.bucket, Key=merged + ".orphan")
        search.s3.delete_object(Bucket=search.bucket, Key=merged + ".orphan")
        search.s3.create_multipart_upload(Bucket=search.bucket, Key=merged + ".unfinished")
        producer = Producer({"bootstrap.servers": old.bootstrap, "compression.type": "zstd"})
        for key in (ADA, BOB):
            producer.produce("accounts", event(key), key)
        assert producer.flush(60) == 0
        client.produce("other", b"shares a journal file")
        assert offsets(ADA) == [0, 2, 4]
        with client.subscribe("accounts", "mailer", start="earliest", type="shared") as mailer:
            for message in [mailer.receive(30) for _ in range(6)]:
                mailer.nack(message, reason=f"no mail for {message.key}: {message.value}")
        for text in (ADA, SECRET):
            assert search.kinds(old, text) == {"object", "version", "bookie-0"}

        erasure = client.erase("accounts", ADA)
        assert erasure.state == "done" and erasure == client.erasure(erasure.id)
        assert not holding(search.places(old), ADA, SECRET) and not search.uploads()
        assert "other" in search.kinds(old, erasure.id.encode()), "etcd's files were not searched"
        assert (offsets(ADA), offsets(BOB)) == ([], [1, 3, 5])
        table = open_table(old.get("/v1/topics/accounts")["iceberg"])
        assert sorted(table.scan().to_arrow()["offset"].to_pylist()) == [1, 3, 5]

    new = Cluster(tmp_path / "new", s3, **ONE_OF_EACH, offloaders=0)
    with new.etcd:
        run_tierlog("restore", "--bucket-only", "--metadata", new.etcd.url, "--store", s3)
        with new, tierlog.Client(new.url) as client:
            assert (offsets(ADA), offsets(BOB)) == ([], [1, 3, 5])


@pytest.mark.long
@pytest.mark.parametrize("ending", ["back", "lost"])
def test_a_key_is_erased_during_an_offload_with_one_bookie_down(
    tmp_path, s3, s3_server, monkeypatch, ending
):
    search, uploading, resume = Search(s3_server, s3), threading.Event(), threading.Event()

    def hold_upload(request):
        if request.method == "PUT" and ".parquet" in request.target:
            uploading.set()
            resume.wait(120)

    with S3Proxy(s3_server) as proxy:
        proxy.before = hold_upload
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        with Cluster(tmp_path, s3, brokers=1) as cluster, tierlog.Client(cluster.url) as client:
            client.create_topic("accounts", config=INDEXED | {"segment.ms": "1000"})
            for key in (ADA, BOB, ADA):
                client.produce("accounts", event(key), key=key)
            assert uploading.wait(120)
            eventually(lambda: search.kinds(cluster, ADA) == {f"bookie-{n}" for n in range(3)})
            down = cluster.bookies[0]
            down.kill()
            erasure = client.erase("accounts", ADA, timeout=0)
            cluster.offloaders[0].kill()
            resume.set()
            cluster.offloaders[0].start().wait_ready()

            eventually(
                lambda: "is down and may hold a copy" in client.erasure(erasure.id).problem, 120
            )
            eventually(lambda: search.kinds(cluster, ADA) == {"bookie-0"})
            assert client.erasure(erasure.id).state == "running"
            if ending == "back":
                down.start().wait_ready()
            else:
                cluster.cli("node", "declare-lost", down.address)
            eventually(lambda: client.erasure(erasure.id).state == "done", 120)
            assert search.kinds(cluster, ADA, SECRET) == (
                {"bookie-0"} if ending == "lost" else set()
            )
            assert not search.uploads()
            assert [record.offset for record in client.history("accounts", BOB)] == [1]


def test_the_commands_and_the_async_client_erase_from_a_folder(standalone):
    odd_key = b"\xff\x00/?"

    async def use():
        async with tierlog.AsyncClient(standalone.http_url) as client:
            await client.create_topic("people", partitions=3, config=INDEXED)
            for key in (ADA, BOB, odd_key, b"stays"):
                await client.produce("people", b"of " + key.hex().encode(), key=key)
            return await client.erase("people", BOB)

    def traces(key):
        paths = (path for path in standalone.data_dir.rglob("*") if path.is_file())
        stored = {str(path): decoded_object(path.read_bytes()) for path in paths}
        return holding(stored, key.hex().encode())

    assert asyncio.run(use()).state == "done"
    erasure_id = standalone.cli("erase", "people", ADA.decode(), "--no-wait").stdout.strip()
    done = standalone.cli("erase", "people", "/wAvPw==", "--key-base64")
    assert done.stdout.endswith(" is done\n")
    with tierlog.Client(standalone.http_url) as client:
        eventually(lambda: client.erasure(erasure_id).state == "done")
    shown = json.loads(standalone.cli("erasure", erasure_id, "--json").stdout)
    assert (shown["id"], shown["topic"], shown["state"]) == (erasure_id, "people", "done")
    assert [bool(traces(key)) for key in (ADA, BOB, odd_key, b"stays")] == [False] * 3 + [True]


def test_a_subscription_goes_on_without_the_key_and_its_dead_letter_goes_too(standalone):
    dead_letters = "orders-workers-DLQ"
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("orders", config=INDEXED)
        for value, key in ((b"dies", ADA), (b"held", ADA), (b"unread", ADA), (b"stays", BOB)):
            client.produce("orders", value, key=key)
        options = {"type": "exclusive", "start": "earliest", "max_deliveries": 1}
        with client.subscribe("orders", "workers", **options) as sub:
            sub.nack(sub.receive(timeout=60))
            eventually(lambda: list(client.history(dead_letters, ADA)), ignoring=tierlog.NotFound)
            assert sub.receive(timeout=60).value == b"held"
            erasure = client.erase("orders", ADA)
            assert (erasure.records, erasure.dead_letters, erasure.not_covered) == (3, 1, ())
            message = sub.receive(timeout=60)
            assert message.value == b"stays"
            sub.ack(message)
        assert list(client.history(dead_letters, ADA)) == []


def kill_messages(client, topic, count, **options):
    with client.subscribe(topic, "s", start="earliest", max_deliveries=1, **options) as sub:
        for _ in range(count):
            sub.nack(sub.receive(timeout=60))


def test_an_erasure_takes_its_own_letters_from_a_shared_topic_and_from_that_ones(standalone):
    def values(topic):
        return sorted(record.value for record in client.history(topic, ADA))

    with tierlog.Client(standalone.http_url) as client:
        for name in ("sales", "staff"):
            client.create_topic(name, config=INDEXED | {"retention.ms": "604800000"})
            client.produce(name, name.encode(), key=ADA)
            kill_messages(client, name, 1, dead_letter_topic="dead")
            eventually(lambda name=name: name.encode() in values("dead"))
        kill_messages(client, "dead", 2)
        eventually(lambda: len(values("dead-s-DLQ")) == 2)
        standalone.cli("subscription", "delete", "sales", "s")
        assert standalone.get("/v1/topics/dead")["config"]["retention.ms"] == "604800000"
        said = standalone.cli("erase", "sales", ADA.decode()).stdout
        assert said.endswith(" removed 1 record and 2 dead letters, and is done\n")
        assert [values(t) for t in ("dead", "dead-s-DLQ", "staff")] == [[b"staff"]] * 3
        assert " removed 0 records " in standalone.cli("erase", "staff", "mistyped").stdout


def test_without_an_index_a_key_goes_wherever_its_producers_and_its_failures_put_it(standalone):
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("calls", partitions=5)
        producer = Producer({"bootstrap.servers": standalone.kafka_address})
        producer.produce("calls", b"by CRC-32", ADA)
        assert producer.flush(60) == 0
        client.produce("calls", b"by murmur2", key=ADA)
        client.produce("calls", b"stays", key=BOB)
        assert len({each.partition for each in client.read("calls") if each.key == ADA}) == 2
        kill_messages(client, "calls", 3)
        eventually(lambda: len(list(client.read("calls-s-DLQ"))) == 3, ignoring=tierlog.NotFound)
        said = standalone.cli("erase", "calls", ADA.decode())
        assert said.stdout.endswith(" removed 2 records and 2 dead letters, and is done\n")
        assert "is running, and has scanned " in said.stderr
        for topic in ("calls", "calls-s-DLQ"):
            assert [record.value for record in client.read(topic)] == [b"stays"]


def test_a_letter_that_names_only_a_shared_topic_stays_and_its_topic_is_named(standalone):
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("mail", config=INDEXED)
        for topic, holder in (("mail", "unsent"), ("unsent", "lost")):
            client.create_topic(holder, config=INDEXED)
            kill_messages(client, topic, 0, dead_letter_topic=holder)
        client.produce("lost", b"whose?", key=ADA, headers=[("dead-letter-topic", b"unsent")])
        assert client.erase("mail", ADA).not_covered == ("lost",)
        assert client.erase("mail", BOB).not_covered == ()
        assert [record.value for record in client.history("lost", ADA)] == [b"whose?"]


def test_a_deleted_dead_letter_topic_is_named_and_its_own_letters_go(standalone):
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("visits", config=INDEXED)
        client.produce("visits", b"visit", key=ADA)
        for topic, holder in (("visits", "missed"), ("missed", "given-up")):
            kill_messages(client, topic, 1, dead_letter_topic=holder)
            eventually(lambda at=holder: list(client.history(at, ADA)), ignoring=tierlog.NotFound)
        standalone.cli("topic", "delete", "missed")
        erasure = client.erase("visits", ADA)
        assert (erasure.dead_letters, erasure.not_covered) == (1, ("missed",))


def test_bad_requests_are_refused_with_their_cause(standalone):
    with tierlog.Client(standalone.http_url) as client:
        client.create_topic("plain")
        client.create_topic("keyed", config=INDEXED)
        with pytest.raises(tierlog.Invalid, match="2048"):
            client.erase("plain", bytes(5000))
        with pytest.raises(tierlog.NotFound, match="no topic 'absent'"):
            client.erase("absent", ADA)
        with pytest.raises(tierlog.Invalid, match="2048"):
            client.erase("keyed", bytes(5000))
        with pytest.raises(TypeError, match="bytes"):
            client.erase("keyed", None)
        for erasure_id in ("nonsense", "../topics/plain", "\u00e9 ?#"):
            with pytest.raises(tierlog.NotFound, match="no erasure"):
                client.erasure(erasure_id)
        erasure = client.erase("keyed", ADA)
    stranger = tierlog.Client(standalone.http_url, namespace="some/other")
    with stranger, pytest.raises(tierlog.NotFound, match="no erasure"):
        stranger.erasure(erasure.id)
    for body in ({}, {"key": None}, {"key": "a", "keys": ["b"]}):
        with pytest.raises(urllib.error.HTTPError, match="400"):
            post(standalone.http_url, "/v1/topics/keyed/erasures", body)
