"""tierlog: an event log that keeps its history as Parquet in S3.

Each public name is imported on first use, since every server imports this package too.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tierlog.api.erasures import Erasure
    from tierlog.api.errors import PartlyStored, QuotaExceeded, Throttled
    from tierlog.api.events import NO_EVENTS, VersionConflict
    from tierlog.api.key_index import KeyIndex
    from tierlog.api.messages import Position
    from tierlog.client.async_client import AsyncClient
    from tierlog.client.blocking_subscription import Subscription
    from tierlog.client.client import Client
    from tierlog.client.message import Message
    from tierlog.client.records import NewRecord, Record
    from tierlog.client.subscription import AsyncSubscription
    from tierlog.errors import (
        AlreadyExists,
        Forbidden,
        Invalid,
        NotFound,
        OffsetOutOfRange,
        OutcomeUnknown,
        TierlogError,
        Unauthenticated,
        Unavailable,
    )

__all__ = [
    "NO_EVENTS",
    "AlreadyExists",
    "AsyncClient",
    "AsyncSubscription",
    "Client",
    "Erasure",
    "Forbidden",
    "Invalid",
    "KeyIndex",
    "Message",
    "NewRecord",
    "NotFound",
    "OffsetOutOfRange",
    "OutcomeUnknown",
    "PartlyStored",
    "Position",
    "QuotaExceeded",
    "Record",
    "Subscription",
    "Throttled",
    "TierlogError",
    "Unauthenticated",
    "Unavailable",
    "VersionConflict",
]

_HOMES = {
    "AsyncClient": "client.async_client",
    "AsyncSubscription": "client.subscription",
    "Client": "client.client",
    "Erasure": "api.erasures",
    "KeyIndex": "api.key_index",
    "Message": "client.message",
    "NO_EVENTS": "api.events",
    "NewRecord": "client.records",
    "PartlyStored": "api.errors",
    "Position": "api.messages",
    "QuotaExceeded": "api.errors",
    "Record": "client.records",
    "Subscription": "client.blocking_subscription",
    "Throttled": "api.errors",
    "VersionConflict": "api.events",
}
"""Of the names that are not in `errors`."""

if not TYPE_CHECKING:  # A type checker would let any misspelt name pass.

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'tierlog' has no attribute {name!r}")
        home = importlib.import_module(f"tierlog.{_HOMES.get(name, 'errors')}")
        globals()[name] = getattr(home, name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
