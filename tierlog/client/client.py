"""The client for code that blocks. It runs an AsyncClient on a thread."""

import functools
import weakref
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Concatenate, ParamSpec, Self, TypeVar

from tierlog.client.async_client import AsyncClient
from tierlog.client.blocking_subscription import Subscription
from tierlog.client.loop_thread import LoopThread, blocking
from tierlog.client.subscription import AsyncSubscription

P = ParamSpec("P")
T = TypeVar("T")


def _iterating(
    method: Callable[Concatenate[AsyncClient, P], AsyncGenerator[T, None]],
) -> Callable[Concatenate["Client", P], Generator[T, None, None]]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Generator[T, None, None]:
        yield from self._thread.iterate(method(self._async, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


def _subscribing(
    method: Callable[Concatenate[AsyncClient, P], AsyncSubscription],
) -> Callable[Concatenate["Client", P], Subscription]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> Subscription:
        async def attach() -> AsyncSubscription:
            return await method(self._async, *args, **kwargs)

        return Subscription(self, self._thread, self._thread.run(attach()))

    functools.update_wrapper(call, method)
    return call


class Client:
    """A client for any number of threads. Close it, or use `with`."""

    def __init__(
        self,
        url: str | None = None,
        *,
        namespace: str | None = None,
        token: str | None = None,
        ca_file: str | None = None,
        retry_seconds: float = 60,
    ) -> None:
        """The arguments are those of AsyncClient."""
        self._async = AsyncClient(
            url, namespace=namespace, token=token, ca_file=ca_file, retry_seconds=retry_seconds
        )
        self._thread = LoopThread(self._async.close)
        weakref.finalize(self, self._thread.close, wait=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._async._failed = isinstance(error, Exception)
        self.close()

    def close(self) -> None:
        self._thread.close()

    create_topic = blocking(AsyncClient.create_topic)
    produce = blocking(AsyncClient.produce)
    produce_many = blocking(AsyncClient.produce_many)
    read = _iterating(AsyncClient.read)
    subscribe = _subscribing(AsyncClient.subscribe)
    erase = blocking(AsyncClient.erase)
    erasure = blocking(AsyncClient.erasure)
    index_keys = blocking(AsyncClient.index_keys)
    key_index = blocking(AsyncClient.key_index)
    append = blocking(AsyncClient.append)
    append_atomically = blocking(AsyncClient.append_atomically)
    history = _iterating(AsyncClient.history)
