"""A persistence module for the `eventsourcing` library: set PERSISTENCE_MODULE to its name."""

from tierlog.eventsourcing.datastore import Datastore
from tierlog.eventsourcing.factory import Factory
from tierlog.eventsourcing.recorders import (
    TierlogAggregateRecorder,
    TierlogApplicationRecorder,
    TierlogProcessRecorder,
    TierlogTrackingRecorder,
)

__all__ = [
    "Datastore",
    "Factory",
    "TierlogAggregateRecorder",
    "TierlogApplicationRecorder",
    "TierlogProcessRecorder",
    "TierlogTrackingRecorder",
]
