"""Limits the TLS handshakes in progress, and says why one failed."""

import asyncio
import ssl

from tierlog.runtime.complaints import Complaints

HANDSHAKE_SECONDS_MAX = 10
HANDSHAKES_MAX = 1024
_CAUSES = {
    "PEER_DID_NOT_RETURN_A_CERTIFICATE": "it showed no certificate",
    "WRONG_VERSION_NUMBER": "it does not speak TLS",
    "HTTP_REQUEST": "it does not speak TLS",
    "UNSUPPORTED_PROTOCOL": "its TLS version is too old",
    "TLSV1_ALERT_UNKNOWN_CA": "it does not trust the CA of this side's certificate",
    "TLSV13_ALERT_CERTIFICATE_REQUIRED": "it wants a certificate from this side",
    "SSLV3_ALERT_CERTIFICATE_EXPIRED": "it says that this side's certificate has expired",
    "SSLV3_ALERT_BAD_CERTIFICATE": "it refuses this side's certificate",
}


class Handshakes:
    """Those of one listener, or of a process's outgoing links."""

    def __init__(self) -> None:
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}
        self._complaints = Complaints()

    def begin(self, transport: asyncio.Transport) -> None:
        if len(self._timers) >= HANDSHAKES_MAX:
            # The oldest goes, or those that stall could keep everybody else out.
            self._drop(next(iter(self._timers)), f"{HANDSHAKES_MAX} later handshakes have begun")
        cause = f"the handshake took more than {HANDSHAKE_SECONDS_MAX} s"
        self._timers[transport] = asyncio.get_running_loop().call_later(
            HANDSHAKE_SECONDS_MAX, self._drop, transport, cause
        )

    def end(self, transport: asyncio.Transport) -> None:
        if timer := self._timers.pop(transport, None):
            timer.cancel()

    def abort_all(self) -> None:
        for transport in list(self._timers):
            transport.abort()

    def report(self, transport: asyncio.Transport, cause: str) -> None:
        host = (transport.get_extra_info("peername") or ["a peer"])[0]
        self._complaints.warn(f"no TLS with {host}: {cause}", peer=host)

    def _drop(self, transport: asyncio.Transport, cause: str) -> None:
        self.end(transport)
        self.report(transport, cause)
        transport.abort()


def explain(error: ssl.SSLError) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        foreign = "issuer" in error.verify_message or "self-signed" in error.verify_message
        cause = "it is from a CA that is not in --tls-ca" if foreign else error.verify_message
        return f"its certificate is refused: {cause}"
    reason = getattr(error, "reason", None) or "TLS failed"
    return _CAUSES.get(reason) or reason.lower().replace("_", " ")
