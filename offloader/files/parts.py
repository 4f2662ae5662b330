"""Writing an object in parts. All but the last have one size, as Cloudflare R2 demands."""

import contextlib
from collections import deque
from collections.abc import Callable, Sequence

from offloader.context import Superseded
from offloader.files.editor import Editor
from tierlog.cold.backend import Upload
from tierlog.errors import TierlogError


class PartWriter:
    """`name` is asked once there is something to send."""

    def __init__(self, editor: Editor, name: Callable[[], str]) -> None:
        self._editor = editor
        self._objects = editor.context.objects
        self._part_bytes = editor.context.config.part_bytes
        self._name = name
        self._waiting: deque[memoryview] = deque()
        self._waiting_bytes = 0
        self._upload: Upload | None = None
        self._receipts: list[str] = []

    def fits_one_part(self, pieces: Sequence[bytes]) -> bool:
        """Whether these are the whole object, and no larger than a part."""
        is_unused = self._upload is None and not self._waiting
        return is_unused and sum(map(len, pieces)) <= self._part_bytes

    async def write(self, pieces: Sequence[bytes]) -> None:
        self._add(pieces)
        while self._waiting_bytes >= self._part_bytes:
            await self._send_part()

    async def finish(self, pieces: Sequence[bytes]) -> None:
        self._add(pieces)
        while self._waiting_bytes:
            await self._send_part()
        await self._objects.finish_upload(await self._started(), self._receipts)

    async def abandon(self) -> None:
        """The sweep would do it too, but only after many more attempts had piled up."""
        if self._upload:
            with contextlib.suppress(TierlogError):
                await self._objects.abort_upload(self._upload)

    def _key(self) -> str:
        return self._editor.partition.file_key(self._name())

    def _add(self, pieces: Sequence[bytes]) -> None:
        self._waiting += map(memoryview, pieces)
        self._waiting_bytes += sum(map(len, pieces))

    async def _send_part(self) -> None:
        upload, pieces, room = await self._started(), [], self._part_bytes
        while self._waiting and room:
            piece = self._waiting.popleft()
            if len(piece) > room:
                self._waiting.appendleft(piece[room:])
            pieces.append(piece[:room])
            room -= len(pieces[-1])
        self._waiting_bytes -= self._part_bytes - room
        number = len(self._receipts) + 1
        self._receipts.append(await self._objects.put_part(upload, number, b"".join(pieces)))

    async def _started(self) -> Upload:
        """A writer that slept through an erasure must not put the key back in the bucket.

        The erasure aborts an upload that began before its raise, and any other stops here.
        """
        if self._upload is None:
            self._upload = await self._objects.start_upload(self._key())
            if await self._editor.is_swept():
                raise Superseded("the partition was swept while a file was being made")
        return self._upload
