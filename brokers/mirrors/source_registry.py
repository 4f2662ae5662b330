"""Reading another registry, by the routes that Confluent's, Karapace and Redpanda all serve."""

from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote

import aiohttp
import msgspec
from yarl import URL

from brokers.schemas.messages import Proposal
from tierlog.errors import Unavailable
from tierlog.runtime import Blocking

REGISTRY_REPLY_BYTES_MAX = 16 << 20
LISTED_MAX = 200_000
"""Subjects, or versions of one."""
_TIMEOUT = aiohttp.ClientTimeout(total=30)
_HEADERS = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
_WITH_DELETED = "?deleted=true"
T = TypeVar("T")


class _Holder(msgspec.Struct):
    subject: str


class SourceRegistry:
    """Its errors quote neither the URL nor a reply, since both may hold credentials."""

    def __init__(self, blocking: Blocking, session: aiohttp.ClientSession, url: str) -> None:
        self._blocking = blocking
        self._session = session
        self._base = URL(url).with_query(None).with_fragment(None)

    async def subjects(self) -> list[str]:
        """The deleted ones too."""
        found = await self._get("/subjects" + _WITH_DELETED, list[str])
        if found is None:
            raise self._failure("has no route /subjects: check its URL")
        return found

    async def versions(self, subject: str) -> dict[int, bool]:
        """Whether each is deleted, oldest first."""
        numbers = await self._get(_versions_path(subject) + _WITH_DELETED, list[int]) or []
        live = set(await self._get(_versions_path(subject), list[int]) or [])
        return {number: number not in live for number in sorted({*numbers, *live})}

    async def version(self, subject: str, number: int) -> Proposal | None:
        return await self._get(f"{_versions_path(subject)}/{number}{_WITH_DELETED}", Proposal)

    async def subjects_of(self, schema_id: int) -> list[str]:
        """It is only a hint, which the source may deny."""
        path = f"/schemas/ids/{schema_id}/versions"
        holders = await self._get(path, list[_Holder], absent=range(400, 500))
        return [holder.subject for holder in holders or ()]

    async def _get(self, path: str, kind: type[T], absent: range = range(404, 405)) -> T | None:
        url = URL(str(self._base).rstrip("/") + path, encoded=True)
        body = bytearray()
        try:
            async with self._session.get(
                url, headers=_HEADERS, timeout=_TIMEOUT, allow_redirects=False
            ) as reply:
                if reply.status in absent:
                    await reply.content.read(1 << 16)  # A reply that is read keeps its connection.
                    return None
                if reply.status != HTTPStatus.OK:
                    raise self._failure(_why_refused(reply.status))
                async for chunk in reply.content.iter_any():
                    body += chunk
                    if len(body) > REGISTRY_REPLY_BYTES_MAX:
                        raise self._failure(f"sent more than {REGISTRY_REPLY_BYTES_MAX} bytes")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._failure(f"cannot be reached: {_why_unreachable(error)}") from None
        return await self._blocking(self._decode, body, kind)

    def _decode(self, body: bytearray, kind: type[T]) -> T:
        try:
            found = msgspec.json.decode(body, type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise self._failure("does not answer as a schema registry does") from None
        if isinstance(found, list) and len(found) > LISTED_MAX:
            raise self._failure(f"lists more than {LISTED_MAX} subjects or versions")
        return found

    def _failure(self, what: str) -> Unavailable:
        return Unavailable(f"the source's registry at {self._base.host}:{self._base.port} {what}")


def _versions_path(subject: str) -> str:
    name = quote(subject, safe="")
    return f"/subjects/{name if name.strip('.') else name.replace('.', '%2E')}/versions"


def _why_refused(status: int) -> str:
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        return f"refuses the mirror's credentials, with HTTP {status}"
    if status in range(300, 400):
        return "answers with a redirect, which is not followed: give its final URL"
    return f"answers with HTTP {status}"


def _why_unreachable(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    if isinstance(error, aiohttp.ClientConnectorError) and error.os_error.strerror:
        return error.os_error.strerror
    return type(error).__name__
