"""The brokers that went without taking leave. The metadata forgets one as soon as it is dead."""

from msgspec import Struct

from metadata.cluster.nodes import BrokerNode, Nodes
from tierlog.runtime import Clock

DOWN_SHOWN_MS = 86_400_000
_KEPT_MAX = 100


class DownBroker(Struct, frozen=True, kw_only=True):
    id: int
    zone: str
    kafka_address: str
    http_url: str
    since_ms: int


class Departures:
    """Of those that this broker has seen go. One that is stopped drains first, and is left out."""

    def __init__(self, clock: Clock, nodes: Nodes) -> None:
        self._now_ms = clock.now_ms
        self._down: dict[str, DownBroker] = {}
        nodes.broker_cache.listeners.append(self._changed)

    def recent(self) -> list[DownBroker]:
        earliest_ms = self._now_ms() - DOWN_SHOWN_MS
        return [each for each in self._down.values() if each.since_ms > earliest_ms]

    def _changed(self, name: str, old: BrokerNode | None, new: BrokerNode | None) -> None:
        self._down.pop(name, None)
        if old and not new and not old.draining:
            self._down[name] = DownBroker(
                id=old.id,
                zone=old.zone,
                kafka_address=old.kafka_address,
                http_url=old.http_url,
                since_ms=self._now_ms(),
            )
            if len(self._down) > _KEPT_MAX:
                del self._down[next(iter(self._down))]
