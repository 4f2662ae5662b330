"""The object store's contract, on each backend and on the simulator's stand-in."""

import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from botocore.exceptions import ClientError
from botocore.parsers import ResponseParserError
from urllib3.exceptions import SSLError

from tests.harness.minio import MinioServer
from tests.harness.processes import free_port
from tests.harness.s3_proxy import S3Proxy
from tests.tierlog.cold.memory import MemoryBackend
from tierlog.cold.backend import MissingObject, UnusableStore
from tierlog.cold.layout import reserved_name
from tierlog.cold.objects import open_backend
from tierlog.errors import OutcomeUnknown, Unavailable

MINIO = pytest.param("minio", marks=pytest.mark.long)


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with MinioServer(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(params=["folder", "memory", "moto", MINIO])
def backend(request, tmp_path, monkeypatch):
    if request.param == "memory":
        return MemoryBackend()
    if request.param == "minio":
        server = request.getfixturevalue("minio")
        for name, value in server.settings.items():
            monkeypatch.setenv(name, value)
        return open_backend(server.new_store())
    return open_backend(request.getfixturevalue("s3") if request.param == "moto" else str(tmp_path))


def test_an_object_is_read_whole_in_part_or_only_if_it_changed(backend):
    assert backend.get("a/b") is None
    with pytest.raises(MissingObject, match="a/b is missing"):
        backend.get_range("a/b", 0, 1)
    backend.put("a/b", b"0123456789")
    data, version = backend.get("a/b")
    assert data == b"0123456789"
    spans = [(0, 10), (2, 3), (8, 100), (10, 5)]
    assert [backend.get_range("a/b", *span) for span in spans] == [data, b"234", b"89", b""]
    assert backend.get("a/b", version) == (b"", version)
    backend.put("a/b", b"new")
    assert backend.get("a/b", version).data == b"new"


def test_a_conditional_write_needs_the_current_version(backend):
    first = backend.put_if("a/b", b"1", None)
    assert backend.get("a/b") == (b"1", first)
    assert backend.put_if("a/b", b"lost", None) is None
    second = backend.put_if("a/b", b"2", first)
    assert backend.put_if("a/b", b"lost", first) is None
    assert backend.get("a/b") == (b"2", second)


# moto checks the condition and writes in two steps, and the stand-in knows no threads.
@pytest.mark.parametrize("backend", ["folder", MINIO], indirect=True)
def test_writers_that_race_lose_no_update(backend):
    def add_one(_):
        while True:
            data, version = backend.get("count")
            if backend.put_if("count", b"%d" % (int(data) + 1), version):
                return

    backend.put("count", b"0")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(add_one, range(40)))
    assert backend.get("count").data == b"40"


def test_an_upload_is_unseen_until_it_is_finished(backend):
    parts = [random.Random(0).randbytes(5 << 20), b"the end"]
    upload = backend.start_upload("a/b/file")
    receipts = [backend.put_part(upload, n, part) for n, part in enumerate(parts, 1)]
    assert (backend.get("a/b/file"), backend.list_keys("a/")) == (None, [])
    backend.finish_upload(upload, receipts)
    assert backend.get("a/b/file").data == b"".join(parts)
    assert (backend.list_keys("a/"), backend.list_uploads("a/b/")) == (["a/b/file"], [])


@pytest.mark.parametrize("backend", [MINIO], indirect=True)
@pytest.mark.parametrize("has_crc32c", [True, False])
def test_the_store_refuses_a_part_that_was_damaged_on_its_way(backend, has_crc32c):
    def damage(request, **_):
        request.body = b"pert"

    backend._offers_crc32c = has_crc32c
    upload = backend.start_upload("a/file")
    assert upload.has_crc32c == has_crc32c
    backend._s3.meta.events.register("before-send.s3.UploadPart", damage)
    with pytest.raises(Unavailable, match="ChecksumMismatch" if has_crc32c else "BadDigest"):
        backend.put_part(upload, 1, b"part")


@pytest.mark.parametrize("status", [None, 400, 501])
def test_a_store_that_ignores_or_refuses_crc32c_is_sent_md5(s3, status):
    def know_no_crc32c(params, **_):
        if params["headers"].pop("x-amz-checksum-algorithm", None):
            offers.append(params)
            if status:
                reply = {"Error": {"Code": "No"}, "ResponseMetadata": {"HTTPStatusCode": status}}
                raise ClientError(reply, "CreateMultipartUpload")

    backend, offers, sent = open_backend(s3), [], []
    backend._s3_once.meta.events.register("before-call.s3.CreateMultipartUpload", know_no_crc32c)
    backend._s3.meta.events.register(
        "before-send.s3.UploadPart", lambda request, **_: sent.append(request.headers)
    )
    for key in ("a/1", "a/2"):
        upload = backend.start_upload(key)
        backend.finish_upload(upload, [backend.put_part(upload, 1, b"part")])
        assert backend.get(key).data == b"part"
    assert ["Content-MD5" in headers for headers in sent] == [True, True]
    assert (len(offers), backend.list_uploads("a/")) == (1, [])


def test_an_upload_that_another_found_and_aborted_cannot_be_finished(backend):
    upload, neighbour = backend.start_upload("a/1/file"), backend.start_upload("a/10/file")
    receipt = backend.put_part(upload, 1, b"part")
    [found] = backend.list_uploads("a/1/")
    backend.abort_upload(found)
    backend.abort_upload(found)
    with pytest.raises((Unavailable, OutcomeUnknown)):
        backend.finish_upload(upload, [receipt])
    assert (backend.get("a/1/file"), backend.list_uploads("a/1/")) == (None, [])
    backend.finish_upload(neighbour, [backend.put_part(neighbour, 1, b"part")])


