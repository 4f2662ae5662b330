"""A connection to one broker of a Kafka source. It connects on first use, and after a failure."""

import asyncio
import ssl
import struct
from typing import Any, NamedTuple

from kafka.errors import for_code
from kafka.net.sasl.scram import ScramClient
from kafka.protocol import metadata, sasl

from brokers.memory.pool import Reservation
from brokers.mirrors.source import CALL_SECONDS, CONNECT_SECONDS
from tierlog.api.mirrors import SourceAccess
from tierlog.errors import Forbidden, Invalid, NotFound, TierlogError, Unauthenticated, Unavailable
from tierlog.runtime import Blocking
from tierlog.runtime.network import join_address

REPLY_BYTES_MAX = 100 << 20
CLIENT_ID = "tierlog-mirror"
_INLINE_BYTES_MAX = 8 << 10
_READ_BYTES = 4 << 20
_HINT = ": is security.protocol right?"
_HEAD = struct.Struct(">ii")
_KINDS: dict[int, type[TierlogError]] = {3: NotFound, 29: Forbidden, 30: Forbidden, 31: Forbidden}

Message = Any


class Api(NamedTuple):
    request: Any
    response: Any
    oldest: int
    newest: int


_VERSIONS = Api(metadata.ApiVersionsRequest, metadata.ApiVersionsResponse, 0, 0)
_HANDSHAKE = Api(sasl.SaslHandshakeRequest, sasl.SaslHandshakeResponse, 1, 1)
_AUTHENTICATE = Api(sasl.SaslAuthenticateRequest, sasl.SaslAuthenticateResponse, 0, 1)


def kafka_error(code: int) -> TierlogError:
    return _KINDS.get(code, Unavailable)(f"the source answers {for_code(code).message} ({code})")


class KafkaConnection:
    def __init__(
        self,
        address: tuple[str, int],
        access: SourceAccess,
        tls: ssl.SSLContext | None,
        blocking: Blocking,
    ) -> None:
        self._address = address
        self._name = join_address(*address)
        self._access = access
        self._tls = tls
        self._blocking = blocking
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None
        self._offered: dict[int, tuple[int, int]] = {}
        self._sent = 0
        self._has_worked = False
        self._turn = asyncio.Lock()

    async def call(self, api: Api, memory: Reservation | None = None, **fields: Any) -> Message:
        """In the newest version that both sides know. The reply is counted in `memory`."""
        async with self._turn:
            try:
                if self._streams is None:
                    await self._connect()
                async with asyncio.timeout(CALL_SECONDS):
                    reply = await self._exchange(api, memory, **fields)
            except BaseException as error:
                self.close()
                if isinstance(error, OSError | EOFError):
                    raise Unavailable(f"cannot reach {self._name}: {self._why(error)}") from None
                raise
        self._has_worked = True
        return reply

    def close(self) -> None:
        if self._streams:
            self._streams[1].transport.abort()
        self._streams, self._offered = None, {}

    async def _connect(self) -> None:
        async with asyncio.timeout(CONNECT_SECONDS):
            self._streams = await asyncio.open_connection(
                *self._address, ssl=self._tls, limit=_READ_BYTES
            )
        async with asyncio.timeout(CALL_SECONDS):
            self._offered = {_VERSIONS.request.API_KEY: (0, 0)}
            offered = (await self._exchange(_VERSIONS)).api_keys
            self._offered = {each.api_key: (each.min_version, each.max_version) for each in offered}
            if self._access.mechanism:
                await self._sign_in(self._access.mechanism)

    async def _sign_in(self, mechanism: str) -> None:
        user, password = self._access.username, self._access.password
        if (reply := await self._exchange(_HANDSHAKE, mechanism=mechanism)).error_code:
            offered = ", ".join(reply.mechanisms) or "no SASL"
            raise Unauthenticated(f"{self._name} does not take {mechanism}: it offers {offered}")
        if mechanism == "PLAIN":
            await self._authenticate(f"\0{user}\0{password}".encode())
            return
        scram = ScramClient(user.replace("=", "=3D").replace(",", "=2C"), password, mechanism)
        try:
            challenge = await self._authenticate(scram.first_message())
            await self._blocking(scram.process_server_first_message, challenge)
            scram.process_server_final_message(await self._authenticate(scram.final_message()))
        except (KeyError, ValueError):
            raise Unauthenticated(f"{self._name} has not proved that it is the source") from None

    async def _authenticate(self, message: bytes) -> bytes:
        if (reply := await self._exchange(_AUTHENTICATE, auth_bytes=message)).error_code:
            raise Unauthenticated(f"{self._name} refuses the user name or the password")
        return bytes(reply.auth_bytes)

    async def _exchange(
        self, api: Api, memory: Reservation | None = None, **fields: Any
    ) -> Message:
        if self._streams is None:
            raise Unavailable("the mirror is stopping")
        (reader, writer), version = self._streams, self._version(api)
        self._sent = (self._sent + 1) % 2**31
        request = api.request(**fields, version=version)
        request.with_header(self._sent, CLIENT_ID)
        writer.write(request.encode(header=True, framed=True))
        size, correlation_id = _HEAD.unpack(await reader.readexactly(_HEAD.size))
        if correlation_id != self._sent or not 4 <= size <= REPLY_BYTES_MAX:
            raise Unavailable(f"{self._name} does not answer as Kafka does{_HINT}")
        if memory:
            await memory.grow(size)
        body = memoryview(await reader.readexactly(size - 4))
        if size <= _INLINE_BYTES_MAX:
            return self._decode(api, version, body)
        return await self._blocking(self._decode, api, version, body)

    def _version(self, api: Api) -> int:
        oldest, newest = self._offered.get(api.request.API_KEY, (0, -1))
        if (version := min(newest, api.newest)) < max(oldest, api.oldest):
            raise Invalid(f"{self._name} lacks {api.request.name}: a mirror needs Kafka 1.0")
        return version

    def _decode(self, api: Api, version: int, body: memoryview) -> Message:
        # A flexible header ends with its tagged fields, of which Kafka defines none.
        tags_bytes = int(api.response.flexible_version_q(version))
        try:
            return api.response.decode(body[tags_bytes:], version)
        except (struct.error, IndexError, ValueError):
            raise Unavailable(f"{self._name} has sent a damaged {api.response.name}") from None

    def _why(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return "it does not answer in time"
        if isinstance(error, EOFError | ConnectionResetError):
            return "it hung up" + _HINT * (not self._has_worked)
        return "nothing listens there" if isinstance(error, ConnectionRefusedError) else str(error)
