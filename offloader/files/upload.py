"""Streaming rows into new Parquet files. One part is uploaded while the next is encoded."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from msgspec.structs import replace

from offloader.context import Superseded
from offloader.files.editor import Editor
from offloader.files.parts import PartWriter
from tierlog.cold.encoder import FileEncoder, TypedColumns
from tierlog.cold.layout import file_name, reserved_name
from tierlog.cold.manifest import ColdFile
from tierlog.errors import TierlogError
from tierlog.runtime.tasks import ahead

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
    first = _Draft(editor, typed, offsets.start if is_reserved else None)
    writer = first.writer
    try:
        async with ahead(_encode(chunks, first, partial(_Draft, editor, typed))) as parts:
            async for draft, pieces, file in parts:
                writer = draft.writer
                if file:
                    files.append(await draft.store(pieces, file))
                else:
                    await writer.write(pieces)
        if context.typing and typed:
            await context.typing.note_written(editor.topic, typed)
        return files
    except TierlogError:
        await writer.abandon()
        raise


class _Part(NamedTuple):
    draft: "_Draft"
    pieces: list[bytes]
    file: ColdFile | None = None
    """With the last part."""


async def _encode(
    chunks: Chunks, draft: "_Draft", new_draft: Callable[[], "_Draft"]
) -> AsyncGenerator[_Part, None]:
    async with contextlib.aclosing(chunks):
        async for chunk in chunks:
            rows = iter(chunk)
            while await draft.fill(rows):
                if draft.is_full:
                    yield await draft.finish()
                    draft = new_draft()
                else:
                    yield draft.take()
    if draft.has_rows:
        yield await draft.finish()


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
    def has_rows(self) -> bool:
        return self._encoder.first_offset is not None

    @property
    def is_full(self) -> bool:
        return self._encoder.size_bytes >= 2 * self._context.config.file_bytes

    @property
    def _name(self) -> str:
        return file_name(self._encoder.first_offset or 0, self._id, self._encoder.schema_version)

    async def fill(self, rows: Iterator[pa.RecordBatch]) -> bool:
        """Encode until a part is ready, or else until the rows end."""
        return await self._context.runtime.blocking(self._fill, rows)

    def _fill(self, rows: Iterator[pa.RecordBatch]) -> bool:
        encoder, part_bytes = self._encoder, self._context.config.part_bytes
        lacking_bytes = part_bytes - (encoder.size_bytes - encoder.ready_bytes) % part_bytes
        for batch in rows:
            encoder.add(batch)
            if encoder.ready_bytes >= lacking_bytes:
                return True
        return False

    def take(self) -> _Part:
        return _Part(self, self._encoder.take())

    async def finish(self) -> _Part:
        file = await self._context.runtime.blocking(self._encoder.finish, self._name)
        return _Part(self, self._encoder.take(), file)

    async def store(self, pieces: list[bytes], file: ColdFile) -> ColdFile:
        # The sweep finds a file's name by its first row.
        if file.first_offset == self._reserved_offset and self.writer.fits_one_part(pieces):
            file = replace(file, name=reserved_name(file.first_offset, self._context.cluster_id))
            key = self._partition.file_key(file.name)
            if await self._context.objects.put_if(key, b"".join(pieces), None) is None:
                raise Superseded("another offloader has taken the segments over")
        else:
            await self.writer.finish(pieces)
        if self._context.tables and self._encoder.bounds:
            self._context.tables.note_bounds(
                self._partition.file_key(file.name), self._encoder.bounds
            )
        return file
