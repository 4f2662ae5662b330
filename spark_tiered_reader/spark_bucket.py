"""The store, read by Spark, with whatever access to S3 the platform has given it."""

import logging
import re
from collections.abc import Sequence
from weakref import WeakSet

from pyspark.sql import SparkSession

from spark_tiered_reader.bucket import Bucket, is_s3
from tierlog.errors import Unavailable

_log = logging.getLogger("spark_tiered_reader")
_without_s3a: WeakSet[SparkSession] = WeakSet()

_ATTEMPTS_MAX = 6
_GLOBS_MAX = 30
"""Past 32 paths Spark starts one more job, only to list them."""
_KEYS_PER_GLOB_MIN = 8
_GLOB_CHARACTER = re.compile(r"[\\\[\]{}*?]")
NO_S3A = re.compile(r"S3AFileSystem not found|NoClassDefFoundError: (com|software)/amazon")
_MAYBE_REPLACED = re.compile(r"RemoteFileChangedException|FAILED_READ_FILE")
"""S3A gives up on an object that is replaced while it reads. Hadoop 3.5 reports a bare I/O error,
which only Spark's own wrapping tells apart from a store that cannot be reached."""


class SparkBucket:
    def __init__(self, spark: SparkSession, bucket: Bucket) -> None:
        self._spark = spark
        self._bucket = bucket

    @property
    def native(self) -> bool:
        """Whether Spark can open the store's files. It is known after the first `get`."""
        return not is_s3(self._bucket.root) or self._spark not in _without_s3a

    def url(self, key: str) -> str:
        return self._bucket.url(key)

    def path(self, key: str) -> str:
        """For Spark, which takes every path for a glob."""
        root = self._bucket.root
        url = f"s3a{root.removeprefix('s3')}/{key}" if is_s3(root) else f"file:{root}/{key}"
        return escape_globs(url)

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        """The small objects among `keys` that exist. Without the first, none may be returned."""
        if is_s3(self._bucket.root) and self.native and not any(map(_is_hidden, keys)):
            return self._get_with_retries(keys)
        return self._bucket.get(keys)

    def _get_with_retries(self, keys: Sequence[str]) -> dict[str, bytes]:
        attempts = 0
        while True:
            try:
                return self._load(keys)
            except Exception as error:  # Py4J and Spark Connect each have their own kinds
                text = str(error)
                if NO_S3A.search(text):
                    self._do_without_s3a()
                    return self._bucket.get(keys)
                if "PATH_NOT_FOUND" in text:
                    return {}
                attempts += 1
                if attempts == _ATTEMPTS_MAX or not _MAYBE_REPLACED.search(text):
                    cause = [text, *re.findall(r"\w+(?:Exception|Error): .*", text)][-1]
                    raise Unavailable(f"Spark cannot read {self._bucket.root}: {cause}") from error

    def _load(self, keys: Sequence[str]) -> dict[str, bytes]:
        files = self._spark.read.format("binaryFile").options(
            ignoreMissingFiles=False, ignoreCorruptFiles=False
        )
        rows = files.load(self._paths(keys)).select("path", "content").collect()
        wanted = set(keys)
        depths = {key.count("/") + 1 for key in keys}
        found = {}
        for path, content in rows:
            # Spark spells the root in its own way, so only the end of a path tells its key.
            for key in wanted & {"/".join(path.split("/")[-depth:]) for depth in depths}:
                found[key] = bytes(content)
        return found

    def _paths(self, keys: Sequence[str]) -> list[str]:
        """Spark fails on a path that matches nothing, so the first key goes into every glob.
        Hadoop looks up alternatives that hold a slash one by one, and lists no folder."""
        size = max(_KEYS_PER_GLOB_MIN, -(-len(keys) // _GLOBS_MAX))
        globs = [
            self.path("") + "{" + ",".join([keys[0], *keys[at : at + size]]) + "}"
            for at in range(1, len(keys), size)
        ]
        # A glob that stands alone makes Spark log a stack trace.
        return [self.path(keys[0]), *globs]

    def _do_without_s3a(self) -> None:
        _without_s3a.add(self._spark)
        _log.warning(
            "This Spark has no S3A jars, so tierlog reads S3 through Arrow and s3fs, which is "
            "slower. For the native scan, start Spark with spark_tiered_reader.session(store), or "
            "add --packages org.apache.hadoop:hadoop-aws:<your Spark's Hadoop version>."
        )


def escape_globs(path: str) -> str:
    return _GLOB_CHARACTER.sub(r"\\\g<0>", path)


def _is_hidden(key: str) -> bool:
    """Spark passes over files with such names, and topics may have them."""
    name = key.rpartition("/")[2]
    return name.startswith(("_", ".")) or name.endswith("._COPYING_")
