"""A bookie's answers to the requests in `protocol`."""

from collections.abc import Callable
from functools import partial

from bookies import protocol
from bookies.journal.commits import Entries
from bookies.journal.index import ReplicaIndex
from bookies.journal.journal import Journal
from bookies.journal.space import Space
from bookies.protocol import (
    About,
    Append,
    AppendOutcome,
    Doubt,
    EraseRequest,
    FindTime,
    OwnerRequest,
    Prefix,
    Range,
    Read,
    Request,
    SegmentRef,
)
from bookies.server.erasure_marks import ErasureMarks
from bookies.server.journal_eraser import JournalEraser
from tierlog.errors import Corrupt, Unavailable
from tierlog.records.entry import Aborted, parse_entries
from tierlog.runtime.rpc import Pieces
from tierlog.runtime.rpc_server import Answer, RpcServer

FENCES_MAX = 500_000
_PIECE_BYTES_MIN = 4096
"""Smaller entries cost less to copy than to pass on, and would pin the bytes between them."""


class Service:
    def __init__(
        self,
        journal: Journal,
        space: Space,
        marks: ErasureMarks,
        declared_lost: Callable[[], bool],
    ) -> None:
        self._journal = journal
        self._space = space
        self._erasure_marks = marks
        self._declared_lost = declared_lost
        self._fences: dict[tuple[str, int], int] = {}
        """The lowest epoch that may append, by partition. A new boot fences all, and clears it."""
        self._fences_boot = 0
        self._first_boot = journal.state.boot
        self._queued_ends: dict[str, int] = {}
        """Of the segments that have appends on their way to the disk."""

    def serve(self, server: RpcServer, eraser: JournalEraser) -> None:
        server.handle_direct(protocol.APPEND, self._append)
        server.handle_bulk(protocol.COPY, self._copy)
        server.handle(protocol.FENCE, self._fence)
        server.handle(protocol.CONFIRM, self._confirm)
        server.handle(protocol.MEASURE, self._measure)
        server.handle(protocol.READ, self._read)
        server.handle(protocol.FIND_TIME, self._find_time)
        server.handle(protocol.ABORTS, self._aborts)
        server.handle(protocol.ERASE, partial(self._erase, eraser))

    def _append(self, request: Append, payload: memoryview, answer: Answer) -> None:
        self._check(request)
        self._journal.check_writable()
        if request.boot != self._journal.state.boot:
            raise Unavailable("the bookie has restarted")
        if not self._space.admits_append(len(payload)):
            raise Unavailable("the bookie's disk is full")
        entries = list(parse_entries(payload))
        if len(entries) != len(request.writes):
            raise Corrupt("an append has the wrong number of entries")
        verdicts, accepted = [], []
        for (segment, epoch), entry in zip(request.writes, entries, strict=True):
            if epoch < self._fences.get(segment.partition, 0):
                verdicts.append(AppendOutcome.FENCED)
            elif entry.first_offset != self._next_offset(segment) or self._erasure_marks.bars(
                segment
            ):
                verdicts.append(AppendOutcome.REFUSED)
            else:
                verdicts.append(AppendOutcome.SYNCED)
                accepted.append((segment, entry))
                self._queued_ends[segment.id] = entry.end_offset
        if accepted:
            written = partial(self._written, answer, verdicts, accepted)
            self._journal.commits.add(accepted, len(payload), written)
        else:
            answer(verdicts)

    def _next_offset(self, segment: SegmentRef) -> int:
        return self._queued_ends.get(segment.id) or self._journal.index.of(segment).prefix_end

    def _written(
        self, answer: Answer, verdicts: list[AppendOutcome], accepted: Entries, synced: bool
    ) -> None:
        for segment, entry in accepted:
            if self._queued_ends.get(segment.id) == entry.end_offset:
                del self._queued_ends[segment.id]
        answer(verdicts if synced else Unavailable(f"the write failed: {self._journal.problem}"))

    async def _copy(self, request: About, payload: memoryview) -> Prefix:
        self._check(request)
        self._journal.check_writable()
        if not self._space.admits_copy(len(payload)):
            raise Unavailable("the bookie's disk is full")
        if self._erasure_marks.bars(request.segment):
            raise Unavailable(f"an erasure has dropped segment {request.segment.id}")
        entries = [(request.segment, entry) for entry in parse_entries(payload)]
        if not await self._journal.write(entries):
            raise Unavailable(f"the write failed: {self._journal.problem}")
        return self._prefix(request.segment)

    async def _fence(self, request: OwnerRequest) -> Prefix:
        """Raise the fence, finish what was accepted before it, and only then measure."""
        self._check(request)
        self._raise_fence(request.segment.partition, request.epoch)
        await self._journal.settled()
        state = self._journal.state
        # Nothing on a disk shows that it is not a snapshot from just before the last process ended.
        doubt = Doubt.TORN if request.boot < self._first_boot else Doubt.NONE
        # A boot from the future means that the disk was put back to an earlier time.
        if not self._journal.corrupt_through < request.boot <= state.boot:
            doubt = Doubt.LOST
        return self._prefix(request.segment, doubt)

    def _raise_fence(self, partition: tuple[str, int], epoch: int) -> None:
        if self._fences_boot != self._journal.state.boot:
            self._fences, self._fences_boot = {}, self._journal.state.boot
        self._fences[partition] = max(epoch, self._fences.get(partition, 0))
        if len(self._fences) == FENCES_MAX:
            self._journal.start_new_boot("it holds too many fences")

    async def _confirm(self, request: OwnerRequest) -> bool:
        self._check(request)
        fence = self._fences.get(request.segment.partition, 0)
        return request.boot == self._journal.state.boot and request.epoch >= fence

    async def _measure(self, request: About) -> Prefix:
        self._check(request)
        return self._prefix(request.segment)

    async def _read(self, request: Read) -> Pieces:
        self._check(request)
        bytes_max = min(request.bytes_max, protocol.READ_BYTES_MAX)
        replica = self._journal.index.of(request.segment)
        places = replica.run(request.offset, request.end_offset, bytes_max)
        if not places:
            raise Corrupt(f"this bookie does not hold offset {request.offset}")
        pieces = Pieces([] if request.checked else await self._journal.read_unchecked(places))
        if not pieces:
            pieces += (entry.encoded for entry in await self._journal.read(request.segment, places))
        if sum(map(len, pieces)) < len(pieces) * _PIECE_BYTES_MIN:
            return Pieces([memoryview(b"".join(pieces))])
        return pieces

    async def _find_time(self, request: FindTime) -> int:
        replica = self._whole(request)
        return replica.find_time(request.timestamp_ms, request.offset, request.end_offset)

    async def _aborts(self, request: Range) -> list[Aborted]:
        return self._whole(request).aborts(request.offset, request.end_offset)

    async def _erase(self, eraser: JournalEraser, request: EraseRequest) -> int:
        self._check(request)
        return await eraser.erase(request.revision)

    def _whole(self, request: Range) -> ReplicaIndex:
        """To say that something is absent, a replica must have no hole."""
        self._check(request)
        replica = self._journal.index.of(request.segment)
        if replica.prefix_end < request.end_offset:
            raise Corrupt(f"this bookie does not hold offset {replica.prefix_end}")
        return replica

    def _prefix(self, segment: SegmentRef, doubt: Doubt = Doubt.NONE) -> Prefix:
        replica = self._journal.index.of(segment)
        return Prefix(
            end_offset=replica.prefix_end,
            boot=self._journal.state.boot,
            doubt=doubt,
            size_bytes=replica.prefix_bytes,
            has_aborts=replica.prefix_has_aborts,
            checkpoint_offset=replica.checkpoint_offset,
        )

    def _check(self, request: Request) -> None:
        if request.bookie != self._journal.state.bookie:
            raise Unavailable(f"another bookie now has the address of {request.bookie}")
        if self._declared_lost():
            raise Unavailable(f"bookie {request.bookie} was declared lost")
