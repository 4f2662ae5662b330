"""Lending S3A's identity to a stream, whose Python processes have no way into the JVM.

S3A may get its keys by any of its providers, and renews them itself. A thread of the driver keeps
asking it for them, and leaves them in a file that only this user can read. The process that plans
the batches runs on the same machine, and gives each task the keys of the moment.
"""

import atexit
import contextlib
import logging
import os
import shutil
import tempfile
import threading
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from spark_tiered_reader.bucket import S3A_NAMES, Bucket, is_s3
from spark_tiered_reader.spark_bucket import NO_S3A
from tierlog.errors import Unavailable

RENEW_SECONDS = 5.0
"""The SDK renews a token a minute or more before it ends."""
_KEYS = ("access.key", "secret.key", "session.token")

_log = logging.getLogger("spark_tiered_reader")
_lenders: WeakKeyDictionary[SparkSession, dict[str, str]] = WeakKeyDictionary()
"""By bucket, the file with its settings."""


def lend_identity(spark: SparkSession, bucket: Bucket) -> Bucket:
    """Under Spark Connect, or without the S3A jars, Python finds its keys itself."""
    if not is_s3(bucket.root) or not hasattr(spark, "_jsc"):
        return bucket
    name, files = bucket.root.split("/")[2], _lenders.setdefault(spark, {})
    if name not in files:
        try:
            lender = _Lender(spark, name)
        except (Py4JError, PySparkException) as error:
            if NO_S3A.search(str(error)):
                return bucket
            raise Unavailable(f"Spark has no keys for {bucket.root}: {error}") from error
        files[name] = str(lender.path)
    return Bucket(bucket.root, lent_file=files[name]).renewed()


class _Lender:
    def __init__(self, spark: SparkSession, bucket: str) -> None:
        jvm: Any = spark._jvm
        configuration = spark._jsparkSession.sessionState().newHadoopConf()
        system = jvm.org.apache.hadoop.fs.Path(f"s3a://{bucket}/").getFileSystem(configuration)
        found = ((name, system.getConf().getTrimmed(f"fs.s3a.{name}")) for name in S3A_NAMES)
        self._settings = {name: value for name, value in found if value and name not in _KEYS}
        self._provider = system.getS3AInternals().shareCredentials("tierlog")
        self._context = spark.sparkContext
        self._written = b""
        folder = tempfile.mkdtemp(prefix="tierlog-identity-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.path = Path(folder, "s3a.json")
        self._renew()
        threading.Thread(target=self._keep_renewing, name="tierlog-identity", daemon=True).start()

    def _keep_renewing(self) -> None:
        never, is_failing = threading.Event(), False
        while not never.wait(RENEW_SECONDS) and self._context._jsc:
            try:
                self._renew()
                is_failing = False
            except (Py4JError, PySparkException, OSError) as error:
                if not is_failing:
                    _log.warning("The stream's keys for S3 cannot be renewed: %s", error)
                is_failing = True
        with contextlib.suppress(OSError):
            self.path.unlink()

    def _renew(self) -> None:
        keys = self._provider.resolveCredentials()
        is_temporary = keys.getClass().getSimpleName() == "AwsSessionCredentials"
        found = keys.accessKeyId(), keys.secretAccessKey(), is_temporary and keys.sessionToken()
        own = {name: value for name, value in zip(_KEYS, found, strict=True) if value}
        data = msgspec.json.encode(self._settings | (own or {"anonymous": "true"}))
        if data != self._written:
            draft = self.path.with_suffix(".draft")
            draft.write_bytes(data)
            os.replace(draft, self.path)
            self._written = data
