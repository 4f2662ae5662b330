"""A server's log, on standard error."""

import logging
import socket
import sys
import threading

from tierlog_cli.logs.lines import Lines
from tierlog_cli.logs.writer import Writer
from tierlog_cli.output import printable

_OWN_PACKAGES = ("tierlog", "metadata", "bookies", "cursor", "brokers", "offloader", "tierlog_cli")
_STDOUT, _STDERR, _CLOSED = 1, 2, -1
"""A stream that was closed at the start may have left its number to a data file."""
log = logging.getLogger(__name__)


class Log:
    """Takes over the logging of this process."""

    def __init__(self, role: str, level: str, form: str) -> None:
        self.lines = Lines(f"{role}@{socket.gethostname()}", as_json=form == "json")
        self._writer = Writer(_STDERR if sys.stderr else _CLOSED)
        self._writer.setFormatter(self.lines)
        # Below warnings, libraries print whole requests, with their signatures and records.
        number = logging.getLevelNamesMapping()[level.upper()]
        logging.basicConfig(level=max(number, logging.WARNING), handlers=[self._writer], force=True)
        for package in _OWN_PACKAGES:
            logging.getLogger(package).setLevel(number)
        # Python would print these by itself, past the format and the hiding of secrets.
        logging.captureWarnings(True)
        sys.excepthook = lambda _, error, __: _report(error)
        sys.unraisablehook = lambda failure: _report(failure.exc_value)
        threading.excepthook = lambda failure: _report(failure.exc_value)

    def announce(self, text: str) -> None:
        """On standard output, whatever the level. That may be the same stuck pipe."""
        self._writer.flush()
        output = Writer(_STDOUT if sys.stdout else _CLOSED)
        output.enqueue(self._verbatim(logging.INFO, text))
        output.flush()

    def last_words(self, cause: object) -> None:
        self._writer.enqueue(self._verbatim(logging.CRITICAL, f"Error: {cause}"))
        self._writer.flush()

    def _verbatim(self, level: int, text: str) -> str:
        if self.lines.as_json:
            return self.lines.format(logging.LogRecord("tierlog", level, "", 0, text, None, None))
        return printable(self.lines.clean(text))


def _report(error: BaseException | None) -> None:
    log.critical("an exception was not handled", exc_info=error)
