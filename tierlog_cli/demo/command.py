"""`tierlog demo`."""

import signal
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import click
from confluent_kafka import Producer

from brokers.admin.status import Status
from tierlog.api.messages import NewTopic, Offload, TopicDetail, TopicSummary
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.cold.objects import open_backend
from tierlog.errors import Corrupt, Unavailable
from tierlog_cli.commands.topic import request_offload
from tierlog_cli.demo import orders
from tierlog_cli.demo.orders import TOPIC, Totals
from tierlog_cli.demo.servers import Setting, start_on_etcd_and_moto, start_standalone
from tierlog_cli.output import counted, human_bytes, print_table
from tierlog_cli.servers.children import Children

PARTITIONS = 4
_FLUSH_SECONDS_MAX = 300


@click.command()
@click.option("--cluster", is_flag=True, help="Run on etcd and moto, and kill a broker on the way.")
@click.option(
    "--records",
    type=click.IntRange(1000, 10_000_000),
    default=1_000_000,
    show_default=True,
    help="How many order events to produce.",
)
def demo(cluster: bool, records: int) -> None:
    """Produce order events with a Kafka client, offload them, and sum them up with Spark.

    Everything lives in a temporary folder, which is removed at the end.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory(prefix="tierlog-demo-") as name,
        Children(Path(name, "logs")) as children,
    ):
        what = "etcd, moto, 3 bookies, 2 brokers and an offloader" if cluster else "one process"
        _step(f"1. Starting tierlog: {what}")
        setting = (start_on_etcd_and_moto if cluster else start_standalone)(children, Path(name))
        with Connection(",".join(broker.http_url for broker in setting.brokers)) as connection:
            expected = _fill(connection, setting, records)
            _offload(connection, setting)
        _step("4. Stopping tierlog: the Parquet files need no server")
        children.stop(setting.servers[::-1])
        _compare(*_sum_up(setting.store, Path(name)), expected)


def _fill(connection: Connection, setting: Setting, records: int) -> Totals:
    _step(f"2. Producing {records:,} order events with confluent-kafka")
    new = NewTopic(name=TOPIC, partitions=PARTITIONS)
    connection.call("POST", "/v1/topics", TopicSummary, body=new)
    began = time.monotonic()
    expected = _produce(setting, records, lambda: _kill_an_owner(connection, setting))
    click.echo(f"All acknowledged in {time.monotonic() - began:.1f} s.")
    return expected


def _produce(setting: Setting, records: int, halfway: Callable[[], None]) -> Totals:
    failures: list[object] = []
    producer = Producer(
        {
            "bootstrap.servers": ",".join(broker.kafka_address for broker in setting.brokers),
            "enable.idempotence": True,
            "enable.metrics.push": False,
            "linger.ms": 20,
            "log_level": 0,
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
    )
    counts: Counter[str] = Counter()
    cents: Counter[str] = Counter()
    for number, order in enumerate(orders.orders(records)):
        if number == records // 2 and len(setting.brokers) > 1:
            producer.flush(_FLUSH_SECONDS_MAX)
            halfway()
        while True:
            try:
                producer.produce(TOPIC, order.value, order.key)
                break
            except BufferError:
                producer.poll(0.01)
        counts[order.country] += 1
        cents[order.country] += order.amount_cents
    if producer.flush(_FLUSH_SECONDS_MAX) or failures:
        raise Unavailable(f"not every order was acknowledged: {next(iter(failures), 'timed out')}")
    return {country: (counts[country], cents[country]) for country in counts}


def _kill_an_owner(connection: Connection, setting: Setting) -> None:
    owner = max(connection.call("GET", "/v1/status", Status).brokers, key=lambda b: b.partitions)
    child = next(each.child for each in setting.brokers if each.http_url == owner.http_url)
    child.process.kill()
    click.echo(f"Halfway: kill -9 of {child.name}, which owns partitions of the topic.")


def _offload(connection: Connection, setting: Setting) -> None:
    _step("3. Offloading to Parquet")
    before = _tiers(connection, setting.store)
    request_offload(connection, TOPIC, Offload(evict=True))
    print_table(
        ("", "hot tier (bookies)", "cold tier (Parquet)"),
        [("before", *before), ("after", *_tiers(connection, setting.store))],
    )
    backend = open_backend(setting.store)
    click.echo(f"One of the files: {backend.url}/{min(orders.cold_files(backend))}")


def _tiers(connection: Connection, store: str) -> tuple[str, str]:
    states = connection.call("GET", topic_path(TOPIC), TopicDetail).partition_states
    hot_records = sum(state.end_offset - state.hot_offset for state in states)
    files = orders.cold_files(open_backend(store)).values()
    size = human_bytes(sum(file.size_bytes for file in files))
    return (
        counted(hot_records, "record"),
        f"{counted(sum(f.rows for f in files), 'record')} in {counted(len(files), 'file')}, {size}",
    )


def _sum_up(store: str, scratch: Path) -> tuple[str, Totals]:
    if obstacle := orders.spark_obstacle(store):
        _step(f"5. Revenue by country, with Arrow in place of Spark, because {obstacle}")
        return "Arrow", orders.totals_by_arrow(open_backend(store))
    _step("5. Revenue by country, with Spark")
    return "Spark", orders.totals_by_spark(store, scratch)


def _compare(engine: str, found: Totals, expected: Totals) -> None:
    def cells(totals: Totals, country: str) -> tuple[str, str]:
        count, cents = totals.get(country, (0, 0))
        return f"{count:,}", f"{cents // 100:,}.{cents % 100:02}"

    print_table(
        ("country", f"{engine} orders", f"{engine} revenue", "expected orders", "expected revenue"),
        ((each, *cells(found, each), *cells(expected, each)) for each in sorted(expected)),
    )
    if found != expected:
        raise Corrupt(f"{engine}'s totals differ from what was produced")
    click.echo(f"\n{engine}'s totals match what was produced.")


def _step(text: str) -> None:
    click.secho(f"\n{text}", bold=True)
