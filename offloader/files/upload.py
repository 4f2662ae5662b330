"""Streaming rows into new Parquet files, with a few parts of an upload in memory at a time."""

import contextlib
from collections.abc import AsyncGenerator, Iterable, Iterator

import pyarrow as pa
from msgspec.structs import replace

from offloader.context import Superseded
from offloader.files.editor import Editor
from offloader.files.parts import PartWriter
from tierlog.cold.encoder import FileEncoder, TypedColumns
from tierlog.cold.layout import file_name, reserved_name
from tierlog.cold.manifest import ColdFile
from tierlog.errors import TierlogError

Chunks = AsyncGenerator[Iterable[pa.RecordBatch], None]
"""Each chunk is iterated away from the event loop, so a lazy one may do heavy work."""


async def write_files(
    editor: Editor, offsets: range, chunks: Chunks, is_reserved: bool = False
) -> list[ColdFile]:
    """As a rule one file, and none without rows. Nobody reads them until they are committed.

    If the name at the offsets' start `is_reserved` for this call, a small file takes one request.
    """
    context = editor.context
    await editor.prepare(offsets)
    typed = await context.typing.converter(editor.topic) if context.typing else None
    files: list[ColdFile] = []
    draft = _Draft(editor, typed, offsets.start if is_reserved else None)
    try:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                rows = iter(chunk)
                while await draft.fill(rows):
                    if draft.size_bytes >= 2 * context.config.file_bytes:
                        files += await draft.finish()
                        draft = _Draft(editor, typed)
                    else:
                        await draft.send()
        files += await draft.finish()
        if context.typing and typed:
            await context.typing.note_written(editor.topic, typed)
        return files
    except TierlogError:
        await draft.writer.abandon()
        raise


class _Draft:
    def __init__(
        self, editor: Editor, typed: TypedColumns | None, reserved_offset: int | None = None
    ) -> None:
        self._partition, self._reserved_offset = editor.partition, reserved_offset
        self._context, settings = editor.context, editor.topic.settings
        self._encoder = FileEncoder(
            self._context.config.row_group_bytes,
            typed,
            settings.indexes_keys,
            settings.bounded_text,
        )
        self._id = self._context.runtime.new_id()
        self.writer = PartWriter(editor, lambda: self._name)

    @property
    def size_bytes(self) -> int:
        return self._encoder.size_bytes

    @property
    def _name(self) -> str:
        return file_name(self._encoder.first_offset or 0, self._id, self._encoder.schema_version)

    async def fill(self, rows: Iterator[pa.RecordBatch]) -> bool:
        """Encode until a part is ready, or else until the rows end."""
        return await self._context.runtime.blocking(self._fill, rows)

    def _fill(self, rows: Iterator[pa.RecordBatch]) -> bool:
        for batch in rows:
            self._encoder.add(batch)
            if self._encoder.ready_bytes >= self.writer.lacking_bytes:
                return True
        return False

    async def send(self) -> None:
        await self.writer.write(self._encoder.take())

    async def finish(self) -> list[ColdFile]:
        if self._encoder.first_offset is None:
            return []
        file = await self._context.runtime.blocking(self._encoder.finish, self._name)
        pieces = self._encoder.take()
        # The sweep finds a file's name by its first row.
        if file.first_offset == self._reserved_offset and self.writer.fits_one_part(pieces):
            file = replace(file, name=reserved_name(file.first_offset, self._context.cluster_id))
            key = self._partition.file_key(file.name)
            if await self._context.objects.put_if(key, b"".join(pieces), None) is None:
                raise Superseded("another offloader has taken the segments over")
        else:
            await self.writer.finish(pieces)
        if self._context.tables and self._encoder.bounds:
            self._context.tables.note_bounds(file.name, self._encoder.bounds)
        return [file]
