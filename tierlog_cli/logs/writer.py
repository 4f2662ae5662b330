"""Queues the log, so that a reader who has stopped cannot stop the server."""

import contextlib
import logging
import os
import select
import threading
from collections.abc import Callable
from logging.handlers import QueueHandler, QueueListener
from queue import Full, Queue
from typing import Any

QUEUED_LINES_MAX = 4096
FLUSH_SECONDS_MAX = 2


class Writer(QueueHandler):
    """When the queue is full it drops lines, and later says how many."""

    queue: Queue[Any]

    def __init__(self, descriptor: int) -> None:
        super().__init__(Queue(QUEUED_LINES_MAX))
        self._dropped = 0
        _Listener(self.queue, descriptor, self._report_dropped).start()

    def prepare(self, record: logging.LogRecord) -> str:
        try:
            return self.format(record)
        except Exception as error:
            # logging's own report would print the arguments, with nothing hidden.
            where = f"{record.module}:{record.lineno}"
            return self._note(f"cannot format a message of {where}: {type(error).__name__}")

    def enqueue(self, line: Any) -> None:
        try:
            self.queue.put_nowait(line)
        except Full:
            self._dropped += 1

    def flush(self) -> None:
        with contextlib.suppress(Full):
            self.queue.put(written := threading.Event(), timeout=FLUSH_SECONDS_MAX)
            written.wait(FLUSH_SECONDS_MAX)

    def _report_dropped(self) -> None:
        if self._dropped and not self.queue.full():
            count, self._dropped = self._dropped, 0
            self.enqueue(self._note(f"dropped {count} log lines that nobody was reading"))

    def _note(self, text: str) -> str:
        return self.format(logging.LogRecord(__name__, logging.WARNING, "", 0, text, None, None))


class _Listener(QueueListener):
    """It takes lines, and events to set when the lines before them are written."""

    queue: Queue[Any]

    def __init__(self, lines: Queue[Any], descriptor: int, then: Callable[[], None]) -> None:
        super().__init__(lines)
        self._descriptor = descriptor
        self._then = then

    def handle(self, first: Any) -> None:
        # All that waits goes in one write, as a busy server gives this thread few turns.
        items = [first, *(self.queue.get_nowait() for _ in range(self.queue.qsize()))]
        text = "".join(f"{item}\n" for item in items if isinstance(item, str))
        data = memoryview(text.encode(errors="backslashreplace"))
        with contextlib.suppress(OSError):  # A closed pipe or a full disk: nowhere to say so.
            while data:
                try:
                    data = data[os.write(self._descriptor, data) :]
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
        self._then()
        for item in items:
            if isinstance(item, threading.Event):
                item.set()
