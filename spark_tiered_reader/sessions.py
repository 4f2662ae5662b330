"""A Spark session on this machine that can read a store."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from spark_tiered_reader.bucket import is_s3
from tierlog.errors import Invalid

JARS_VARIABLE = "TIERLOG_SPARK_JARS"
_LOOPBACK = "127.0.0.1"


def session(
    store: str | os.PathLike[str] | None = None,
    *,
    master: str = "local[*]",
    config: Mapping[str, str] | None = None,
) -> SparkSession:
    """Start Spark on this machine, or return the session that already runs.

    For an `s3://` store, Spark gets the S3A jars: those in the folder that `TIERLOG_SPARK_JARS`
    names, or else the matching ones from Maven Central. `config` overrides any setting. Under
    `spark-submit` or Spark Connect the platform has made these choices, and only `config` applies.
    """
    settings: dict[str, str] = {}
    if not any(name in os.environ for name in ("PYSPARK_GATEWAY_PORT", "SPARK_REMOTE")):
        settings = session_settings(master, needs_s3=store is not None and is_s3(os.fspath(store)))
        # Spark would take the first `python3` on the path, which may lack this package.
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        if master.startswith("local"):
            os.environ.setdefault("SPARK_LOCAL_IP", _LOOPBACK)
    builder = SparkSession.Builder()
    for name, value in {**settings, **(config or {})}.items():
        builder = builder.config(name, value)
    return builder.getOrCreate()


def session_settings(master: str, *, needs_s3: bool) -> dict[str, str]:
    settings = {"spark.master": master, "spark.app.name": "tierlog"}
    if master.startswith("local"):
        settings |= {
            "spark.driver.host": _LOOPBACK,
            "spark.driver.bindAddress": _LOOPBACK,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            # The default of 200 suits a cluster, and costs a stream 200 state files a batch.
            "spark.sql.shuffle.partitions": str(os.cpu_count() or 1),
        }
    if folder := os.environ.get(JARS_VARIABLE):
        settings |= _jar_settings(Path(folder).absolute(), master)
    elif needs_s3:
        settings["spark.jars.packages"] = s3a_package()
    return settings | _s3a_settings()


def s3a_package() -> str:
    """hadoop-aws works only with the very version of Hadoop that Spark was built with."""
    home = Path(os.environ.get("SPARK_HOME") or Path(pyspark.__file__).parent)
    for jar in home.glob("jars/hadoop-client-api-*.jar"):
        return f"org.apache.hadoop:hadoop-aws:{jar.stem.removeprefix('hadoop-client-api-')}"
    raise Invalid(
        f"{home / 'jars'} holds no Hadoop client to match hadoop-aws with: "
        f"put the S3A jars in a folder and name it in {JARS_VARIABLE}"
    )


def _jar_settings(folder: Path, master: str) -> dict[str, str]:
    if not folder.is_dir():
        raise Invalid(f"{JARS_VARIABLE} names {folder}, which is not a folder")
    jars = sorted(folder.glob("*.jar"))
    if not master.startswith("local"):
        return {"spark.jars": ",".join(jar.as_uri() for jar in jars)}
    # `spark.jars` would copy the AWS SDK, some 600 MB, at every start.
    path = os.pathsep.join(map(str, jars))
    return {"spark.driver.extraClassPath": path, "spark.executor.extraClassPath": path}


def _s3a_settings() -> dict[str, str]:
    """Hand S3A the usual AWS settings. Spark itself hands over keys from the environment."""
    environment = os.environ
    settings: dict[str, str] = {}
    if endpoint := environment.get("AWS_ENDPOINT_URL_S3") or environment.get("AWS_ENDPOINT_URL"):
        settings |= {"endpoint": endpoint, "path.style.access": "true"}
    if region := environment.get("AWS_REGION") or environment.get("AWS_DEFAULT_REGION"):
        settings["endpoint.region"] = region
    if "AWS_ACCESS_KEY_ID" not in environment:
        # S3A's own chain skips profiles and web identities. Hadoop before 3.4 has the older SDK.
        settings["aws.credentials.provider"] = (
            "com.amazonaws.auth.DefaultAWSCredentialsProviderChain"
            if pyspark.__version__.startswith("3.")
            else "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider"
        )
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in settings.items()}
