"""The gRPC channel to one etcd member."""

import asyncio
from typing import Any

import grpc
from aetcd import rpc

from tierlog.runtime.certificates import Certificates

REPLY_BYTES_MAX = 1 << 30
_RETIRE_SECONDS = 10
"""Longer than any call but a watch, which resumes by itself."""
_KEEP_ALIVE = "/etcdserverpb.Lease/LeaseKeepAlive"
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", REPLY_BYTES_MAX),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
)


class Member:
    """With `tls`, etcd's certificate must name the host of `address`."""

    def __init__(self, address: str, tls: Certificates | None) -> None:
        self.address = address
        self._tls = tls
        self._retiring: dict[asyncio.Future[None], grpc.aio.Channel] = {}
        self._open()

    @property
    def connected(self) -> bool:
        return bool(self._channel.get_state() == grpc.ChannelConnectivity.READY)

    def renew(self) -> None:
        """A channel keeps its certificates for life, so a new connection may need a new one."""
        if self._tls and self._tls.current is not self._identity and not self.connected:
            closing = asyncio.ensure_future(self._channel.close(_RETIRE_SECONDS))
            self._retiring[closing] = self._channel
            closing.add_done_callback(self._retiring.pop)
            self._open()

    def keep_alive_blocking(self, request: Any, **options: Any) -> Any:
        """On a channel of its own, for any thread.

        The stream goes as a single call, since each step of one would wait for the GIL again.
        """
        if credentials := _credentials(self._tls):
            channel = grpc.secure_channel(self.address, credentials, _CHANNEL_OPTIONS)
        else:
            channel = grpc.insecure_channel(self.address, _CHANNEL_OPTIONS)
        with channel:
            reply = channel.unary_unary(_KEEP_ALIVE)(request.SerializeToString(), **options)
        return rpc.LeaseKeepAliveResponse.FromString(reply)

    async def close(self) -> None:
        for channel in (self._channel, *self._retiring.values()):
            await channel.close()

    def _open(self) -> None:
        self._identity = self._tls.current if self._tls else None
        if credentials := _credentials(self._tls):
            self._channel = grpc.aio.secure_channel(self.address, credentials, _CHANNEL_OPTIONS)
        else:
            self._channel = grpc.aio.insecure_channel(self.address, _CHANNEL_OPTIONS)
        self.kv = rpc.KVStub(self._channel)
        self.leases = rpc.LeaseStub(self._channel)
        self.watches = rpc.WatchStub(self._channel)


def _credentials(tls: Certificates | None) -> Any:
    own = tls and tls.current
    return own and grpc.ssl_channel_credentials(own.ca_pem, own.key_pem, own.cert_pem)
