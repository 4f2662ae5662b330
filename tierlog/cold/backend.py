"""What a place that holds objects must do: a folder, or a prefix in an S3 bucket.

Every call blocks, and is bounded in time. A call raises Unavailable if it surely changed nothing,
and OutcomeUnknown otherwise. Keys are relative to the store's root, and a prefix ends with "/".
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from tierlog.errors import Corrupt, Invalid


class MissingObject(Corrupt):
    code = "missing_object"


class DamagedObject(Corrupt):
    """Of which there is no other copy to try."""


class UnusableStore(Invalid):
    code = "unusable_store"


class Versioned(NamedTuple):
    data: bytes
    version: str
    """Derived from the content, so a record that must never repeat one carries a counter."""


class Upload(NamedTuple):
    """An object that is being written in parts. Nobody sees it until it is finished."""

    key: str
    id: str
    has_crc32c: bool = False
    """The store has agreed to check each part by that checksum."""


class OldVersion(NamedTuple):
    """What a versioned bucket keeps of a deleted object."""

    key: str
    id: str


class Backend(Protocol):
    @property
    def url(self) -> str:
        """Of the root, with no "/" at its end."""

    @property
    def location(self) -> str:
        """Like `url`, but with the endpoint, or with every link resolved."""

    def is_at(self, locations: Sequence[str]) -> bool:
        """Whether one of them plainly is this store. Another may still lead to it."""

    def get(self, key: str, known_version: str = "") -> Versioned | None:
        """None if absent. The data is left out if the object still has `known_version`."""

    def get_range(self, key: str, start: int, length: int) -> bytes:
        """Shorter if the object ends early. Raises MissingObject."""

    def put(self, key: str, data: bytes) -> None: ...

    def put_if(self, key: str, data: bytes, version: str | None) -> str | None:
        """Write if the object has `version` (None: is absent). The new version, or else None."""

    def start_upload(self, key: str) -> Upload: ...

    def put_part(self, upload: Upload, number: int, data: bytes) -> str:
        """Parts go one after another, numbered from 1. Returns a receipt."""

    def finish_upload(self, upload: Upload, receipts: Sequence[str]) -> None: ...

    def abort_upload(self, upload: Upload) -> None:
        """An unknown upload is no error."""

    def list_uploads(self, prefix: str) -> list[Upload]: ...

    def list_keys(self, prefix: str) -> list[str]:
        """At any depth, in order. A plug counts as deleted, here and in the other lists."""

    def list_range(self, prefix: str, first_name: str, end_name: str) -> list[str]:
        """The keys whose rest lies between the two, in order."""

    def list_folders(self, prefix: str) -> list[str]:
        """The names one level below the prefix, in order."""

    def delete(self, keys: Sequence[str]) -> None:
        """An absent key is no error."""

    def list_deleted(self, prefix: str) -> list[OldVersion]:
        """Every version of each deleted object, with the markers of the deletions last."""

    def destroy(self, versions: Sequence[OldVersion]) -> None:
        """For good. An absent version is no error."""
