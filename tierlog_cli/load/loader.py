"""Loads one file after another, each from where an earlier run left it."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import click

from tierlog.errors import Invalid, NotFound, TierlogError
from tierlog_cli.input.files import UNITS, InputFile, Options
from tierlog_cli.input.folders import Found
from tierlog_cli.input.records import InputRecord
from tierlog_cli.input.source import Pipe
from tierlog_cli.input.text import BadLine
from tierlog_cli.load.checkpoints import Checkpoint, Checkpoints, Slot
from tierlog_cli.load.meter import Show
from tierlog_cli.load.resuming import Changed, Place, changed_option, find_place
from tierlog_cli.load.sender import Sender
from tierlog_cli.load.tracker import Tracker
from tierlog_cli.output import counted, printable

_RECORDS_PER_REDRAW = 1000
_REPEATS_MAX = 3


@dataclass(frozen=True, slots=True)
class Choices:
    """The user's answers to what a checkpoint cannot settle. Without one, the load stops."""

    if_changed: str | None = None
    in_doubt: str | None = None


class Loader:
    def __init__(
        self,
        sender: Sender,
        options: Options,
        checkpoints: Checkpoints | None,
        choices: Choices,
        show: Show,
    ) -> None:
        self.stored_earlier = 0
        self._sender = sender
        self._options = options
        self._flags = options.shaping_flags()
        self._checkpoints = checkpoints
        self._choices = choices
        self._show = show
        self._schema = None if options.format == "lines" else sender.schema()
        self._done_bytes = 0
        self._said: Counter[str] = Counter()
        self._is_checking = False
        self._label, self._unit = "", "line"

    def load(self, file: Found, slot: Slot | None, label: str) -> None:
        self._label, self._unit = label, "line"
        self._sender.last_stored_line, self._sender.tracker = 0, None
        try:
            if slot and self._checkpoints:
                self._load_tracked(file, self._checkpoints, slot)
            else:
                self._send(self._read(file))
        except (TierlogError, OSError, KeyboardInterrupt) as error:
            raise click.ClickException(printable(label + self._report(error))) from None
        self._done_bytes += os.path.getsize(slot.path) if slot and os.path.exists(slot.path) else 0

    def _load_tracked(self, file: Found, checkpoints: Checkpoints, slot: Slot) -> None:
        status, saved = os.stat(file.name), checkpoints.read(slot)
        stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]
        if saved and saved.stamp == stamp and not changed_option(saved, self._flags):
            self.stored_earlier += saved.count
            return
        new_tracker = partial(Tracker, partial(checkpoints.write, slot), self._flags)
        tracker = new_tracker(saved.sample if saved else ())
        rest = self._resume(self._read(file), saved, tracker) if saved else None
        if rest is None:
            tracker = new_tracker()
            rest = tracker.follow(self._read(file))
        self._sender.tracker = tracker
        try:
            self._send(rest)
        except BadLine:
            if tracker.has_saved:
                tracker.settle()
            raise
        tracker.settle(stamp)

    def _resume(
        self, records: Iterator[InputRecord], saved: Checkpoint, tracker: Tracker
    ) -> Iterator[InputRecord] | None:
        """The records that are still to be stored. None to load the file from its start."""
        choice, self._is_checking = self._choices.if_changed, True
        try:
            place = find_place(records, saved, tracker, self._flags, choice == "go-on")
        except Changed:
            if choice == "reload":
                return None
            raise
        finally:
            self._is_checking = False
        if place is None:
            self._note("This is not the file whose load was interrupted, so all of it is stored.")
            return None
        stored = place.ahead + place.in_doubt * self._is_stored(saved, place)
        tracker.stored(stored)
        if tracker.stored_count:
            self._note(f"Going on after {counted(tracker.stored_count, 'record')}.")
        self.stored_earlier += tracker.stored_count
        lines = {record.line for record in stored}
        self._sender.last_stored_line = max(lines, default=0)
        near = (record for record in place.near if record.line not in lines)
        return chain(near, tracker.follow(records))

    def _is_stored(self, saved: Checkpoint, place: Place) -> bool:
        """Whether the batch that was on its way is stored, now if not before."""
        if saved.attempt is None:
            return False
        is_whole = len(place.in_doubt) == len(saved.in_doubt)
        found = self._sender.settle(saved.attempt, place.in_doubt) if is_whole else None
        if found is None and self._choices.in_doubt is None:
            lines = [record.line for record in place.in_doubt]
            where = f", from {self._unit} {lines[0]} to {lines[-1]}," if lines else ""
            raise Invalid(
                f"{counted(len(saved.in_doubt), 'record')}{where} went to partition "
                f"{saved.attempt.partition} as the load was interrupted. The broker can no longer "
                f"tell whether they came, and reading from offset {saved.attempt.floor_offset} "
                "does not show it, or is not allowed. Give --in-doubt store, or --in-doubt skip"
            )
        return self._choices.in_doubt == "skip" if found is None else found

    def _read(self, file: Found) -> Iterator[InputRecord]:
        with click.open_file(file.name, "rb") as opened:
            pipe = Pipe(opened.fileno(), before_waiting=self._sender.flush)
            reader = InputFile(file.name, pipe, self._options, file.folder_fields)
            self._unit = UNITS[reader.format]
            for count, record in enumerate(reader.records(self._schema, self._note)):
                if count % _RECORDS_PER_REDRAW == 0:
                    self._redraw(pipe)
                yield record
            self._redraw(pipe)

    def _redraw(self, pipe: Pipe) -> None:
        stored = f"stored {counted(self._sender.stored, 'record')}"
        self._show(
            self._done_bytes + pipe.bytes_read, "finding the place" if self._is_checking else stored
        )

    def _send(self, records: Iterable[InputRecord]) -> None:
        try:
            for record in records:
                self._sender.add(record)
        except BadLine:
            self._sender.flush()
            raise
        self._sender.flush()

    def _note(self, text: str) -> None:
        """The same thing is said of only the first few files of a large folder."""
        self._said[text] += 1
        if self._said[text] <= _REPEATS_MAX:
            last = " This is not said of further files." * (self._said[text] == _REPEATS_MAX)
            click.echo(printable(self._label + text + last), err=True)

    def _report(self, error: BaseException) -> str:
        sender, unit = self._sender, self._unit
        cause = f"{unit} {error.line}: {error.cause}" if isinstance(error, BadLine) else str(error)
        report = f"{cause.rstrip('.') or 'interrupted'}. "
        has_begun = sender.stored or sender.in_doubt or self.stored_earlier
        if sender.tracker and has_begun and not isinstance(error, NotFound):
            report += "Running the command again goes on from here. "
        report += f"Stored {counted(sender.stored, 'record')}"
        if sender.in_doubt:
            return f"{report}, and perhaps {sender.in_doubt:,} more."
        if isinstance(error, BadLine) and sender.stored:
            later = ", and some after it" if sender.last_stored_line > error.line else ""
            return f"{report}: all before that {unit}{later}."
        return f"{report}."
