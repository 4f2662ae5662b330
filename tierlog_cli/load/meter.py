"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import click

from tierlog_cli.output import human_bytes

LINE_SECONDS = 10

Show = Callable[[int, str], None]
"""Takes the bytes that have been read, and what has become of them."""


@contextlib.contextmanager
def meter(names: Sequence[str]) -> Iterator[Show]:
    has_size = all(name != "-" and os.path.isfile(name) for name in names)
    total_bytes = sum(map(os.path.getsize, names)) if has_size else None
    if sys.stderr.isatty() and not ("-" in names and sys.stdin.isatty()):
        from rich.console import Console
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=total_bytes)
            yield lambda done_bytes, text: bar.update(task, completed=done_bytes, description=text)
    else:
        yield _lines(total_bytes) if total_bytes else lambda *_: None


def _lines(total_bytes: int) -> Show:
    due = time.monotonic() + LINE_SECONDS

    def show(done_bytes: int, text: str) -> None:
        nonlocal due
        if (now := time.monotonic()) >= due:
            due, share = now + LINE_SECONDS, min(done_bytes / total_bytes, 1)
            click.echo(f"{share:.0%} of {human_bytes(total_bytes)}: {text}", err=True)

    return show
