"""Who is on a connection that signs in once, and the little that it may do until then."""

import asyncio
import logging

from brokers.access.caller import Caller
from brokers.access.freshness import STALE
from brokers.listeners.connections import Connections
from tierlog.errors import Invalid
from tierlog.runtime.network import Link

FRAME_BYTES_MAX = 32 << 20
STRANGER_FRAME_BYTES_MAX = 8 << 10
STRANGER_FRAMES_MAX = 8
STRANGER_SECONDS_MAX = 10
FAILURE_PAUSE_SECONDS = 0.25
log = logging.getLogger(__name__)


class SignIn:
    """A protocol checks the credentials in its own way, and then calls `succeed` or `fail`."""

    def __init__(self, connections: Connections, link: Link) -> None:
        self._connections = connections
        self._access = connections.listening.access
        self._link = link
        self._frames = 0
        self.caller = self._access.stranger
        self.pending = self._access.on

    def succeed(self, caller: Caller) -> None:
        self.caller, self.pending = caller, False
        self._link.limit_frames(FRAME_BYTES_MAX)

    async def fail(self, error: Invalid) -> None:
        """Returns when the client may be told, which slows down guessing."""
        connections = self._connections
        connections.listening.meters.sign_in_refused(connections.label)
        # Not the name: it may be a password in the wrong field.
        self.warn(f"a {connections.protocol} sign-in from {self._link.peer_host} failed: {error}")
        await asyncio.sleep(FAILURE_PAUSE_SECONDS)

    def count_frame(self) -> bool:
        """False once it has sent more than signing in takes."""
        self._frames += 1
        return self._frames <= STRANGER_FRAMES_MAX

    def warn(self, line: str) -> None:
        (self._connections.complaints.warn if self.pending else log.warning)(line)

    def problem(self, age_seconds: float) -> str:
        """Why the connection must end, if it must."""
        if self._access.on and self._access.freshness.stale:
            return STALE
        if self.caller.signed_in():
            return ""
        if not self.pending:
            return f"the credentials of {self.caller.name!r} have expired or were revoked"
        late = age_seconds > STRANGER_SECONDS_MAX
        return f"it has not signed in within {STRANGER_SECONDS_MAX} s" if late else ""
