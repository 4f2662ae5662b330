"""Keeps a server from being opened to a network by mistake."""

import ipaddress
import socket

from tierlog.errors import Invalid

_EVERY_INTERFACE = ("0.0.0.0", "::", "")
_TLS = "--tls-cert, --tls-key and --tls-ca"


def advertised(host: str, advertise: str | None) -> str:
    return advertise or (socket.gethostname() if host in _EVERY_INTERFACE else host)


def check_exposure(host: str, tls: bool, auth: bool | None) -> None:
    """`auth` is None for a server that has no port for clients.

    --auth alone is not enough: tokens would travel in the clear, and the RPC port, which does
    all that a client could and more, knows its callers only by their certificates.
    """
    missing = ["--auth"] * (auth is False) + [_TLS] * (not tls)
    if missing and not _is_loopback(host):
        raise Invalid(
            f"--host {host!r} reaches beyond this machine, and would let anybody in: "
            f"add {', with '.join(missing)}; or --allow-unauthenticated if that is meant"
        )


def _is_loopback(host: str) -> bool:
    """A name counts by all that it resolves to, since the server would listen on each."""
    try:
        found = socket.getaddrinfo(
            host or None, 0, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
        )
    except (OSError, UnicodeError):
        raise Invalid(f"--host {host!r} is no address, and no name that resolves") from None
    return all(ipaddress.ip_address(each[4][0]).is_loopback for each in found)
