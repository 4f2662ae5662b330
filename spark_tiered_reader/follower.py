"""The planning of a stream: where each batch ends, and which pieces it reads."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from spark_tiered_reader import plan
from spark_tiered_reader.fetcher import Fetcher
from spark_tiered_reader.positions import StreamOffsets, share
from spark_tiered_reader.view import PartitionView, TopicView, load_cold, with_tail
from tierlog.cold.manifest import ColdFile
from tierlog.errors import NotFound, OffsetOutOfRange, Unavailable
from tierlog.schemas.topic import TopicSchema

Start = Literal["earliest", "latest"] | int | dict[int, int]

BROKER_BACKLOG_MAX = 100_000
"""A stream that is this close to the end reads from the broker, and leaves the bucket alone."""

_log = logging.getLogger("spark_tiered_reader")


class Follower:
    def __init__(self, fetcher: Fetcher, start: Start) -> None:
        self._fetcher = fetcher
        self._start = start
        self._cold: TopicView | None = None
        self._cold_is_read = False
        self._view: TopicView | None = None
        """The one that gave the last batch its end."""
        self._target: dict[int, int] | None = None

    def initial(self) -> StreamOffsets:
        view = self._look({})
        offsets = {}
        for number, partition in view.partitions.items():
            if isinstance(self._start, str):
                offsets[number] = partition.end if self._start == "latest" else partition.start
            else:
                chosen = plan.offset_for(self._start, number)
                offsets[number] = partition.start if chosen is None else chosen
        return StreamOffsets(topic_id=view.topic_id, offsets=offsets, initial=True)

    def stop_at_present(self) -> None:
        self._target = {number: part.end for number, part in self._look({}).partitions.items()}

    def advance(self, position: StreamOffsets, offsets_max: int | None) -> StreamOffsets:
        """The end of the batch that starts at `position`. If there is no news, `position`."""
        view = self._view = self._look(position.offsets)
        self._check_topic(position.topic_id, view.origins)
        files = view.find(lambda n, each: each.end_offset > _position(view, position, n), True)
        firsts, backlogs = {}, {}
        for number, partition in view.partitions.items():
            offset, end = position.offsets.get(number, 0), partition.end
            if self._target is not None:
                end = min(end, self._target.get(number, 0))
            self._check_not_expired(number, offset, partition.start)
            first = self._next_record(number, partition, files[number], offset, offsets_max)
            firsts[number] = max(offset, min(end, first))
            backlogs[number] = max(0, end - firsts[number])
        shares = share(backlogs, offsets_max)
        offsets = position.offsets | {number: firsts[number] + shares[number] for number in shares}
        if offsets == position.offsets and not position.initial:
            return position
        origin = position.offsets if position.initial else None
        return StreamOffsets(topic_id=view.topic_id, offsets=offsets, origin=origin)

    def pieces(self, start: StreamOffsets, end: StreamOffsets) -> list[plan.Piece]:
        starts = end.origin if start.initial and end.origin is not None else start.offsets
        # After a restart Spark asks again for the last batch, without asking for its end.
        view, self._view = self._view or self._look(starts), None
        self._check_topic(end.topic_id, view.origins)
        ranges = {}
        for number, stop in end.offsets.items():
            if (first := starts.get(number, 0)) >= stop:
                continue
            partition = view.partitions.get(number)
            if partition is None or partition.end < stop:
                raise Unavailable(
                    f"the checkpoint has a batch up to offset {stop} of partition {number}, which "
                    f"topic {self._fetcher.topic!r} has not reached: was it read with tail=?"
                )
            if self._check_not_expired(number, first, partition.start):
                lost = plan.expired(self._fetcher.topic, number, first, partition.start)
                _log.warning("The stream skips ahead: %s.", lost)
            ranges[number] = range(max(first, partition.start), stop)
        return plan.cut_pieces(view, ranges)

    def task_fetcher(self) -> Fetcher:
        """Ask after `pieces`, so that its schema knows every record of the batch."""
        bucket = self._fetcher.bucket.renewed()
        return replace(self._fetcher, bucket=bucket, newest_schema=self._newest_schema())

    def _newest_schema(self) -> TopicSchema | None:
        if self._fetcher.schema is None:
            return None
        if self._fetcher.broker:
            return self._fetcher.broker.schema()
        return self._cold.schema if self._cold else None

    def _next_record(
        self,
        number: int,
        partition: PartitionView,
        next_files: Sequence[ColdFile],
        offset: int,
        offsets_max: int | None,
    ) -> int:
        """The first offset from `offset` on that may hold a record.

        Compaction and restores leave holes far wider than any rate limit, inside files too.
        """
        offset = max(offset, partition.start)
        if (file := next(iter(next_files), None)) is None:
            return max(offset, partition.cold_end)
        mostly_holes = file.end_offset - file.first_offset > 2 * file.rows
        if offsets_max and mostly_holes and offset > file.first_offset:
            return self._fetcher.first_offset(plan.Piece(number, offset, file.end_offset, file))
        return max(offset, file.first_offset)

    def _look(self, offsets: Mapping[int, int]) -> TopicView:
        source = self._fetcher = replace(self._fetcher, bucket=self._fetcher.bucket.renewed())
        if source.broker is None:
            if (view := self._read_bucket()) is None:
                raise NotFound(f"topic {source.topic!r} is no longer in {source.bucket.root}")
        else:
            tail = source.broker.tail()
            view = with_tail(self._cold, tail, None)
            if not self._cold_is_read or _needs_files(view, offsets):
                view = with_tail(self._read_bucket(), tail, None)
        self._check_topic(view.topic_id)
        return view

    def _read_bucket(self) -> TopicView | None:
        source = self._fetcher
        old, new = self._cold, load_cold(source.bucket, source.namespace, source.topic, None)
        is_same = old and new and old.topic_id == new.topic_id
        self._cold = replace(new, pages=old.pages) if old and new and is_same else new
        self._cold_is_read = True
        return self._cold

    def _check_topic(self, topic_id: str, origins: Sequence[str] = ()) -> None:
        if topic_id not in (self._fetcher.topic_id, *origins):
            raise NotFound(
                f"this stream's offsets are not those of the present topic {self._fetcher.topic!r}"
                ": it was deleted and made anew, or the checkpoint is another topic's. "
                "Start with a new checkpoint."
            )

    def _check_not_expired(self, number: int, offset: int, earliest: int) -> bool:
        """True if it has expired, and the caller has chosen to go on."""
        if offset < earliest and not self._fetcher.skip_expired:
            raise OffsetOutOfRange(
                f"{plan.expired(self._fetcher.topic, number, offset, earliest)} before the stream "
                "read them. To go on without them, pass fail_on_data_loss=False."
            )
        return offset < earliest


def _position(view: TopicView, position: StreamOffsets, number: int) -> int:
    return max(position.offsets.get(number, 0), view.partitions[number].start)


def _needs_files(view: TopicView, offsets: Mapping[int, int]) -> bool:
    """Files that were listed earlier may since have been merged away, so the list is read anew."""
    return any(
        offsets.get(number, 0) < max(partition.cold_end, partition.end - BROKER_BACKLOG_MAX)
        for number, partition in view.partitions.items()
    )
