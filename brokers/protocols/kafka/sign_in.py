"""A connection's SASL exchange."""

from brokers.access.caller import Caller
from brokers.access.scram import Scram
from brokers.listeners.connections import Connections
from brokers.listeners.sign_in import SignIn
from brokers.protocols.kafka.codes import Code, Refusal
from metadata.tenancy.credentials import Hash
from tierlog.errors import Invalid, Unauthenticated
from tierlog.runtime.network import Link

_SCRAM_HASHES: dict[str, Hash] = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
SCRAM_MECHANISMS: dict[int, Hash] = {1: "sha256", 2: "sha512"}
"""By their numbers in admin requests."""


class SaslSignIn(SignIn):
    """A connection gets one try."""

    def __init__(self, connections: Connections, link: Link) -> None:
        super().__init__(connections, link)
        self.mechanisms = [*_SCRAM_HASHES, "PLAIN"] if self.pending else []
        self.bare = False
        """The next frame is a SASL message without a header, as after version 0's handshake."""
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
            caller, reply = await self._finish(message)
        except Invalid as error:
            self._over = True
            await self.fail(error)
            raise Refusal(Code.SASL_AUTHENTICATION_FAILED, str(error)) from None
        self._over, self.bare = True, False
        self.succeed(caller)
        return reply

    async def _finish(self, message: bytes) -> tuple[Caller, bytes]:
        if self._scram:
            return self._scram.finish(message)
        if message.count(0) != 2:
            raise Unauthenticated("that is not a PLAIN message")
        acts_as, login, password = message.split(b"\0")
        if acts_as not in (b"", login):
            raise Unauthenticated("a user cannot act as another")
        return await self._access.by_password(login.decode(errors="replace"), password), b""
