"""Reading files back and writing them anew: the step behind merging, compaction and trimming."""

from collections.abc import AsyncGenerator, Callable, Iterator, Sequence

import pyarrow as pa

from offloader.files.editor import Editor
from offloader.files.upload import Chunks, write_files
from tierlog.cold.files import scan_file
from tierlog.cold.manifest import ColdFile
from tierlog.cold.parquet import RAW_COLUMNS

Select = Callable[[pa.Table], pa.Table]


def scan(
    editor: Editor, file: ColdFile, columns: Sequence[str] = RAW_COLUMNS, from_offset: int = 0
) -> AsyncGenerator[pa.Table, None]:
    objects, blocking = editor.context.objects, editor.context.runtime.blocking
    return scan_file(objects, blocking, editor.partition, file, columns, from_offset)


async def rewrite(
    editor: Editor, files: Sequence[ColdFile], select: Select = lambda rows: rows
) -> list[ColdFile]:
    """New files, not yet committed, with the rows that `select` keeps of each row group in turn."""

    def selected(rows: pa.Table) -> Iterator[pa.RecordBatch]:
        yield from select(rows).to_batches()

    async def chunks() -> Chunks:
        for file in files:
            async for rows in scan(editor, file):
                yield selected(rows)

    offsets = range(files[0].first_offset, files[-1].end_offset)
    return await write_files(editor, offsets, chunks())
