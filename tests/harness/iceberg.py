"""Three readers of an Iceberg table that share no code: PyIceberg, Java's library and DuckDB."""

import atexit
import contextlib
import functools
import importlib.resources
import json
import math
import os
import struct
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
from pyiceberg.table import StaticTable

from tests.harness.jars import classpath, jars
from tests.harness.processes import program
from tests.harness.spark import QUICK_JVM

ALL_READERS = "ALL_ICEBERG_READERS"
"""With this variable set, all three read each table that a test opens, and must agree."""


def open_table(location):
    table = _open(location)
    if ALL_READERS in os.environ:
        read_with_all(table.metadata_location)
    return table


def read_with_all(location, from_offset=0):
    """The rows in order, with `plain` values. `location` is the table's, or one version's.

    A file that is swept meanwhile is an OSError, whichever reader misses it.
    """
    rows = _in_order(_rows(_open(location).scan(f"offset >= {from_offset}").to_arrow()))
    assert _in_order(_read_with_java(location, from_offset)) == rows, f"Java differs on {location}"
    assert _in_order(_read_with_duckdb(location, from_offset)) == rows, f"DuckDB on {location}"
    return rows


def plain(value):
    """An Arrow scalar in a form that is exact, and the same from every reader."""
    kind = value.type
    if not value.is_valid:
        return None
    if pa.types.is_struct(kind):
        return {name: plain(member) for name, member in value.items()}
    if pa.types.is_map(kind):
        return [[plain(entry[0]), plain(entry[1])] for entry in value.values]
    if pa.types.is_nested(kind):
        return [plain(item) for item in value.values]
    if pa.types.is_temporal(kind):
        return value.value
    if pa.types.is_decimal(kind):
        return format(value.as_py(), "f")
    value = value.as_py()
    if isinstance(value, float):
        return struct.unpack("q", struct.pack("d", math.nan if math.isnan(value) else value))[0]
    return value.hex() if isinstance(value, bytes) else value


def _rows(table):
    return [plain(row) for batch in table.to_batches() for row in batch.to_struct_array()]


def _in_order(rows):
    return sorted(rows, key=lambda row: (row["partition"], row["offset"]))


def s3_properties():
    """Without a region PyIceberg asks AWS for it, whatever the endpoint is."""
    return {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": os.environ["AWS_REGION"]}


def _open(location):
    return StaticTable.from_metadata(location, s3_properties())


@functools.cache
def _java():
    import pyspark

    hadoop = Path(pyspark.__file__).parent.glob("jars/hadoop-client-*.jar")
    s3a = [jar for jar in jars("spark") if not jar.name.startswith(("spark-", "kafka-"))]
    logging = Path(pyspark.__file__).parent.glob("jars/jcl-over-slf4j-*.jar")
    path = os.pathsep.join(map(str, [classpath("iceberg"), *hadoop, *s3a, *logging]))
    source = Path(__file__).parent / "java" / "ReadTable.java"
    command = [program("java"), *QUICK_JVM.split(), "-Dsun.jnu.encoding=UTF-8", "-cp", path, source]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    atexit.register(process.communicate)
    return process


def _read_with_java(location, from_offset):
    settings = {
        "fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "fs.s3a.endpoint": os.environ["AWS_ENDPOINT_URL"],
        "fs.s3a.endpoint.region": os.environ["AWS_REGION"],
        "fs.s3a.access.key": os.environ["AWS_ACCESS_KEY_ID"],
        "fs.s3a.secret.key": os.environ["AWS_SECRET_ACCESS_KEY"],
        "fs.s3a.path.style.access": "true",
    }
    request = {"table": location, "from": from_offset, "settings": settings}
    _java().stdin.write(json.dumps(request).encode() + b"\n")
    _java().stdin.flush()
    reply = json.loads(_java().stdout.readline() or '"Java has ended"')
    if isinstance(reply, str) and "NotFoundException" in reply:
        raise FileNotFoundError(f"{location}: {reply}")
    assert isinstance(reply, list), f"{location}: {reply}"
    return reply


@contextlib.contextmanager
def open_duckdb():
    import duckdb

    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with duckdb.connect(config=offline) as connection:
        for name in ("httpfs", "avro", "iceberg"):
            package = Path(str(importlib.resources.files(f"duckdb_extension_{name}")))
            connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
        connection.execute(
            "CREATE SECRET (TYPE s3, ENDPOINT ?, REGION ?, KEY_ID ?, SECRET ?, "
            "URL_STYLE 'path', USE_SSL false)",
            [
                urlsplit(os.environ["AWS_ENDPOINT_URL"]).netloc,
                os.environ["AWS_REGION"],
                os.environ["AWS_ACCESS_KEY_ID"],
                os.environ["AWS_SECRET_ACCESS_KEY"],
            ],
        )
        yield connection


def _read_with_duckdb(location, from_offset):
    import duckdb

    with open_duckdb() as connection:
        query = 'SELECT * FROM iceberg_scan(?) WHERE "offset" >= ?'
        try:
            return _rows(connection.execute(query, [location, from_offset]).to_arrow_table())
        except duckdb.IOException as error:
            raise OSError(error) from error
