"""One Spark session for all tests, with S3A and the Kafka source on its class path."""

import os
from pathlib import Path

import pytest

from tests.harness.jars import jars

JVM_TIME_ZONE = "Australia/Lord_Howe"
"""Not the machine's, so that a test fails if an instant passes through local time."""
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
"""Short runs end before the optimising compiler pays off."""


def jars_environment():
    return {"TIERLOG_SPARK_JARS": str(jars("spark")[0].parent)}


def _home_without_zips(folder):
    """Spark's workers then import PySpark from the environment, where its bytecode is cached."""
    import pyspark

    for name in ("bin", "jars"):
        (folder / name).symlink_to(Path(pyspark.__file__).parent / name)
    return os.fspath(folder)


@pytest.fixture(scope="session")
def spark(s3_server, tmp_path_factory):
    """A failed task is run once more."""
    import spark_tiered_reader

    config = {
        "spark.driver.extraJavaOptions": f"{QUICK_JVM} -Duser.timezone={JVM_TIME_ZONE}",
        "spark.hadoop.fs.s3a.endpoint": s3_server.endpoint,
        "spark.hadoop.fs.s3a.path.style.access": "true",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.warehouse.dir": os.fspath(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in jars_environment().items():
            patch.setenv(name, value)
        patch.setenv("SPARK_HOME", _home_without_zips(tmp_path_factory.mktemp("spark-home")))
        session = spark_tiered_reader.session(master="local[2,2]", config=config)
    yield session
    session.stop()
