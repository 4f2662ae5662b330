"""Streaming rows into new Parquet files, with one part of an upload in memory at a time."""

import contextlib
from collections.abc import AsyncGenerator, Iterable, Iterator

import pyarrow as pa

from offloader.context import Superseded
from offloader.files.editor import Editor
from tierlog.cold.backend import Upload
from tierlog.cold.encoder import FileEncoder, TypedColumns
from tierlog.cold.layout import file_name
from tierlog.cold.manifest import ColdFile
from tierlog.errors import TierlogError

Chunks = AsyncGenerator[Iterable[pa.RecordBatch], None]
"""Each chunk is iterated away from the event loop, so a lazy one may do heavy work."""


async def write_files(editor: Editor, chunks: Chunks) -> list[ColdFile]:
    """As a rule one file, and none without rows. Nobody reads them until they are committed."""
    context = editor.context
    await editor.prepare()
    typed = await context.typing.converter(editor.topic) if context.typing else None
    files: list[ColdFile] = []
    draft = _Draft(editor, typed)
    try:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                rows = iter(chunk)
                while await draft.fill(rows):
                    if draft.size_bytes >= 2 * context.config.file_bytes:
                        files += await draft.finish()
                        draft = _Draft(editor, typed)
                    else:
                        await draft.send_part()
        files += await draft.finish()
        if context.typing and typed:
            await context.typing.note_written(editor.topic, typed)
        return files
    except TierlogError:
        await draft.abandon()
        raise


class _Draft:
    def __init__(self, editor: Editor, typed: TypedColumns | None) -> None:
        self._context = editor.context
        self._partition = editor.partition
        self._encoder = FileEncoder(
            self._context.config.row_group_bytes, typed, editor.topic.settings.indexes_keys
        )
        self._id = self._context.runtime.new_id()
        self._erasable = editor.topic.settings.indexes_keys
        self._is_swept = editor.is_swept
        self._upload: Upload | None = None
        self._receipts: list[str] = []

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
            if self._encoder.ready_bytes >= self._context.config.part_bytes:
                return True
        return False

    async def send_part(self) -> Upload:
        objects = self._context.objects
        if self._upload is None:
            self._upload = await objects.start_upload(self._partition.file_key(self._name))
            if self._erasable:
                await self._check_unswept()
        number = len(self._receipts) + 1
        self._receipts.append(await objects.put_part(self._upload, number, self._encoder.take()))
        return self._upload

    async def finish(self) -> list[ColdFile]:
        if self._encoder.first_offset is None:
            return []
        objects = self._context.objects
        file = await self._context.runtime.blocking(self._encoder.finish, self._name)
        if self._upload is None and not self._erasable:
            await objects.put(self._partition.file_key(file.name), self._encoder.take())
        else:
            await objects.finish_upload(await self.send_part(), self._receipts)
        return [file]

    async def _check_unswept(self) -> None:
        """Else a writer that slept through an erasure would put the key back in the bucket.

        The erasure aborts an upload that began before its raise, and any other stops here. Nothing
        could stop a plain PUT.
        """
        if await self._is_swept():
            raise Superseded("the partition was swept while a file was being made")

    async def abandon(self) -> None:
        """The sweep would do it too, but only after many more attempts had piled up."""
        if self._upload:
            with contextlib.suppress(TierlogError):
                await self._context.objects.abort_upload(self._upload)