def test_listing_and_deleting(backend):
    keys = ["@logs/x/1", "a/1/x", "a/1/y/z", "a/10/x", "a/names/t.v-1_", "cluster"]
    for key in reversed(keys):
        backend.put(key, b"data")
    assert backend.list_keys("") == keys
    assert backend.list_keys("a/1/") == ["a/1/x", "a/1/y/z"]
    assert backend.list_folders("") == ["@logs", "a"]
    assert backend.list_folders("a/") == ["1", "10", "names"]
    assert backend.list_keys("none/") == backend.list_folders("none/") == []
    backend.delete([])
    backend.delete(["a/1/x", "absent", "cluster"])
    assert backend.list_keys("") == ["@logs/x/1", "a/1/y/z", "a/10/x", "a/names/t.v-1_"]


def test_a_store_without_versions_keeps_nothing_deleted(backend):
    backend.put("a/file", b"data")
    backend.delete(["a/file"])
    assert backend.list_deleted("a/") == backend.list_deleted("none/") == []
    backend.destroy([])


@pytest.mark.parametrize("backend", ["moto", MINIO], indirect=True)
def test_the_old_versions_of_deleted_objects_can_be_destroyed(backend):
    s3, bucket = backend._s3, backend._bucket
    backend.put("a/1/older", b"from before versioning")
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    for key in ("a/1/gone", "a/1/live", "a/10/gone") * 2:
        backend.put(key, b"data")
    backend.delete(["a/1/gone", "a/1/older", "a/10/gone"])
    found = backend.list_deleted("a/1/")
    assert sorted(each.key for each in found) == ["a/1/gone"] * 3 + ["a/1/older"] * 2
    backend.destroy(found[:2])
    assert backend.list_keys("a/") == ["a/1/live"]
    backend.destroy(found)
    left = s3.list_object_versions(Bucket=bucket)
    keys = {each["Key"] for each in left["Versions"] + left["DeleteMarkers"]}
    assert keys == {"cold/a/1/live", "cold/a/10/gone"}


def test_a_plug_takes_its_name_and_is_in_no_list(backend):
    plug, file = (f"a/{reserved_name(offset, 'cluster')}" for offset in (1, 2))
    assert backend.put_if(plug, b"", None) and backend.put_if(file, b"data", None)
    assert backend.put_if(plug, b"data", None) is None
    assert backend.get_range(plug, 0, 1) == b""
    assert backend.list_keys("a/") == backend.list_range("a/", "0", "1") == [file]


@pytest.mark.parametrize("backend", ["moto", MINIO], indirect=True)
def test_the_versions_below_a_plug_can_be_destroyed_and_the_plug_stays(backend):
    s3, bucket, key = backend._s3, backend._bucket, f"a/{reserved_name(1, 'cluster')}"
    s3.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    backend.put(key, b"data")
    backend.delete([key])
    assert backend.put_if(key, b"", None)
    backend.destroy(backend.list_deleted("a/"))
    left = s3.list_object_versions(Bucket=bucket)
    assert [each["Size"] for each in left["Versions"]] == [0] and not left.get("DeleteMarkers")
    assert backend.put_if(key, b"data", None) is None


@pytest.mark.long
def test_more_objects_than_one_request_takes(backend):
    keys = [f"a/{number:04}" for number in range(1100)]
    for key in keys:
        backend.put(key, b"data")
    assert backend.list_keys("a/") == keys
    backend.delete(keys)
    assert backend.list_keys("a/") == []


def test_stores_that_share_a_bucket_do_not_see_each_other(s3):
    ours, theirs = open_backend(s3 + "/"), open_backend(s3 + "er")
    theirs.put("a/b", b"data")
    theirs.start_upload("a/c")
    assert ours.list_keys("") == ours.list_folders("") == ours.list_uploads("a/") == []


@pytest.mark.parametrize("url", ["", "s3://", "gs://bucket/prefix"])
def test_a_url_that_names_no_store_is_refused(url):
    with pytest.raises(UnusableStore, match="s3://bucket/prefix"):
        open_backend(url)


def test_a_missing_bucket_is_not_taken_for_an_empty_one(s3):
    backend = open_backend(f"s3://absent-{uuid.uuid4().hex}/cold")
    with pytest.raises(Unavailable, match="does not exist"):
        backend.get("cluster")


def test_a_write_that_was_never_sent_surely_failed(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with pytest.raises(Unavailable, match="cannot write s3://bucket/cold/a"):
        open_backend("s3://bucket/cold").put_if("a", b"data", None)


def test_a_write_without_a_reply_is_in_doubt_and_is_sent_once(s3, s3_server, monkeypatch):
    def hang_up(request):
        raise ConnectionError

    with S3Proxy(s3_server) as proxy:
        proxy.before = hang_up
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        with pytest.raises(OutcomeUnknown):
            open_backend(s3).put_if("a", b"data", None)
    assert len(proxy.requests) == 1


@pytest.mark.parametrize(
    "error",
    [SSLError("bad record mac"), ResponseParserError("cut XML"), RuntimeError("still expired")],
)
def test_an_error_that_botocore_does_not_wrap_stops_no_server(monkeypatch, error):
    def fail(**_):
        raise error

    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    backend = open_backend("s3://bucket/cold")
    for client in (backend._s3, backend._s3_once):
        client.meta.events.register("before-call.s3", fail)
    with pytest.raises(Unavailable, match=str(error)):
        backend.get_range("a", 0, 1)
    with pytest.raises(OutcomeUnknown, match=str(error)):
        backend.put_if("a", b"data", None)
