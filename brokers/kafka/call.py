"""What a handler is given, and what it returns."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from brokers.broker import Broker
    from brokers.coordinators.service import Coordinators
    from brokers.kafka.lanes import Lanes
    from brokers.kafka.slow_reads import SlowReads
    from brokers.kafka.stragglers import Stragglers
    from brokers.kafka.unsent import Unsent

Message = Any
"""A kafka-python request or response. The library makes their fields at run time."""


@dataclass(slots=True)
class Call:
    """A connection, and the header of the request that it is starting."""

    broker: "Broker"
    coordinators: "Coordinators"
    namespace: str
    peer_host: str
    inflating: asyncio.Semaphore
    unsent: "Unsent"
    lanes: "Lanes"
    slow_reads: "SlowReads"
    stragglers: "Stragglers"
    connection_number: int
    version: int = 0
    client_id: str = ""


Handler = Callable[[Call, Message], Awaitable[Message]]
"""Returns a response, which is encoded in the request's version, or a list of encoded buffers.

The connection starts nothing else until it returns, and does not cancel it if the client leaves.
"""


class Api(NamedTuple):
    request: Message
    first_version: int
    last_version: int
    handle: Handler
    pipelined: bool = False
    """If so, `handle` returns a future, and the next pipelined request starts at once. The
    future may give None for no reply."""
