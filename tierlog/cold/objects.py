"""The object store as the servers use it: a backend whose calls run away from the event loop."""

from collections.abc import Sequence
from pathlib import Path

from tierlog.cold.backend import Backend, OldVersion, UnusableStore, Upload, Versioned
from tierlog.cold.folder import FolderBackend
from tierlog.runtime import Blocking

REQUESTS_MAX = 16


class ObjectStore:
    """Each call is that of `Backend`, with the same promises."""

    def __init__(self, backend: Backend, blocking: Blocking) -> None:
        self.url = backend.url
        self.location = backend.location
        self._backend = backend
        self._blocking = blocking

    def url_of(self, key: str) -> str:
        return f"{self.url}/{key}"

    async def is_at(self, locations: Sequence[str]) -> bool:
        if self.location in locations:
            return True
        return await self._blocking(self._backend.is_at, locations)

    async def get(self, key: str, known_version: str = "") -> Versioned | None:
        return await self._blocking(self._backend.get, key, known_version)

    async def get_range(self, key: str, start: int, length: int) -> bytes:
        return await self._blocking(self._backend.get_range, key, start, length)

    async def put(self, key: str, data: bytes) -> None:
        await self._blocking(self._backend.put, key, data)

    async def put_if(self, key: str, data: bytes, version: str | None) -> str | None:
        return await self._blocking(self._backend.put_if, key, data, version)

    async def start_upload(self, key: str) -> Upload:
        return await self._blocking(self._backend.start_upload, key)

    async def put_part(self, upload: Upload, number: int, data: bytes) -> str:
        return await self._blocking(self._backend.put_part, upload, number, data)

    async def finish_upload(self, upload: Upload, receipts: Sequence[str]) -> None:
        await self._blocking(self._backend.finish_upload, upload, receipts)

    async def abort_upload(self, upload: Upload) -> None:
        await self._blocking(self._backend.abort_upload, upload)

    async def list_uploads(self, prefix: str) -> list[Upload]:
        return await self._blocking(self._backend.list_uploads, prefix)

    async def list_keys(self, prefix: str) -> list[str]:
        return await self._blocking(self._backend.list_keys, prefix)

    async def list_range(self, prefix: str, first_name: str, end_name: str) -> list[str]:
        return await self._blocking(self._backend.list_range, prefix, first_name, end_name)

    async def list_folders(self, prefix: str) -> list[str]:
        return await self._blocking(self._backend.list_folders, prefix)

    async def delete(self, keys: Sequence[str]) -> None:
        await self._blocking(self._backend.delete, keys)

    async def list_deleted(self, prefix: str) -> list[OldVersion]:
        return await self._blocking(self._backend.list_deleted, prefix)

    async def destroy(self, versions: Sequence[OldVersion]) -> None:
        await self._blocking(self._backend.destroy, versions)


def open_backend(url: str) -> Backend:
    """`url` is s3://bucket/prefix or a folder. Nothing is read or written yet."""
    if url.startswith("s3://"):
        from tierlog.cold.s3 import S3Backend  # botocore takes a third of a second to import.

        return S3Backend(url, REQUESTS_MAX)
    path = url.removeprefix("file://")
    if not path or "://" in path:
        raise UnusableStore(f"{url!r} is no store: give s3://bucket/prefix or a folder")
    return FolderBackend(Path(path))


def open_objects(url: str) -> ObjectStore:
    """With threads of its own, so that a hung store holds up nothing else."""
    from tierlog.runtime.threads import Threads

    return ObjectStore(open_backend(url), Threads(REQUESTS_MAX))
