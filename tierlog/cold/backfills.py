"""What a backfill keeps in the store, besides its files.

<namespace>/<uuid>/backfills/<id>/open          There for as long as files may be written
<namespace>/<uuid>/backfills/<id>/<partition>   The files that the driver wants published
<namespace>/<uuid>/checked-backfills/<partition>/<id>   The offloader's copy, which it publishes

Spark may write only in the first of these two folders.
"""

import re
from typing import NamedTuple

import msgspec

from tierlog import formats
from tierlog.cold.layout import file_name, topic_prefix
from tierlog.cold.manifest import ColdFile

LISTING_BYTES_MAX = 16 << 20
"""Of one partition. It is enough for about 30,000 files."""
_FILE_NAME = re.compile(r"[0-9]{20}-backfill-([0-9a-f]{32})-[0-9a-f]{32}(\.v[0-9]+)?\.parquet")


class Receipt(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Of a backfill whose files are in all of its partitions' manifests."""

    serial: int
    """Counts the topic's backfills from 1."""
    id: str
    fingerprint: str
    """Of the rows, by which the same load is known again."""
    records: int


class Listing(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    files: tuple[ColdFile, ...] = ()


class Staging(NamedTuple):
    namespace: str
    topic_id: str
    backfill_id: str

    @property
    def open_key(self) -> str:
        return self._key("open")

    def listing_key(self, number: int) -> str:
        return self._key(str(number))

    def checked_key(self, number: int) -> str:
        return f"{checked_prefix(self.namespace, self.topic_id)}{number}/{self.backfill_id}"

    def file_name(self, first_offset: int, fresh_id: str, schema_version: int) -> str:
        return file_name(first_offset, f"backfill-{self.backfill_id}-{fresh_id}", schema_version)

    def _key(self, name: str) -> str:
        return f"{staging_prefix(self.namespace, self.topic_id)}{self.backfill_id}/{name}"


def staging_prefix(namespace: str, topic_id: str) -> str:
    return topic_prefix(namespace, topic_id) + "backfills/"


def checked_prefix(namespace: str, topic_id: str) -> str:
    return topic_prefix(namespace, topic_id) + "checked-backfills/"


def backfill_of(name: str) -> str | None:
    """The id of the backfill that wrote the file, if one did."""
    return match[1] if (match := _FILE_NAME.fullmatch(name)) else None
