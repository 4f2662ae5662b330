"""Keeps web pages of other sites from using a visitor's browser to drive the broker."""

import ipaddress

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware
from yarl import URL

from tierlog.errors import Forbidden


def origin_guard(listen_host: str, advertised_host: str, auth: bool) -> Middleware:
    """A site can also point its own DNS name at the broker, and so pass for the same origin.

    Browsers must therefore use a name of the broker's. On loopback everybody must, because a
    browser's reads can look like those of any other client. With authentication the trick gains
    nothing, since the page has no token, and so any name will do, such as a load balancer's.
    """
    names = {"localhost", listen_host.lower(), advertised_host.lower()}
    # In a container it listens everywhere, and is reached through a port published on loopback.
    on_loopback = _is_loopback(listen_host) or _is_loopback(advertised_host)
    by_name = bool(listen_host) and not _ip_address(listen_host)

    def reached_on_loopback(request: web.Request) -> bool:
        own = by_name and request.get_extra_info("sockname")
        return on_loopback or bool(own and _is_loopback(own[0]))

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        host = request.headers.get("Host", "localhost")
        if _is_foreign(request, host):
            raise Forbidden("requests from a web page of another origin are refused")
        if not auth and (_is_from_browser(request) or reached_on_loopback(request)):
            name = _host_name(host)
            if name not in names and not _ip_address(name):
                raise Forbidden(
                    f"this broker is not known as {name!r}: use its address, or --advertise"
                )
        return await handler(request)

    return guard


def _is_foreign(request: web.Request, host: str) -> bool:
    """Every change and every WebSocket names its origin. An image or a script does not."""
    headers = request.headers
    if (origin := headers.get("Origin")) is not None:
        scheme, _, place = origin.lower().partition("://")
        # The reverse is a proxy that ends TLS.
        return place != host.lower() or (request.secure and scheme != "https")
    is_followed_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not is_followed_link


def _is_from_browser(request: web.Request) -> bool:
    """Over plain HTTP, a browser's read shows only by its language.

    Node's `fetch` names one too, with a Sec-Fetch-Mode that a browser never sends alone.
    """
    headers = request.headers
    if "Origin" in headers or "Sec-Fetch-Site" in headers:
        return True
    return "Accept-Language" in headers and "Sec-Fetch-Mode" not in headers


def _is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _host_name(host: str) -> str:
    try:
        return URL(f"//{host}").host or host
    except ValueError:
        return host


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(text)
    except ValueError:
        return None
