"""Four consumer processes drain one full queue: a shared subscription, and RabbitMQ's quorum queue.

Both prefetch as many messages, and neither consumer waits for its acknowledgements. Each has its
Python client. tierlog has one partition on three bookies, and RabbitMQ one node, so one copy.
tierlog sends more as soon as it has read an acknowledgement, and stores that within 50 ms.
A third figure is for the client's defaults, which RabbitMQ has no match for: nothing is fetched
ahead, and each acknowledgement waits for two syncs.
"""

import asyncio
import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from threading import Barrier
from typing import NamedTuple

import pika

import tierlog
from benchmarks.harness import Bench, Result, cpu_seconds
from benchmarks.rabbitmq import rabbitmq
from tests.harness.waiting import eventually

CONSUMERS = 4
ROUNDS = 3
MESSAGE_BYTES = 100
MESSAGES_BY_WINDOW = {1000: 150_000, 100: 100_000, 1: 10_000}
"""A window is how many messages a consumer takes and acknowledges at once. With prefetch it
has two at most that it has not acknowledged."""
QUIET_SECONDS = 1


class Share(NamedTuple):
    numbers: list[int]
    began: float
    ended: float


class Tierlog:
    def __init__(self, url: str, defaults: bool = False) -> None:
        self.url = url
        self.defaults = defaults

    def fill(self, queue: str, values: list[bytes]) -> None:
        with tierlog.Client(self.url) as client:
            client.create_topic(queue)
            client.subscribe(queue, "workers").close()
            for at in range(0, len(values), 1000):
                client.produce_many(queue, values[at : at + 1000])

    def drain(self, queue: str, window: int, all_ready: Callable[[], object]) -> Share:
        return asyncio.run(self._drain(queue, window, all_ready))

    async def _drain(self, queue: str, window: int, all_ready: Callable[[], object]) -> Share:
        async with (
            tierlog.AsyncClient(self.url) as client,
            client.subscribe(queue, "workers", prefetch=0 if self.defaults else 2 * window) as sub,
        ):
            await asyncio.to_thread(all_ready)
            numbers, began = [], time.monotonic()
            ended = began
            while messages := await sub.receive_many(window, QUIET_SECONDS):
                numbers += [int(message.value) for message in messages]
                await sub.ack(*messages, wait=self.defaults)
                ended = time.monotonic()
        return Share(numbers, began, ended)


class Rabbit:
    def __init__(self, port: int) -> None:
        self.port = port

    def fill(self, queue: str, values: list[bytes]) -> None:
        with self._connect() as connection:
            channel, durable = connection.channel(), pika.BasicProperties(delivery_mode=2)
            channel.queue_declare(queue, durable=True, arguments={"x-queue-type": "quorum"})
            for value in values:
                channel.basic_publish("", queue, value, durable)
            eventually(
                lambda: channel.queue_declare(queue, True).method.message_count == len(values), 120
            )

    def drain(self, queue: str, window: int, all_ready: Callable[[], object]) -> Share:
        with self._connect() as connection:
            channel = connection.channel()
            channel.basic_qos(prefetch_count=2 * window)
            all_ready()
            numbers, began = [], time.monotonic()
            ended = began
            for delivery, _, value in channel.consume(queue, inactivity_timeout=QUIET_SECONDS):
                if delivery is None:
                    break
                numbers.append(int(value))
                if len(numbers) % window == 0:
                    channel.basic_ack(delivery.delivery_tag, multiple=True)
                ended = time.monotonic()
            channel.basic_ack(0, multiple=True)
        return Share(numbers, began, ended)

    def _connect(self) -> pika.BlockingConnection:
        return pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", self.port))


def run(bench: Bench) -> Iterator[Result]:
    spawning = multiprocessing.get_context("spawn")
    with (
        bench.cluster(brokers=1, offloaders=0) as cluster,
        rabbitmq(bench.folder / "rabbitmq") as (port, rabbit_pid),
        spawning.Manager() as manager,
        ProcessPoolExecutor(CONSUMERS, spawning) as pool,
    ):
        all_ready = manager.Barrier(CONSUMERS, timeout=120)
        pids = [node.pid for node in cluster.nodes]
        systems = {
            "RabbitMQ quorum queue, 1 copy": (Rabbit(port), [rabbit_pid]),
            "shared subscription, 3 copies": (Tierlog(cluster.url), pids),
            "the same, with the defaults": (Tierlog(cluster.url, defaults=True), pids),
        }

        def measure(name: str, queue: str, window: int, count: int) -> tuple[float, float]:
            system, pids = systems[name]
            system.fill(queue, [b"%*d" % (MESSAGE_BYTES, number) for number in range(count)])
            before = sum(map(cpu_seconds, pids))
            draining = [
                pool.submit(_drain, system, queue, window, all_ready) for _ in range(CONSUMERS)
            ]
            shares = [each.result() for each in draining]
            if sorted(number for share in shares for number in share.numbers) != [*range(count)]:
                raise RuntimeError(f"{name}: the consumers did not get each message once")
            seconds = max(share.ended for share in shares) - min(share.began for share in shares)
            return count / seconds, 1e6 * (sum(map(cpu_seconds, pids)) - before) / count

        for window, messages in MESSAGES_BY_WINDOW.items():
            rounds = [
                [
                    measure(name, f"q-{window}-{n}-{at}", window, bench.scaled(messages))
                    for at, name in enumerate(systems)
                ]
                for n in range(ROUNDS)
            ]
            rates = []
            for name, figures in zip(systems, zip(*rounds, strict=True), strict=True):
                rate, cost = map(statistics.median, zip(*figures, strict=True))
                rates.append(rate)
                yield Result(f"{window} at a time: {name}", rate, "messages/s")
                yield Result("  CPU of the servers", cost, "µs/message")
            target = 1.0 if window > 1 else 0.5
            yield Result(f"{window} at a time: against RabbitMQ", rates[1] / rates[0], "x", target)


def _drain(system: Tierlog | Rabbit, queue: str, window: int, barrier: Barrier) -> Share:
    return system.drain(queue, window, barrier.wait)
