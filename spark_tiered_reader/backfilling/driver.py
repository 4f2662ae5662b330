"""The driver's part: begin, have the executors write, and ask for the commit."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import msgspec
import pyarrow as pa
from pyspark.sql import DataFrame

from spark_tiered_reader.backfilling import shuffle
from spark_tiered_reader.backfilling.job import Job, Written, fingerprint
from spark_tiered_reader.backfilling.requests import Requests
from spark_tiered_reader.broker import BrokerTopic
from spark_tiered_reader.bucket import Bucket
from spark_tiered_reader.view import Round
from tierlog.api.backfills import BackfillCommit, BackfillPlan, FingerprintNeeded
from tierlog.cold.backfills import Listing, Staging
from tierlog.cold.documents import encode_document
from tierlog.cold.layout import names_key
from tierlog.cold.manifest import ColdFile
from tierlog.errors import Invalid
from tierlog.names import DEFAULT_NAMESPACE, check_name, check_namespace
from tierlog.schemas.limits import UNKNOWN_IDS_MAX

_WRITES_AT_ONCE_MAX = 16
_log = logging.getLogger("spark_tiered_reader")


@dataclass(frozen=True, kw_only=True)
class Backfilled:
    """What a backfill has put into the topic."""

    records: int
    repeated: bool
    """An earlier call had loaded these very rows, and this one has added nothing."""


def backfill(
    records: DataFrame,
    topic: str,
    *,
    store: str | os.PathLike[str],
    url: str,
    order_by: str | Sequence[str],
    append: bool = False,
    namespace: str = DEFAULT_NAMESPACE,
    token: str | None = None,
    ca_file: str | None = None,
) -> Backfilled:
    """Load `records` into `topic`, all or none, as Parquet files that Spark writes into `store`.

    They have the columns that `write` takes, and each partition gets them in the order of the
    columns `order_by`. A topic that has records needs `append`, and nobody may write to it
    meanwhile. A second call with the same rows adds nothing. It needs the admin grant.
    """
    check_namespace(namespace)
    check_name(topic)
    if records.isStreaming:
        raise Invalid("backfill takes no stream: use write for that")
    order = shuffle.order_columns(records, order_by)
    bucket = Bucket.of(records.sparkSession, store)
    broker = BrokerTopic.of(url, namespace, topic, token, ca_file)
    requests = Requests(broker, broker.target().topic_id)
    rows = shuffle.hashed_rows(records, broker, order)
    if not (count := records.count()):
        return Backfilled(records=0, repeated=False)
    try:
        begun = requests.begin(append, None)
    except FingerprintNeeded:
        begun = requests.begin(append, shuffle.fingerprint_of(rows))
    if (plan := begun.plan) is None:
        return Backfilled(records=begun.records, repeated=True)
    with requests.kept_open():
        staging = Staging(namespace, plan.topic_id, begun.id)
        _open(bucket, staging, topic)
        _warn_of_retention(topic, plan)
        slicing = shuffle.slice_by_order(records, order[0], count, len(plan.first_offsets))
        job = Job(bucket, staging, plan, broker.schema(), slicing.count)
        written = _write(shuffle.into_tasks(rows, records, order, job, slicing), job)
        done = requests.commit(_list_files(job, written))
    return Backfilled(records=done.records, repeated=False)


def _open(bucket: Bucket, staging: Staging, topic: str) -> None:
    """A wrong store, or one that may not be written, fails here and not after the shuffle."""
    key = names_key(staging.namespace, topic)
    named = Round(bucket, [key]).topic(key, topic)
    if named is None or named.id != staging.topic_id:
        raise Invalid(f"{bucket.root} is not this cluster's store: it lacks the topic {topic!r}")
    bucket.put(staging.open_key, encode_document(Listing()))


def _warn_of_retention(topic: str, plan: BackfillPlan) -> None:
    if plan.rules.retention_ms is not None:
        _log.warning(
            "Topic %r has retention.ms=%d, so these records are deleted that long from now.",
            topic,
            plan.rules.retention_ms,
        )


def _write(tasks: DataFrame, job: Job) -> list[Written]:
    """Spark hands back the result of just one attempt at each task. No other's files are listed."""

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from spark_tiered_reader.backfilling.writer import write_slices  # It loads the kernel.

        for written in write_slices(job, batches):
            yield pa.record_batch({"written": [msgspec.json.encode(written)]})

    results = tasks.mapInArrow(run, "written binary").collect()
    return [msgspec.json.decode(each.written, type=Written) for each in results]


def _list_files(job: Job, written: Sequence[Written]) -> BackfillCommit:
    files: list[list[ColdFile]] = [[] for _ in job.plan.first_offsets]
    for each in sorted(written, key=lambda each: each.files[0].first_offset):
        files[each.partition] += each.files

    def put(number: int) -> None:
        listing = Listing(files=tuple(files[number]))
        job.bucket.put(job.staging.listing_key(number), encode_document(listing))

    with ThreadPoolExecutor(_WRITES_AT_ONCE_MAX) as pool:
        list(pool.map(put, {each.partition for each in written}))
    counts = tuple(sum(file.rows for file in own) for own in files)
    unknown_ids = {schema_id for each in written for schema_id in each.unknown_schema_ids}
    return BackfillCommit(
        records=counts,
        fingerprint=fingerprint(sum(counts), sum(each.hash_sum for each in written)),
        unknown_schema_ids=tuple(sorted(unknown_ids)[:UNKNOWN_IDS_MAX]),
    )
