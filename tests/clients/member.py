"""ADDRESS GROUP TOPIC [SETTING=VALUE...]: a member on librdkafka, as members.py describes."""

import signal
import sys
import threading
import time
from functools import partial

from confluent_kafka import Consumer


def tell(event, _, places):
    for place in places:
        print(event, time.time_ns() // 1000, place.topic, place.partition, flush=True)


def main(address, group, topic, *settings):
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    config = {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest"}
    with Consumer(config | dict(each.split("=") for each in settings)) as consumer:
        events = {"on_assign": "assigned", "on_revoke": "revoked", "on_lost": "lost"}
        consumer.subscribe([topic], **{on: partial(tell, event) for on, event in events.items()})
        while not stopping.is_set():
            message = consumer.poll(0.1)
            if message is not None:
                told = (
                    ("error", message.error())
                    if message.error()
                    else ("record", message.value().decode())
                )
                print(*told, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
