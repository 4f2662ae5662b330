"""Warnings that anybody who can reach the port can cause, and so must not fill the log."""

import asyncio
import logging

QUIET_SECONDS = 60
RECENT_MAX = 32
log = logging.getLogger(__name__)


class Complaints:
    def __init__(self) -> None:
        self._recent: set[str] = set()

    def warn(self, line: str, **fields: str) -> None:
        if line not in self._recent and len(self._recent) < RECENT_MAX:
            self._recent.add(line)
            asyncio.get_running_loop().call_later(QUIET_SECONDS, self._recent.discard, line)
            log.warning("%s", line, extra=fields)
