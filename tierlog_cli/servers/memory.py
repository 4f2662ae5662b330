"""How a server process uses memory: it reuses pages under load, and returns them afterwards."""

import ctypes
import gc
import os
import time
from threading import Thread

YOUNG_OBJECTS_MAX = 10_000
"""At Python's 700, the batches of one large request grow old, and collecting takes a quarter."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MALLOC_SETTINGS = {_M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_ARENA_MAX: 1}
"""One heap for all threads, which keeps what a frame or a row group has freed for the next."""
_LOOK_SECONDS = 1.0
_QUIET_CPU_SECONDS_MAX = 0.1
_BURST_CPU_SECONDS_MIN = 0.5


def prepare() -> None:
    """Before Arrow is imported."""
    if glibc := _glibc():
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
        for setting, value in _MALLOC_SETTINGS.items():
            glibc.mallopt(setting, value)
        Thread(target=_trim_after_bursts, args=[glibc], daemon=True).start()


def settle() -> None:
    """What start-up built lives for good, and full collections need not walk it again."""
    gc.freeze()
    gc.set_threshold(YOUNG_OBJECTS_MAX)
    if glibc := _glibc():
        glibc.malloc_trim(0)


def _glibc() -> ctypes.CDLL | None:
    library = ctypes.CDLL(None)
    return library if hasattr(library, "gnu_get_libc_version") else None


def _trim_after_bursts(glibc: ctypes.CDLL) -> None:
    looked_at = trimmed_at = time.process_time()
    while True:
        time.sleep(_LOOK_SECONDS)
        before, looked_at = looked_at, time.process_time()
        quiet = looked_at - before <= _QUIET_CPU_SECONDS_MAX
        if quiet and looked_at - trimmed_at >= _BURST_CPU_SECONDS_MIN:
            glibc.malloc_trim(0)
            trimmed_at = time.process_time()
