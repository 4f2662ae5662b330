"""A connection's SASL exchange."""

import asyncio
import logging

from brokers.access.caller import Caller
from brokers.access.freshness import STALE
from brokers.access.scram import Scram
from brokers.access.service import Access
from brokers.monitoring.meters import Meters
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.tenancy.credentials import Hash
from tierlog.errors import Invalid, Unauthenticated
from tierlog.runtime.complaints import Complaints
from tierlog.runtime.network import Link

FRAME_BYTES_MAX = 32 << 20
STRANGER_FRAME_BYTES_MAX = 8 << 10
STRANGER_FRAMES_MAX = 8
STRANGER_SECONDS_MAX = 10
FAILURE_PAUSE_SECONDS = 0.25
_SCRAM_HASHES: dict[str, Hash] = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
log = logging.getLogger(__name__)


class SignIn:
    """A connection gets one try."""

    def __init__(self, access: Access, meters: Meters, complaints: Complaints, link: Link) -> None:
        self.caller = access.stranger
        self.mechanisms = [*_SCRAM_HASHES, "PLAIN"] if access.on else []
        self.pending = access.on
        self.bare = False
        """The next frame is a SASL message without a header, as after version 0's handshake."""
        self._access = access
        self._meters = meters
        self._complaints = complaints
        self._frames = 0
        self._link = link
        self._mechanism = ""
        self._scram: Scram | None = None
        self._over = False

    def choose(self, mechanism: str, bare: bool) -> None:
        if self._mechanism:
            raise Refusal(Code.ILLEGAL_SASL_STATE, "this connection has had its handshake")
        if mechanism not in self.mechanisms:
            raise Refusal(Code.UNSUPPORTED_SASL_MECHANISM, "the mechanism is not offered")
        self._mechanism, self.bare = mechanism, bare

    async def answer(self, message: bytes) -> bytes:
        if self._over or not self._mechanism:
            raise Refusal(Code.ILLEGAL_SASL_STATE, "no SASL exchange is under way")
        try:
            if self._mechanism != "PLAIN" and self._scram is None:
                self._scram = Scram(self._access, _SCRAM_HASHES[self._mechanism], message)
                return self._scram.challenge
            self.caller, reply = await self._finish(message)
        except Invalid as error:
            self._over = True
            self._meters.sign_in_refused("kafka")
            # Not the name: it may be a password in the wrong field.
            self.warn(f"a Kafka sign-in from {self._link.peer_host} failed: {error}")
            await asyncio.sleep(FAILURE_PAUSE_SECONDS)
            raise Refusal(Code.SASL_AUTHENTICATION_FAILED, str(error)) from None
        self._over, self.pending, self.bare = True, False, False
        self._link.limit_frames(FRAME_BYTES_MAX)
        return reply

    def count_frame(self) -> bool:
        """False once it has sent more than signing in takes."""
        self._frames += 1
        return self._frames <= STRANGER_FRAMES_MAX

    def warn(self, line: str) -> None:
        (self._complaints.warn if self.pending else log.warning)(line)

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

    async def _finish(self, message: bytes) -> tuple[Caller, bytes]:
        if self._scram:
            return self._scram.finish(message)
        if message.count(0) != 2:
            raise Unauthenticated("that is not a PLAIN message")
        acts_as, login, password = message.split(b"\0")
        if acts_as not in (b"", login):
            raise Unauthenticated("a user cannot act as another")
        return await self._access.by_password(login.decode(errors="replace"), password), b""
