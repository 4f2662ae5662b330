"""tierlog topics in PySpark: history from Parquet in the bucket, and the tail from a broker."""

from spark_tiered_reader.backfilling.driver import Backfilled, backfill
from spark_tiered_reader.batch import Coverage, coverage, read
from spark_tiered_reader.latest import latest_by_key
from spark_tiered_reader.plan import Incomplete
from spark_tiered_reader.sessions import session
from spark_tiered_reader.sink import write
from spark_tiered_reader.stream import read_stream

__all__ = [
    "Backfilled",
    "Coverage",
    "Incomplete",
    "backfill",
    "coverage",
    "latest_by_key",
    "read",
    "read_stream",
    "session",
    "write",
]
