"""The pages of a manifest: a tree over its files, of which a search opens only what it needs.

A page has the bounds and sums that a file has, so one test serves for both. It must be true of a
page if it is true of any file below.
"""

import itertools
from collections.abc import Awaitable, Callable, Iterable, Sequence

from tierlog import formats
from tierlog.cold.backend import MissingObject
from tierlog.cold.documents import S, fetch_document
from tierlog.cold.layout import ColdPartition
from tierlog.cold.manifest import ColdFile, Listed, Page
from tierlog.cold.objects import ObjectStore

Wanted = Callable[[Listed], bool]
OpenPage = Callable[[Page], Awaitable[Sequence[Listed]]]


class PageContents(formats.Stored, frozen=True, kw_only=True):
    format: int = 2
    files: tuple[Listed, ...]


def level_of(listed: Listed) -> int:
    return listed.level if isinstance(listed, Page) else 0


def describe_page(name: str, files: Sequence[Listed]) -> Page:
    def known(numbers: Iterable[int | None]) -> list[int]:
        return [number for number in numbers if number is not None]

    pages = [each for each in files if isinstance(each, Page)]
    pairs = (max(a.size_bytes, b.size_bytes) for a, b in itertools.pairwise(files))
    neighbours = known(page.neighbours_bytes for page in pages) if pages else pairs
    return Page(
        name=name,
        level=level_of(files[0]) + 1,
        first_offset=files[0].first_offset,
        end_offset=files[-1].end_offset,
        file_count=sum(each.file_count for each in files),
        rows=sum(each.rows for each in files),
        size_bytes=sum(each.size_bytes for each in files),
        tombstones=sum(each.tombstones for each in files),
        min_timestamp_ms=min(known(each.min_timestamp_ms for each in files), default=None),
        max_timestamp_ms=max(known(each.max_timestamp_ms for each in files), default=None),
        has_undated=any(each.has_undated for each in files),
        min_arrival_ms=min(each.min_arrival_ms for each in files),
        max_arrival_ms=max(each.max_arrival_ms for each in files),
        schema_version=max(each.schema_version for each in files),
        trusted_version=min(each.trusted_version for each in files),
        neighbours_bytes=min(neighbours, default=None),
    )


async def fetch_named(
    objects: ObjectStore, partition: ColdPartition, name: str, kind: type[S]
) -> S:
    """An object that a manifest names. Raises MissingObject."""
    key = partition.file_key(name)
    if found := await fetch_document(objects, key, kind):
        return found.document
    raise MissingObject(f"{objects.url_of(key)} is missing")


async def fetch_page(
    objects: ObjectStore, partition: ColdPartition, page: Page
) -> tuple[Listed, ...]:
    return (await fetch_named(objects, partition, page.name, PageContents)).files


async def find_files(
    files: Sequence[Listed],
    open_page: OpenPage,
    wanted: Wanted = lambda _: True,
    limit: int = 2**62,
    backwards: bool = False,
) -> list[ColdFile]:
    found: list[ColdFile] = []
    for each in filter(wanted, reversed(files) if backwards else files):
        if isinstance(each, Page):
            below = await open_page(each)
            found += await find_files(below, open_page, wanted, limit - len(found), backwards)
        else:
            found.append(each)
        if len(found) >= limit:
            break
    return found


async def opened_at(files: Sequence[Listed], open_page: OpenPage, offset: int) -> list[Listed]:
    """The same list, with the first file that has a row from `offset` on in place of its pages."""
    opened = list(files)
    while True:
        at = next((n for n, each in enumerate(opened) if each.end_offset > offset), len(opened))
        if at == len(opened) or not isinstance(page := opened[at], Page):
            return opened
        opened[at : at + 1] = await open_page(page)


def overlaps(listed: Listed, first_offset: int, end_offset: int) -> bool:
    return listed.first_offset < end_offset and first_offset < listed.end_offset
