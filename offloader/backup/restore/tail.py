"""Offloading a partition's hot tail from the surviving bookies, in one commit."""

from collections.abc import Container, Sequence

from msgspec.structs import replace

from offloader.backup.restore.chain import Piece
from offloader.backup.restore.plan import Plan
from offloader.backup.restore.survivors import Survivors
from offloader.files.editor import Editor
from offloader.files.edits import with_appended
from offloader.files.offload import committed_rows
from offloader.files.transaction_spans import SpanNotes
from offloader.files.upload import Chunks, write_files
from tierlog.cold.manifest import Gap, Manifest
from tierlog.records.batch import is_commit, split
from tierlog.records.entry import Aborted, Entry
from tierlog.runtime.dates import surely_reached_ms


class Outline:
    """What must be known of the whole tail before any of its rows can be written."""

    def __init__(self, first_offset: int, complete_ms: int, began_ms: int) -> None:
        self.end_offset = first_offset
        self.complete_ms = complete_ms
        """Up to the first hole."""
        self.holes: list[tuple[int, int]] = []
        self.aborted: list[Aborted] = []
        self._began_ms = began_ms
        self._open: dict[int, int] = {}
        """The first offset of each producer's open transaction."""

    def add(self, entries: Sequence[Entry]) -> None:
        if entries[0].first_offset > self.end_offset:
            self.holes.append((self.end_offset, entries[0].first_offset))
            self.abort_open(())
        if not self.holes:
            dated = (surely_reached_ms(each.arrival_ms, self._began_ms) for each in entries)
            self.complete_ms = max([self.complete_ms, *dated])
        self.end_offset = entries[-1].end_offset
        for header, batch in (each for entry in entries for each in split(entry.batches)):
            who, offset = header.producer_id, header.base_offset
            if not header.control and header.transactional:
                self._open.setdefault(who, offset)
            elif header.control and who in self._open:
                first_offset = self._open.pop(who)
                self.aborted += [] if is_commit(batch) else [Aborted(who, first_offset, offset)]

    def abort_open(self, committing: Container[int]) -> None:
        for who, first_offset in self._open.items():
            if who not in committing:
                self.aborted.append(Aborted(who, first_offset, self.end_offset))
        self._open.clear()


async def offload_tail(
    editor: Editor,
    survivors: Survivors,
    pieces: Sequence[Piece],
    plan: Plan,
    committing: Container[int],
) -> None:
    """`committing` are the producers whose commit was decided, but has no marker here yet."""
    context, partition, notes = editor.context, editor.partition, SpanNotes()
    outline = Outline(editor.manifest.end_offset, editor.manifest.complete_ms, plan.began_ms)
    async for entries in survivors.read(partition.id, pieces):
        outline.add(entries)
    outline.abort_open(committing)

    async def chunks() -> Chunks:
        async for entries in survivors.read(partition.id, pieces):
            yield committed_rows(entries, partition.number, outline.aborted, 0, notes)

    files = await write_files(editor, range(pieces[0].first_offset, outline.end_offset), chunks())
    await notes.save(context, partition, plan.lost_cluster_id, plan.began_ms)
    gaps = [Gap(first, end, plan.began_ms, outline.complete_ms) for first, end in outline.holes]

    def extend(manifest: Manifest) -> Manifest:
        if manifest.end_offset == outline.end_offset:
            return manifest  # The first try's reply was lost.
        return replace(
            with_appended(manifest, files, context.latest_ms()),
            gaps=(*manifest.gaps, *gaps),
            end_offset=outline.end_offset,
            complete_ms=outline.complete_ms,
        )

    await editor.commit(extend)
