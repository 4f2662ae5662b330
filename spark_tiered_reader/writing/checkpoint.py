"""What a stream's checkpoint says of a micro-batch.

A batch's number alone does not name it: numbers start again when the checkpoint is deleted, and a
batch whose files are deleted is planned anew, with other rows. But Spark writes `offsets/N` once,
with the batch's input and the time, before the batch first runs.
"""

import hashlib
from typing import Any

import msgspec
from pyspark.sql import SparkSession

from spark_tiered_reader.spark_bucket import escape_globs


class _Metadata(msgspec.Struct):
    id: str


class MicroBatch:
    def __init__(self, spark: SparkSession, checkpoint: str, number: int) -> None:
        self._spark = spark
        self._checkpoint = checkpoint
        self._number = number
        self.query_id = msgspec.json.decode(_read(spark, checkpoint, "metadata"), type=_Metadata).id
        self.name = self._read_name()

    def is_latest(self) -> bool:
        """Whether no other driver has planned a later batch, or this one anew."""
        folder = escape_globs(f"{self._checkpoint.rstrip('/')}/offsets")
        paths = self._spark.read.format("binaryFile").load(folder).inputFiles()
        names = (path.rpartition("/")[2] for path in paths)
        latest = max((int(name) for name in names if name.isdecimal()), default=None)
        return latest == self._number and self._read_name() == self.name

    def _read_name(self) -> str:
        plan = _read(self._spark, self._checkpoint, f"offsets/{self._number}")
        return f"{self._number}-{hashlib.sha256(plan).hexdigest()[:32]}"


def _read(spark: SparkSession, checkpoint: str, name: str) -> bytes:
    path = f"{checkpoint.rstrip('/')}/{name}"
    if not hasattr(spark, "_jsc"):  # Under Spark Connect only a job can read a file.
        (file,) = spark.read.format("binaryFile").load(escape_globs(path)).collect()
        return bytes(file.content)
    jvm: Any = spark._jvm
    file = jvm.org.apache.hadoop.fs.Path(path)
    stream = file.getFileSystem(spark._jsparkSession.sessionState().newHadoopConf()).open(file)
    try:
        return bytes(jvm.org.apache.commons.io.IOUtils.toByteArray(stream))
    finally:
        stream.close()
