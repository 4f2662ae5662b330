"""One consumer of a subscription, for code that blocks."""

from typing import Self

from tierlog.client.loop_thread import LoopThread, blocking
from tierlog.client.subscription import AsyncSubscription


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

    receive = blocking(AsyncSubscription.receive)
    receive_many = blocking(AsyncSubscription.receive_many)
    ack = blocking(AsyncSubscription.ack)
    flush = blocking(AsyncSubscription.flush)
    nack = blocking(AsyncSubscription.nack)
    release = blocking(AsyncSubscription.release)
    extend = blocking(AsyncSubscription.extend)
    seek = blocking(AsyncSubscription.seek)
