"""The runtime of a real process."""

import time
from pathlib import Path
from random import SystemRandom

from tierlog.runtime import Runtime, Uptime
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.tcp import TcpNetwork
from tierlog.runtime.threads import Threads, repeat_on_thread


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def earliest_ms(self) -> int:
        """Alone it has nothing to doubt itself by. See `metadata.cluster.clock`."""
        return self.now_ms()

    def monotonic(self) -> float:
        return time.monotonic()


def _uptime() -> Uptime | None:
    try:
        boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        seconds = float(Path("/proc/uptime").read_text().split()[0])
    except OSError:
        return None
    return Uptime(boot_id, round(seconds * 1000))


def system_runtime(tls: Certificates | None = None) -> Runtime:
    parts = SystemClock(), SystemRandom(), TcpNetwork(tls), Threads()
    return Runtime(*parts, repeat_on_thread, Threads, tls, uptime=_uptime)
