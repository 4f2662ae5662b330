"""The network's interface: ordered links that carry frames."""

import ssl
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from tierlog.errors import Unavailable

READ_BYTES_MAX = 128 << 10
"""Frames that come together are no longer than this in all. A longer one comes alone."""

Buffer = bytes | bytearray | memoryview


class Refused(Unavailable):
    """The host answered, and no process listens at the address."""


class Unfinished(NamedTuple):
    arrived_bytes: int
    size_bytes: int


class Link(Protocol):
    @property
    def peer_host(self) -> str: ...

    @property
    def unsent_bytes(self) -> int: ...

    @property
    def unfinished(self) -> Unfinished | None:
        """The frame that is on its way in."""

    def on_read(self, callback: Callable[[], None]) -> None:
        """Called after the frames that came together, and when one has begun to arrive.

        Room is made for an unfinished frame only as it is read.
        """

    def send(self, *frames: Sequence[Buffer]) -> None:
        """Each frame is given in parts, which must not change afterwards."""

    def send_joined(self, frames: Buffer) -> None:
        """Whole frames, each already behind its length."""

    async def drained(self) -> None:
        """Wait until little is unsent, or the link is lost."""

    def limit_frames(self, bytes_max: int) -> None:
        """From the next frame on."""

    def pause_reading(self) -> None: ...

    def resume_reading(self) -> None: ...

    def close(self) -> None:
        """Close at once, and drop what is unsent."""


class Receiver(Protocol):
    def frame_received(self, frame: memoryview) -> None:
        """The frame is the receiver's to keep."""

    def link_lost(self, reason: str) -> None: ...


Accept = Callable[[Link], Receiver]


class Listener(Protocol):
    @property
    def port(self) -> int: ...

    def close(self) -> None:
        """Stop listening, and close every accepted link."""


class Network(Protocol):
    async def listen(
        self,
        host: str,
        port: int,
        accept: Accept,
        frame_bytes_max: int,
        tls: ssl.SSLContext | None = None,
    ) -> Listener:
        """Port 0 takes a free port. Raises Unavailable with the cause.

        `tls` is for a port that clients use. Without it the port is for other servers, and
        demands their certificates if this one has any.
        """

    async def connect(self, address: str, accept: Accept, frame_bytes_max: int) -> None:
        """Hand a new link to `accept`, or raise Unavailable."""


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)
