"""Objects under a prefix in an S3 bucket. Endpoint and credentials come from the AWS settings."""

import base64
import contextlib
import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

from botocore import exceptions
from botocore.config import Config
from botocore.session import Session
from botocore.utils import calculate_md5, determine_content_length

from tierlog.cold.backend import MissingObject, OldVersion, UnusableStore, Upload, Versioned
from tierlog.cold.layout import is_plug
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable
from tierlog.records.entry import checksum

CONNECT_SECONDS_MAX = 3
SILENCE_SECONDS_MAX = 20
ATTEMPTS_MAX = 3
_DELETE_KEYS_MAX = 1000
_SMALL_BODY_BYTES = 64 << 10
_CONFLICTS = ("PreconditionFailed", "ConditionalRequestConflict", "NoSuchKey")
_NEVER_SENT = (
    exceptions.EndpointConnectionError,
    exceptions.ConnectTimeoutError,
    exceptions.ProxyConnectionError,
    exceptions.NoCredentialsError,
    exceptions.CredentialRetrievalError,
    exceptions.ParamValidationError,
)


class S3Backend:
    def __init__(self, url: str, connections_max: int) -> None:
        self.url = url.rstrip("/")
        self._bucket, _, prefix = url.removeprefix("s3://").rstrip("/").partition("/")
        self._root = f"{prefix}/" if prefix else ""
        if not self._bucket:
            raise UnusableStore(f"{url!r} names no bucket: write s3://bucket/prefix")
        try:
            session = Session()
            self._s3 = _client(session, ATTEMPTS_MAX, connections_max)
            # After a hidden retry, an error would say nothing about the first attempt.
            self._s3_once = _client(session, 1, connections_max)
        except (exceptions.BotoCoreError, ValueError) as error:
            raise UnusableStore(f"the AWS settings for {url} are wrong: {error}") from error
        self._offers_crc32c = True
        endpoint = urlsplit(self._s3.meta.endpoint_url)
        # Without a user and password, which the endpoint's URL may hold.
        self.location = f"{self.url} at {endpoint.netloc.rpartition('@')[2].lower()}"

    def is_at(self, locations: Sequence[str]) -> bool:
        return self.location in locations

    def get(self, key: str, known_version: str = "") -> Versioned | None:
        condition = {"IfNoneMatch": known_version} if known_version else {}
        with self._errors("read", key):
            try:
                reply = self._s3.get_object(**self._at(key), **condition)
            except exceptions.ClientError as error:
                if _code(error) == "NoSuchKey":
                    return None
                if _status(error) == 304:
                    return Versioned(b"", known_version)
                raise
            return Versioned(reply["Body"].read(), reply["ETag"])

    def get_range(self, key: str, start: int, length: int) -> bytes:
        span = f"bytes={start}-{start + length - 1}"
        with self._errors("read", key):
            try:
                return bytes(self._s3.get_object(**self._at(key), Range=span)["Body"].read())
            except exceptions.ClientError as error:
                if _code(error) == "NoSuchKey":
                    raise MissingObject(f"{self.url}/{key} is missing") from None
                if _code(error) == "InvalidRange":
                    return b""
                raise

    def put(self, key: str, data: bytes) -> None:
        with self._errors("write", key, changes=True):
            self._s3_once.put_object(**self._at(key), Body=data)

    def put_if(self, key: str, data: bytes, version: str | None) -> str | None:
        condition = {"IfNoneMatch": "*"} if version is None else {"IfMatch": version}
        with self._errors("write", key, changes=True):
            try:
                reply = self._s3_once.put_object(**self._at(key), Body=data, **condition)
            except exceptions.ClientError as error:
                if _code(error) in _CONFLICTS:
                    return None
                if _code(error) == "NotImplemented":
                    raise UnusableStore(f"{self.url} has no conditional writes") from error
                raise
            return str(reply["ETag"])

    def start_upload(self, key: str) -> Upload:
        with self._errors("write", key, changes=True):
            if self._offers_crc32c and (upload := self._start_with_crc32c(key)):
                return upload
            upload = Upload(key, self._s3_once.create_multipart_upload(**self._at(key))["UploadId"])
            self._offers_crc32c = False
            return upload

    def _start_with_crc32c(self, key: str) -> Upload | None:
        """MD5 takes twenty times the CPU, but it stays unless the store says that it knows this."""
        try:
            reply = self._s3_once.create_multipart_upload(
                **self._at(key), ChecksumAlgorithm="CRC32C"
            )
        except exceptions.ClientError as error:
            if _status(error) in (400, 501):
                return None
            raise
        upload = Upload(key, reply["UploadId"], has_crc32c=True)
        if reply.get("ChecksumAlgorithm") == "CRC32C":
            return upload
        self.abort_upload(upload)
        return None

    def put_part(self, upload: Upload, number: int, data: bytes) -> str:
        stated = {"ChecksumCRC32C": _crc32c(data)} if upload.has_crc32c else {}
        with self._errors("write", upload.key):
            reply = self._s3.upload_part(**self._of(upload), PartNumber=number, Body=data, **stated)
            return json.dumps({"ETag": reply["ETag"], **stated})

    def finish_upload(self, upload: Upload, receipts: Sequence[str]) -> None:
        parts = [{"PartNumber": n, **json.loads(receipt)} for n, receipt in enumerate(receipts, 1)]
        with self._errors("write", upload.key, changes=True):
            self._s3_once.complete_multipart_upload(
                **self._of(upload), MultipartUpload={"Parts": parts}
            )

    def abort_upload(self, upload: Upload) -> None:
        with self._errors("abort the upload of", upload.key, changes=True):
            try:
                self._s3_once.abort_multipart_upload(**self._of(upload))
            except exceptions.ClientError as error:
                if _code(error) != "NoSuchUpload":
                    raise

    def list_uploads(self, prefix: str) -> list[Upload]:
        wanted = self._root + prefix
        pages = self._pages("list_multipart_uploads", wanted)
        if pages[0]["ResponseMetadata"]["HTTPHeaders"].get("server") == "MinIO":
            # It takes a prefix for one whole key, and lists the bucket's uploads only without one.
            pages = self._pages("list_multipart_uploads", "")
        return [
            Upload(item["Key"].removeprefix(self._root), item["UploadId"])
            for page in pages
            for item in page.get("Uploads", ())
            if item["Key"].startswith(wanted)
        ]

    def list_keys(self, prefix: str) -> list[str]:
        found = self._list("Contents", prefix)
        return [item["Key"].removeprefix(self._root) for item in found if not _is_plug(item)]

    def list_range(self, prefix: str, first_name: str, end_name: str) -> list[str]:
        folder = self._root + prefix
        with self._errors("list", prefix):
            pages = self._s3.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=folder, StartAfter=folder + first_name
            )
            items = (item for page in pages for item in page.get("Contents", ()))
            inside = itertools.takewhile(lambda item: item["Key"] < folder + end_name, items)
            return [item["Key"].removeprefix(self._root) for item in inside if not _is_plug(item)]

    def list_folders(self, prefix: str) -> list[str]:
        found = self._list("CommonPrefixes", prefix, Delimiter="/")
        return sorted(item["Prefix"][len(self._root + prefix) : -1] for item in found)

    def delete(self, keys: Sequence[str]) -> None:
        self._delete([{"Key": self._root + key} for key in keys])

    def list_deleted(self, prefix: str) -> list[OldVersion]:
        """A page at a time. A key's latest entry is listed before its others."""
        deleted, versions, markers = set[str](), list[Any](), list[Any]()
        try:
            with self._errors("list", prefix):
                paginator = self._s3.get_paginator("list_object_versions")
                for page in paginator.paginate(Bucket=self._bucket, Prefix=self._root + prefix):
                    marks, found = page.get("DeleteMarkers", ()), page.get("Versions", ())
                    ends = (*marks, *filter(_is_plug, found))
                    deleted.update(item["Key"] for item in ends if item["IsLatest"])
                    versions += (i for i in found if i["Key"] in deleted and not i["IsLatest"])
                    markers += (item for item in marks if item["Key"] in deleted)
        except Unavailable as error:
            cause = error.__cause__
            if isinstance(cause, exceptions.ClientError) and _code(cause) == "NotImplemented":
                return []
            raise
        return [
            OldVersion(item["Key"].removeprefix(self._root), item["VersionId"])
            for item in (*versions, *markers)
        ]

    def destroy(self, versions: Sequence[OldVersion]) -> None:
        # A marker that went before its versions would bring the object back, and one request
        # has no order. So each takes one version of a key.
        rounds: dict[int, list[dict[str, str]]] = defaultdict(list)
        counts: Counter[str] = Counter()
        for key, version in versions:
            rounds[counts[key]].append({"Key": self._root + key, "VersionId": version})
            counts[key] += 1
        for items in rounds.values():
            self._delete(items)

    def _delete(self, items: Sequence[dict[str, str]]) -> None:
        for start in range(0, len(items), _DELETE_KEYS_MAX):
            some = items[start : start + _DELETE_KEYS_MAX]
            with self._errors("delete", some[0]["Key"].removeprefix(self._root), changes=True):
                reply = self._s3_once.delete_objects(
                    Bucket=self._bucket, Delete={"Objects": some, "Quiet": True}
                )
            for refusal in reply.get("Errors", ()):
                raise OutcomeUnknown(
                    f"cannot delete s3://{self._bucket}/{refusal['Key']}: {refusal['Code']}"
                )

    def _at(self, key: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._root + key}

    def _of(self, upload: Upload) -> dict[str, str]:
        return {**self._at(upload.key), "UploadId": upload.id}

    def _list(self, field: str, prefix: str, **options: str) -> Iterator[Any]:
        for page in self._pages("list_objects_v2", self._root + prefix, **options):
            yield from page.get(field, ())

    def _pages(self, call: str, whole_prefix: str, **options: str) -> list[Any]:
        with self._errors("list", whole_prefix.removeprefix(self._root)):
            paginator = self._s3.get_paginator(call)
            return list(paginator.paginate(Bucket=self._bucket, Prefix=whole_prefix, **options))

    @contextlib.contextmanager
    def _errors(self, action: str, key: str, *, changes: bool = False) -> Iterator[None]:
        in_doubt: type[TierlogError] = OutcomeUnknown if changes else Unavailable
        what = f"cannot {action} {self.url}/{key}"
        try:
            yield
        except exceptions.ClientError as error:
            if _code(error) == "NoSuchBucket":
                raise Unavailable(f"the bucket {self._bucket!r} does not exist") from error
            refused = 300 <= _status(error) < 500 or _code(error) == "SlowDown"
            cause = f"{_code(error)}: {error.response['Error'].get('Message', '')}"
            raise (Unavailable if refused else in_doubt)(f"{what}: {cause}") from error
        except _NEVER_SENT as error:
            raise Unavailable(f"{what}: {error}") from error
        except TierlogError:
            raise
        except Exception as error:
            # botocore lets some through as they are: a TLS error in a body, a reply that does not
            # parse, credentials that cannot be renewed. Any of them would stop the server.
            raise in_doubt(f"{what}: {error}") from error


