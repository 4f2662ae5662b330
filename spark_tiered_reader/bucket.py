"""The store, as Python reads and writes it: a folder, or S3 through s3fs."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import msgspec
from pyspark.sql import SparkSession

from tierlog.cold.folder import FolderBackend
from tierlog.errors import Invalid, Unavailable

_READS_AT_ONCE_MAX = 16
_PUT_BYTES_MAX = 2 << 30


def is_s3(store: str) -> bool:
    return store.startswith(("s3://", "s3a://"))


class Bucket(msgspec.Struct, frozen=True):
    """Plain data, so that it can travel to the executors."""

    root: str
    """An absolute folder, or `s3://bucket/prefix`, without a closing slash."""
    s3a: dict[str, str] = {}
    """The session's S3A settings. They go before the usual AWS ones."""
    lent_file: str = ""
    """On the driver's machine, it has the present ones. See `identity.py`."""

    @classmethod
    def of(cls, spark: SparkSession, store: str | os.PathLike[str]) -> "Bucket":
        text = os.fspath(store)
        if is_s3(text):
            path = text.partition("://")[2].strip("/")
            if not path:
                raise Invalid(f"the store {text!r} names no bucket")
            return cls(f"s3://{path}", _s3a_settings(spark, path.partition("/")[0]))
        if text.startswith("file://"):
            text = unquote(urlsplit(text).path)
        if not text or "://" in text:
            raise Invalid(f"a store is s3://bucket/prefix or a folder, not {text!r}")
        return cls(os.path.abspath(os.path.expanduser(text)).rstrip("/"))

    def __repr__(self) -> str:
        """The settings hold keys."""
        return f"Bucket({self.root!r})"

    def renewed(self) -> "Bucket":
        """Only on the driver's machine."""
        if not self.lent_file:
            return self
        try:
            with open(self.lent_file, "rb") as file:
                settings = msgspec.json.decode(file.read(), type=dict[str, str])
        except OSError as error:
            raise Unavailable(f"the driver no longer lends its keys for S3: {error}") from None
        return Bucket(self.root, settings, self.lent_file)

    def url(self, key: str) -> str:
        return f"{self.root}/{key}"

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The small objects among `keys` that exist."""
        if not is_s3(self.root):
            found = list(map(self._get, keys))
        else:
            with ThreadPoolExecutor(_READS_AT_ONCE_MAX) as pool:
                found = list(pool.map(self._get, keys))
        return {key: data for key, data in zip(keys, found, strict=True) if data is not None}

    @contextmanager
    def open(self, key: str) -> Iterator[IO[bytes]]:
        """For objects that never change. Raises FileNotFoundError."""
        if is_s3(self.root):
            with self._s3().open(self.url(key), cache_type="none") as file:
                yield file
        else:
            with open(self.url(key), "rb") as file:
                yield file

    def put(self, key: str, data: bytes) -> None:
        """In one request, and durable on return."""
        if not is_s3(self.root):
            FolderBackend(Path(self.root)).put(key, data)
            return
        try:
            self._s3().pipe_file(self.url(key), data, chunksize=_PUT_BYTES_MAX)
        except Exception as error:
            raise Unavailable(f"{self.url(key)} cannot be written: {error}") from error

    def _get(self, key: str) -> bytes | None:
        try:
            if is_s3(self.root):
                # One request, so that a manifest being replaced is seen whole, old or new.
                return bytes(self._s3().cat_file(self.url(key), start=0))
            with self.open(key) as file:
                return file.read()
        except FileNotFoundError:
            return None
        except Exception as error:  # botocore's errors share no root with OSError
            raise Unavailable(f"{self.url(key)} cannot be read: {error}") from error

    def _s3(self) -> Any:
        import s3fs  # Takes most of a second, and the native scan never needs it.

        endpoint = self.s3a.get("endpoint")
        if endpoint and "://" not in endpoint:
            secure = self.s3a.get("connection.ssl.enabled", "true").lower() == "true"
            endpoint = f"{'https' if secure else 'http'}://{endpoint}"
        by_path = self.s3a.get("path.style.access", "").lower() == "true"
        return s3fs.S3FileSystem(
            endpoint_url=endpoint,
            anon="anonymous" in self.s3a,
            key=self.s3a.get("access.key"),
            secret=self.s3a.get("secret.key"),
            token=self.s3a.get("session.token"),
            client_kwargs={"region_name": self.s3a.get("endpoint.region")},
            config_kwargs={"s3": {"addressing_style": "path"}} if by_path else {},
            use_listings_cache=False,
        )


S3A_NAMES = (
    "endpoint",
    "endpoint.region",
    "connection.ssl.enabled",
    "path.style.access",
    "access.key",
    "secret.key",
    "session.token",
)


def _s3a_settings(spark: SparkSession, bucket: str) -> dict[str, str]:
    """In S3A's order: a bucket's own setting first, and the session's before the cluster's."""
    prefixes = [
        f"{origin}fs.s3a.{scope}"
        for scope in (f"bucket.{bucket}.", "")
        for origin in ("", "spark.hadoop.")
    ]
    settings = {}
    for name in S3A_NAMES:
        values = (spark.conf.get(prefix + name, None) for prefix in prefixes)
        if value := next(filter(None, values), None):
            settings[name] = value
    return settings
