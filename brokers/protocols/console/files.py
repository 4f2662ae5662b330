"""The console's own files. They hold no data, so they need no token."""

import functools
import hashlib
from importlib import resources
from typing import NamedTuple

from aiohttp import web

from brokers.protocols.http.route import Call
from tierlog.errors import NotFound

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    # With this, the browser itself refuses to parse any string as markup.
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class _File(NamedTuple):
    body: bytes
    media_type: str
    tag: str


async def show_console(call: Call) -> web.Response:
    return await _reply(call, "index.html")


async def show_file(call: Call) -> web.Response:
    return await _reply(call, call.path("file"))


async def _reply(call: Call, name: str) -> web.Response:
    file = (await call.core.runtime.blocking(_files)).get(name)
    if file is None:
        raise NotFound(f"the console has no file {name[:100]!r}")
    headers = {
        "Content-Security-Policy": POLICY,
        # With no referrer at all, a browser may hide the page's own Origin.
        "Referrer-Policy": "same-origin",
        "Cache-Control": "no-cache",
        "ETag": file.tag,
    }
    if call.request.headers.get("If-None-Match") == file.tag:
        return web.Response(status=304, headers=headers)
    return web.Response(
        body=file.body, content_type=file.media_type, charset="utf-8", headers=headers
    )


@functools.cache
def _files() -> dict[str, _File]:
    """A request only picks from these, and never names a path."""
    files = {}
    for item in (resources.files("brokers.protocols.console") / "static").iterdir():
        if media_type := _TYPES.get(item.name.rpartition(".")[2]):
            body = item.read_bytes()
            files[item.name] = _File(body, media_type, f'"{hashlib.sha256(body).hexdigest()[:16]}"')
    return files
