"""Noting the transactions among the rows of an offload, and deleting notes that none needs."""

from collections.abc import Iterable

from msgspec.structs import replace

from offloader.context import Context
from tierlog.cold import transactions
from tierlog.cold.documents import encode_document, fetch_document
from tierlog.cold.layout import ColdPartition, progress_key
from tierlog.cold.progress import Progress
from tierlog.cold.transactions import MARGIN_MS, Commit, Span, TransactionSpans
from tierlog.errors import Corrupt
from tierlog.records.batch import is_commit, read_header
from tierlog.records.entry import Aborted, Committed, Entry, Kind


class SpanNotes:
    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._commits: list[Commit] = []

    def add(self, entries: Iterable[Entry], aborted: Iterable[Aborted]) -> None:
        aborts: dict[int, list[range]] = {}
        for producer_id, first_offset, marker_offset in aborted:
            aborts.setdefault(producer_id, []).append(range(first_offset, marker_offset))
        for entry in entries:
            header = read_header(entry.batches)  # Only plain batches share an entry.
            who, first = header.producer_id, header.base_offset
            if header.control and is_commit(entry.batches):
                note = Committed.from_note(entry.note) if entry.kind == Kind.COMMIT else ()
                self._commits.append(Commit(who, first, *note))
            elif header.control or not header.transactional:
                continue
            elif not any(first in offsets for offsets in aborts.get(who, ())):
                self._extend(Span(who, first, first + header.span, entry.arrival_ms))

    def _extend(self, span: Span) -> None:
        last = self._spans[-1] if self._spans else None
        if last and (last.producer_id, last.end_offset) == (span.producer_id, span.first_offset):
            self._spans[-1] = replace(last, end_offset=span.end_offset)
        else:
            self._spans.append(span)

    async def save(
        self, context: Context, partition: ColdPartition, cluster_id: str, sealed_ms: int
    ) -> None:
        """Before the rows are committed. `sealed_ms` is a time after the last of them arrived."""
        offsets = [s.first_offset for s in self._spans[:1]]
        offsets += [c.marker_offset for c in self._commits[:1]]
        if not offsets:
            return
        outdated, whole_before_ms = await _outdated(context, partition, sealed_ms)
        document = TransactionSpans(
            cluster_id=cluster_id,
            spans=tuple(self._spans),
            commits=tuple(self._commits),
            whole_before_ms=whole_before_ms,
        )
        data = await context.runtime.blocking(encode_document, document)
        await context.objects.put(transactions.spans_key(partition, sealed_ms, min(offsets)), data)
        if outdated:
            await context.objects.delete(outdated)


async def _outdated(
    context: Context, partition: ColdPartition, sealed_ms: int
) -> tuple[list[str], int]:
    """With a time by which their transactions were decided. All such are whole in the bucket."""
    keys = await context.objects.list_keys(transactions.partition_spans_prefix(partition))
    if not keys or transactions.sealed_ms_of(keys[0]) + 2 * MARGIN_MS >= sealed_ms:
        return [], 0
    try:
        found = await fetch_document(context.objects, progress_key(partition.namespace), Progress)
    except Corrupt:
        return [], 0
    if found is None:
        return [], 0
    progress = found.document
    complete_ms = min(sealed_ms, progress.as_of_ms, *(h.oldest_ms for h in progress.hot.values()))
    margin_ms = MARGIN_MS + progress.overtime_ms
    decided_ms = {key: transactions.sealed_ms_of(key) + margin_ms for key in keys}
    outdated = [key for key in keys if decided_ms[key] + MARGIN_MS < complete_ms]
    return outdated, decided_ms[outdated[-1]] if outdated else 0
