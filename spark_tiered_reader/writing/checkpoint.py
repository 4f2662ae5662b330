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


def query_id(spark: SparkSession, checkpoint: str) -> str:
    return msgspec.json.decode(_read(spark, checkpoint, "metadata"), type=_Metadata).id


def batch_name(spark: SparkSession, checkpoint: str, number: int) -> str:
    plan = _read(spark, checkpoint, f"offsets/{number}")
    return f"{number}-{hashlib.sha256(plan).hexdigest()[:32]}"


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