def _client(session: Any, attempts_max: int, connections_max: int) -> Any:
    config = Config(
        connect_timeout=CONNECT_SECONDS_MAX,
        read_timeout=SILENCE_SECONDS_MAX,
        retries={"mode": "standard", "total_max_attempts": attempts_max},
        max_pool_connections=connections_max,
        # Every object carries checksums of its own, and stores differ on these headers.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        parameter_validation=False,
        # The signature covers the checksum. Without TLS, botocore would hash each body once more.
        s3={"payload_signing_enabled": False},
    )
    client = session.create_client("s3", config=config)
    # With that header, the store refuses a body that was damaged on its way.
    for call in ("PutObject", "UploadPart", "DeleteObjects"):
        client.meta.events.register(f"before-call.s3.{call}", _add_content_md5)
    client.meta.events.register("request-created.s3.PutObject", _send_small_body_at_once)
    return client


def _send_small_body_at_once(request: Any, **_: Any) -> None:
    """To wait for leave to send it takes a round trip. The header is not signed."""
    if determine_content_length(request.data) <= _SMALL_BODY_BYTES:
        del request.headers["Expect"]


def _add_content_md5(params: dict[str, Any], **_: Any) -> None:
    if "x-amz-checksum-crc32c" not in params["headers"]:
        params["headers"]["Content-MD5"] = calculate_md5(params["body"])


def _is_plug(item: Any) -> bool:
    return is_plug(item["Key"], item["Size"])


def _crc32c(data: bytes) -> str:
    return base64.b64encode(checksum(data).to_bytes(4)).decode()


def _code(error: Any) -> str:
    return str(error.response.get("Error", {}).get("Code", ""))


def _status(error: Any) -> int:
    return int(error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0))
