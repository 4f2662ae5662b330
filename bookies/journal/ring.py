"""Linux's io_uring, for one synced write at a time.

The event loop hands the write to the kernel, and hears of its end as it hears of a socket. So no
second thread wakes and contends for the interpreter, and yet a hung disk holds up nothing else.

It is written by hand because no library does this job. caio takes only `bytes`, which direct I/O
refuses, the wheel of liburing crashes on some processors, and libaio needs a system package. For
16 KiB batches a bookie uses about a fifth less CPU with this than with a thread, and a seventh to
a third less than with caio's buffered writes. The layouts are those of <linux/io_uring.h>.
"""

import asyncio
import ctypes
import mmap
import os
import struct
import sys
from collections.abc import Callable

_SETUP, _ENTER = 425, 426
_WRITE = 23
_HAS_WRITE = 1 << 3
"""A feature bit of the same release as the operation, Linux 5.6."""
_IN_BACKGROUND = 1 << 4
"""Else the kernel would begin in our call, where ext4 can wait for its own journal."""
_SYNCED = 1 << 1
"""RWF_DSYNC, which not every build of Python has in `os`."""
_REQUESTS_AT = 0x1000_0000
_PARAMETERS = struct.Struct("=20xI 16x 4xI 32x 2I 12xI 16x")
_REQUEST = struct.Struct("=BBxxiQQII32x")
_OUTCOME = struct.Struct("=8xi4x")


class Ring:
    """Raises OSError where the system has none, or forbids it, as Docker does by default."""

    def __init__(self, buffer: mmap.mmap) -> None:
        if sys.platform != "linux":
            raise OSError("io_uring needs Linux")
        self.buffer = buffer
        """What `write` takes its bytes from."""
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        self._syscall = ctypes.CDLL(None, use_errno=True).syscall
        self._done: Callable[[int], None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        parameters = ctypes.create_string_buffer(_PARAMETERS.size)
        self._ring = self._call(_SETUP, 1, parameters)
        try:
            features, *counters_at, outcomes_at = _PARAMETERS.unpack(parameters.raw)
            if not features & _HAS_WRITE:
                raise OSError("io_uring cannot write before Linux 5.6")
            self._request = mmap.mmap(self._ring, _REQUEST.size, offset=_REQUESTS_AT)
            self._shared = mmap.mmap(self._ring, outcomes_at + 2 * _OUTCOME.size)
        except OSError:
            self.close()
            raise
        self._counters = memoryview(self._shared).cast("I")
        self._asked, self._seen, self._ended = (at // 4 for at in counters_at)
        self._outcomes_at = outcomes_at
        self._count = 0

    def write(self, file: int, position: int, length: int, done: Callable[[int], None]) -> None:
        """Later, `done` gets the number of bytes that are written and synced, or -errno."""
        if self._loop is None:
            self._loop = asyncio.get_running_loop()
            self._loop.add_reader(self._ring, self._finish)
        request = (_WRITE, _IN_BACKGROUND, file, position, self._address, length, _SYNCED)
        _REQUEST.pack_into(self._request, 0, *request)
        self._counters[self._asked] = (self._count + 1) & 0xFFFF_FFFF
        try:
            self._call(_ENTER, self._ring, 1, 0, 0, None, None)
        except OSError:
            self._counters[self._asked] = self._count
            raise
        self._done = done

    def close(self) -> None:
        if self._loop:
            self._loop.remove_reader(self._ring)
        os.close(self._ring)

    def _finish(self) -> None:
        # The loop's poll was the barrier after which the kernel's outcome can be read.
        done = self._done
        if done and self._counters[self._ended] != self._count:
            at = self._outcomes_at + self._count % 2 * _OUTCOME.size
            (outcome,) = _OUTCOME.unpack_from(self._shared, at)
            self._count = self._counters[self._seen] = (self._count + 1) & 0xFFFF_FFFF
            self._done = None
            done(outcome)

    def _call(self, *arguments: object) -> int:
        result: int = self._syscall(*arguments)
        if result < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return result
