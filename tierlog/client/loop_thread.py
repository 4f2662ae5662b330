"""An event loop on a thread of its own, for callers that block."""

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from tierlog.errors import Invalid, OutcomeUnknown, TierlogError

P = ParamSpec("P")
T = TypeVar("T")

_READ_AHEAD_ITEMS_MAX = 1000


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The same method for a class that runs its `_async` object on its `_thread`."""

    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        thread: LoopThread = self._thread
        return thread.run(method(self._async, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class LoopThread:
    def __init__(self, on_close: Callable[[], Awaitable[None]]) -> None:
        self._on_close = on_close
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._failure: TierlogError | None = None
        self._loop = asyncio.new_event_loop()
        self._stop = self._loop.create_future()
        self._thread = threading.Thread(target=self._live, name="tierlog", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            if os.getpid() != self._pid:
                raise Invalid("a client does not survive a fork: make one in each process")
            with self._lock:
                if self._closed:
                    raise Invalid("the client is closed")
                future = asyncio.run_coroutine_threadsafe(work, self._loop)
        except Invalid:
            work.close()
            raise
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise OutcomeUnknown("the client was closed during the call") from None
        finally:
            future.cancel()  # For Ctrl-C.

    def iterate(self, items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
        """Takes all that is ready at once, since crossing threads costs more than an item."""
        ahead = _ReadAhead(items)
        try:
            while ready := self.run(ahead.take()):
                yield from ready
        finally:
            # The garbage collector may run this on any thread, so it neither waits nor locks.
            with contextlib.suppress(RuntimeError):
                self._loop.call_soon_threadsafe(ahead.stop)

    def close(self, wait: bool = True) -> None:
        if os.getpid() != self._pid:
            return
        with self._lock:
            if not self._closed:
                self._closed = True
                self._loop.call_soon_threadsafe(self._stop.set_result, None)
        if wait:
            self._thread.join()
            failure, self._failure = self._failure, None
            if failure:
                raise failure

    def _live(self) -> None:
        async def until_closed() -> None:
            await self._stop
            try:
                await self._on_close()
            except TierlogError as error:
                self._failure = error

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(until_closed())


class _ReadAhead(Generic[T]):
    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items
        self._ready: list[T] = []
        self._filled, self._emptied = asyncio.Event(), asyncio.Event()
        self._wanted = False
        self._pump: asyncio.Task[None] | None = None

    async def take(self) -> list[T]:
        """Nothing at the end. An error comes after the items before it."""
        if self._pump is None:
            self._pump = asyncio.create_task(self._fill())
            self._pump.add_done_callback(lambda _: self._filled.set())
        self._wanted = True
        self._emptied.set()
        while not self._ready and not self._pump.done():
            self._filled.clear()
            await self._filled.wait()
        if not self._ready:
            self._pump.result()
        ready, self._ready, self._wanted = self._ready, [], False
        return ready

    def stop(self) -> None:
        if self._pump and not self._pump.cancel() and not self._pump.cancelled():
            self._pump.exception()  # Nobody is left to hear of it.

    async def _fill(self) -> None:
        async with contextlib.aclosing(self._items):
            async for item in self._items:
                self._ready.append(item)
                self._filled.set()
                # After a wait the caller may be busy, and large items must not pile up.
                if len(self._ready) >= _READ_AHEAD_ITEMS_MAX or not self._wanted:
                    self._emptied.clear()
                    await self._emptied.wait()
