"""Account balances from a topic of transfers: rebuilt from history, then kept current.

    tierlog topic create transfers --partitions 4
    tierlog topic create balances --config cleanup.policy=compact
    echo '{"from": "ada", "to": "bob", "cents": 250}' | tierlog produce transfers
    python examples/balances.py --store data/cold --url http://127.0.0.1:8080 --checkpoint ckpt

The first run reads the history from the store's Parquet files, and then follows the broker. Every
later run goes on from the checkpoint.
"""

import argparse

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.streaming.query import StreamingQuery

import spark_tiered_reader as tiered

TRANSFER = "`from` string, to string, cents long"


def balances_of(records: DataFrame) -> DataFrame:
    """It works on a batch as on a stream. A record that is no transfer is left out."""
    transfer = sql.from_json(sql.col("value").cast("string"), TRANSFER)
    transfers = records.select(transfer.alias("transfer")).select("transfer.*").dropna()
    postings = transfers.selectExpr("stack(2, `from`, -cents, to, cents) AS (account, cents)")
    return postings.groupBy("account").agg(sql.sum("cents").alias("cents"))


def keep_current(
    spark: SparkSession, store: str, url: str, checkpoint: str, once: bool
) -> StreamingQuery | None:
    records = tiered.read_stream(
        spark, "transfers", store=store, tail=url, max_offsets_per_trigger=5_000_000
    )
    changed = balances_of(records).select(
        sql.col("account").alias("key"), sql.to_json(sql.struct("cents")).alias("value")
    )
    return tiered.write(
        changed,
        "balances",
        url=url,
        checkpoint=checkpoint,
        output_mode="update",
        trigger={"availableNow": True} if once else None,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep the topic 'balances' current.")
    parser.add_argument("--store", required=True, help="s3://bucket/prefix or a folder")
    parser.add_argument("--url", required=True, help="a broker's HTTP address")
    parser.add_argument("--checkpoint", required=True, help="where Spark keeps the stream's state")
    parser.add_argument("--once", action="store_true", help="catch up, print the balances, exit")
    arguments = parser.parse_args()

    spark = tiered.session(arguments.store)
    if query := keep_current(spark, **vars(arguments)):
        query.awaitTermination()
    written = tiered.read(spark, "balances", store=arguments.store, tail=arguments.url)
    for row in tiered.latest_by_key(written).orderBy("key").collect():
        print(row.key.decode(), row.value.decode())


if __name__ == "__main__":
    main()
