"""Run as a module, it makes docs/console.png from a cluster under load."""

import contextlib
import itertools
import math
import os
import tempfile
import threading
import time
from pathlib import Path

from confluent_kafka import Producer

from tests.brokers.protocols.console.browser import chromium
from tests.clients.common import consumer, settings
from tests.harness.cluster import Cluster
from tests.harness.processes import ROOT
from tests.harness.s3 import S3Server, isolate_environment
from tests.monitoring.asking import done
from tierlog import Client
from tierlog_cli.demo.orders import TOPIC, orders

LOAD_SECONDS = 110
TICK_SECONDS = 0.1
ORDERS_PER_TICK = 200
CONFIG = {"segment.bytes": str(1 << 20), "local.retention.ms": "35000"}


@contextlib.contextmanager
def busy_cluster(folder, seconds=LOAD_SECONDS):
    """Gives the cluster after that long. One group keeps up, and the other readers do not."""
    isolate_environment()
    stop = threading.Event()
    with S3Server(folder) as s3:
        os.environ["AWS_ENDPOINT_URL"] = s3.endpoint
        with Cluster(folder, s3.new_store()) as cluster, Client(cluster.url) as client:
            client.create_topic(TOPIC, partitions=3, config=CONFIG)
            done(f"{cluster.url}/v1/topics/{TOPIC}/subscriptions/archive", "PUT", {})
            load = threading.Thread(target=_load, args=(cluster, stop))
            load.start()
            try:
                time.sleep(seconds)
                yield cluster
            finally:
                stop.set()
                load.join()


def _load(cluster, stop):
    producer, events = Producer(settings(cluster.bootstrap)), orders(10**9)
    billing, warehouse = (consumer(cluster.bootstrap, name) for name in ("billing", "warehouse"))
    for reader in (billing, warehouse):
        reader.subscribe([TOPIC])
    began = time.monotonic()
    while not stop.is_set():
        elapsed = time.monotonic() - began
        count = int(ORDERS_PER_TICK * (1 + math.sin(elapsed / 9) / 3))
        for order in itertools.islice(events, count):
            producer.produce(TOPIC, order.value, order.key)
        producer.poll(0)
        for reader, limit in ((billing, 10_000), (warehouse, ORDERS_PER_TICK // 2)):
            if reader.consume(limit, 0):
                reader.commit()
        time.sleep(TICK_SECONDS - (time.monotonic() - began) % TICK_SECONDS)


def shoot(browser, url, path, scheme="light"):
    page = browser.new_page(viewport={"width": 1180, "height": 600}, color_scheme=scheme)
    page.goto(url, wait_until="networkidle")
    page.screenshot(path=path, full_page=True)
    page.close()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        chromium() as browser,
        busy_cluster(Path(folder)) as cluster,
    ):
        shoot(browser, f"{cluster.url}/#/topic?topic={TOPIC}", ROOT / "docs" / "console.png")
