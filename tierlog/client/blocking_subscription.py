"""One consumer of a subscription, for code that blocks."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from tierlog.client.loop_thread import LoopThread
from tierlog.client.subscription import AsyncSubscription

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncSubscription, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Subscription", P], T]:
    def call(self: "Subscription", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._thread.run(method(self._async, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class Subscription:
    """From `Client.subscribe`, for any number of threads. Close it, or use `with`."""

    def __init__(self, client: object, thread: LoopThread, attached: AsyncSubscription) -> None:
        self._client = client  # A client that nothing refers to ends its thread.
        self._thread = thread
        self._async = attached

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self.close(failed=isinstance(error, Exception))

    def close(self, *, failed: bool = False) -> None:
        """As `AsyncSubscription.close`."""
        if not self._async._closed:
            self._thread.run(self._async.close(failed=failed))

    receive = _blocking(AsyncSubscription.receive)
    receive_many = _blocking(AsyncSubscription.receive_many)
    ack = _blocking(AsyncSubscription.ack)
    flush = _blocking(AsyncSubscription.flush)
    nack = _blocking(AsyncSubscription.nack)
    seek = _blocking(AsyncSubscription.seek)
