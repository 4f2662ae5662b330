"""`tierlog consume`."""

import contextlib
import os
import re
import select
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

import click

from tierlog.api.messages import (
    RECORDS_PER_REQUEST_MAX,
    PartitionOffsets,
    PartitionState,
    RecordPage,
    StoredRecord,
    TopicDetail,
)
from tierlog.api.paths import partition_path, topic_path
from tierlog.client.connection import Connection
from tierlog.client.wire import Query
from tierlog.errors import NotFound, OffsetOutOfRange
from tierlog_cli.options import client_options
from tierlog_cli.printing import Printer, decode_option, whole_records_option

T = TypeVar("T")

_IDLE_MS = 100


class Start(NamedTuple):
    """With neither, the end."""

    offset: int | None = None
    time_ms: int | None = None


def parse_start(_: click.Context, __: click.Parameter, text: str) -> Start:
    if text in ("earliest", "latest"):
        return Start(offset=0 if text == "earliest" else None)
    if re.fullmatch(r"[0-9]{1,18}", text):
        return Start(offset=int(text))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            "give earliest, latest, an offset, or a time such as 2026-01-31T12:00:00Z"
        ) from None
    since_epoch = time.replace(tzinfo=time.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
    return Start(time_ms=max(0, round(since_epoch.total_seconds() * 1000)))


to_option = click.option(
    "--to",
    required=True,
    callback=parse_start,
    metavar="earliest|latest|OFFSET|TIME",
    help="Where each partition resumes. A time without a zone is UTC.",
)


@click.command()
@click.argument("topic")
@click.option(
    "--from",
    "start",
    default="earliest",
    callback=parse_start,
    metavar="earliest|latest|OFFSET|TIME",
    help="Where each partition starts. A time without a zone is UTC.  [default: earliest]",
)
@click.option("--partition", type=click.IntRange(0), help="Only this partition.")
@click.option("--until-end", is_flag=True, help="Stop at the end as it is now.")
@whole_records_option
@decode_option
@client_options
def consume(
    connection: Connection,
    topic: str,
    start: Start,
    partition: int | None,
    until_end: bool,
    as_json: bool,
    decode: bool,
) -> None:
    """Print the value of each committed record on a line, and wait for more."""
    reader = Reader(connection, topic, start, partition)
    printer = Printer(connection, topic, as_json, decode)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            for records in reader.catch_up() if until_end else reader.follow():
                printer.print(records)
        printer.check()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Reader:
    def __init__(self, connection: Connection, topic: str, start: Start, only: int | None) -> None:
        self._connection, self._topic, self._only = connection, topic, only
        self._detail = connection.call("GET", topic_path(topic), TopicDetail)
        if not self._states():
            raise NotFound(f"topic {topic!r} has no partition {only}")
        self._next = {state.partition: self._first(state, start) for state in self._states()}

    def catch_up(self) -> Iterator[list[StoredRecord]]:
        """Up to the ends that were last seen, a page of each partition in turn."""
        ends = {state.partition: state.end_offset for state in self._states()}
        while behind := [number for number in ends if self._next.get(number, 0) < ends[number]]:
            for number in behind:
                page = self._read(number)
                ends[number] = min(ends[number], page.end_offset)
                yield [record for record in page.records if record.offset < ends[number]]
                self._next[number] = min(page.next_offset, max(ends[number], self._next[number]))

    def follow(self) -> Iterator[list[StoredRecord]]:
        """One request watches all the ends, and wakes no idle partition."""
        closed = select.poll()
        closed.register(sys.stdout, select.POLLERR | select.POLLHUP)
        while True:
            yield from self.catch_up()
            if closed.poll(_IDLE_MS):
                return
            known, self._detail = self._detail, self._get(topic_path(self._topic), TopicDetail)
            if self._detail.id != known.id:
                raise NotFound(f"topic {self._topic!r} was deleted")

    def _states(self) -> list[PartitionState]:
        return [
            each for each in self._detail.partition_states if self._only in (None, each.partition)
        ]

    def _first(self, state: PartitionState, start: Start) -> int:
        if start.offset is not None:
            return max(start.offset, state.start_offset)
        if start.time_ms is None or state.start_offset == state.end_offset:
            return state.end_offset
        found = self._offsets(state.partition, start.time_ms).at_time
        return state.end_offset if found is None else found

    def _read(self, number: int) -> RecordPage:
        path = f"{partition_path(self._topic, number)}/records"
        while True:
            offset = self._next.setdefault(number, 0)
            try:
                return self._get(
                    path, RecordPage, {"offset": offset, "limit": RECORDS_PER_REQUEST_MAX}
                )
            except OffsetOutOfRange:
                start = self._next[number] = self._offsets(number).start
                if start <= offset:
                    raise
                click.echo(f"Partition {number} expired from offset {offset} to {start}", err=True)

    def _offsets(self, number: int, time_ms: int | None = None) -> PartitionOffsets:
        path = f"{partition_path(self._topic, number)}/offsets"
        return self._get(path, PartitionOffsets, {"time_ms": time_ms})

    def _get(self, path: str, reply: type[T], query: Query | None = None) -> T:
        return self._connection.get(path, reply, query, topic_id=self._detail.id)
