"""A searched list, a page at a time. Pages begin after a name, so a change skips nothing."""

import heapq
from collections.abc import Iterable
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from tierlog.api.messages import Request

NAMES_PER_PAGE = 50


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T")
Other = TypeVar("Other")
Item = TypeVar("Item", bound=Named)


class SearchQuery(Request, frozen=True, kw_only=True):
    search: str = ""

    def finds(self, *names: str) -> bool:
        wanted = self.search.strip().lower()
        return any(wanted in name.lower() for name in names)


class ListQuery(SearchQuery, frozen=True, kw_only=True):
    after: str = ""


class Listing(Struct, Generic[T], frozen=True):
    """`previous` and `next` are the `after` of those pages, if there are any."""

    rows: list[T]
    matches: int
    previous: str | None
    next: str | None

    def with_rows(self, rows: list[Other]) -> "Listing[Other]":
        return Listing(rows, self.matches, self.previous, self.next)


def page_by_name(items: Iterable[Item], query: ListQuery) -> Listing[Item]:
    found = [item for item in items if query.finds(item.name)]
    later = [item for item in found if item.name > query.after]
    rows = heapq.nsmallest(NAMES_PER_PAGE, later, key=attrgetter("name"))
    passed = heapq.nlargest(NAMES_PER_PAGE + 1, (i.name for i in found if i.name <= query.after))
    previous = passed[-1] if len(passed) > NAMES_PER_PAGE else "" if passed else None
    return Listing(rows, len(found), previous, rows[-1].name if len(later) > len(rows) else None)
