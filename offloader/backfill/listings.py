"""The lists of a backfill's files: the driver's, and the checked copies that Spark cannot write."""

from collections.abc import Sequence

from metadata.topics.backfills import Backfill
from metadata.topics.topic import Topic
from offloader.context import Context
from tierlog.cold.backend import MissingObject
from tierlog.cold.backfills import LISTING_BYTES_MAX, Listing, Staging
from tierlog.cold.documents import decode_document, encode_document, fetch_document
from tierlog.cold.manifest import ColdFile
from tierlog.errors import Invalid


class Unfit(Invalid):
    """The backfill is to be aborted."""


class Listings:
    def __init__(self, context: Context, topic: Topic, backfill: Backfill) -> None:
        self._objects = context.objects
        self._blocking = context.runtime.blocking
        self._staging = Staging(topic.namespace, topic.id, backfill.id)

    async def submitted(self, number: int) -> Sequence[ColdFile]:
        key = self._staging.listing_key(number)
        data = await self._objects.get_range(key, 0, LISTING_BYTES_MAX + 1)
        if len(data) > LISTING_BYTES_MAX:
            raise Unfit(
                f"the list of partition {number}'s files has more than {LISTING_BYTES_MAX} bytes: "
                "load the rows in several backfills"
            )
        url = self._objects.url_of(key)
        return (await self._blocking(decode_document, data, Listing, url)).files

    async def keep_checked(self, number: int, files: Sequence[ColdFile]) -> None:
        """The first copy stays, so that all offloaders publish the same files."""
        data = await self._blocking(encode_document, Listing(files=tuple(files)))
        key = self._staging.checked_key(number)
        if await self._objects.put_if(key, data, None) is None:
            await self.checked(number)  # A rival's write may have been refused as well.

    async def checked(self, number: int) -> Sequence[ColdFile]:
        key = self._staging.checked_key(number)
        if (found := await fetch_document(self._objects, key, Listing)) is None:
            raise MissingObject(f"{self._objects.url_of(key)} is missing")
        return found.document.files
