"""The client for asyncio. Each base class is one group of its methods."""

from tierlog.client.erasing import Erasing
from tierlog.client.events import Events
from tierlog.client.key_indexing import KeyIndexing
from tierlog.client.producing import Producing
from tierlog.client.reading import Reading
from tierlog.client.subscribing import Subscribing


class AsyncClient(
    Events,
    Producing,
    Reading,
    Erasing,
    KeyIndexing,
    Subscribing,
):
    """A client for any number of tasks on one event loop. Close it, or use `async with`."""
