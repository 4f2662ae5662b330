"""The library's recorders. Each stands on one topic, and blocks its caller."""

from collections.abc import Sequence
from typing import Any, ClassVar
from uuid import UUID

from eventsourcing.persistence import (
    AggregateRecorder,
    ApplicationRecorder,
    Notification,
    ProcessRecorder,
    StoredEvent,
    Subscription,
    Tracking,
    TrackingRecorder,
)

from tierlog.eventsourcing.datastore import Datastore
from tierlog.eventsourcing.log import EventLog
from tierlog.eventsourcing.subscription import TierlogSubscription


class TierlogRecorder:
    _is_ordered: ClassVar[bool] = True

    def __init__(self, datastore: Datastore, topic: str) -> None:
        self.datastore = datastore
        self.topic = topic
        self._log = EventLog(datastore.client, topic)

    def prepare_topic(self, create: bool = True) -> None:
        """Create it if it is missing, and check that its settings suit this recorder."""
        self.datastore.run(self.datastore.client.prepare(self.topic, create, self._is_ordered))


class TierlogAggregateRecorder(TierlogRecorder, AggregateRecorder):
    """Its topic may have any number of partitions."""

    _is_ordered = False

    def insert_events(
        self, stored_events: Sequence[StoredEvent], **kwargs: Any
    ) -> Sequence[int] | None:
        self.datastore.run(self._log.insert(stored_events, None))
        return None

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        return self.datastore.run(self._log.select(originator_id, gt, lte, desc, limit))


class TierlogApplicationRecorder(TierlogAggregateRecorder, ApplicationRecorder):
    """Its topic has one partition, whose order is that of the notifications."""

    _is_ordered = True

    def insert_events(
        self, stored_events: Sequence[StoredEvent], **kwargs: Any
    ) -> Sequence[int] | None:
        return self.datastore.run(self._log.insert(stored_events, None))

    def select_notifications(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> Sequence[Notification]:
        after = None if start is None else max(0, start - inclusive_of_start)
        return self.datastore.run(self._log.notifications(after, limit, stop, topics))

    def max_notification_id(self) -> int | None:
        return self.datastore.run(self._log.last_notification_id())

    def subscribe(
        self, gt: int | None = None, topics: Sequence[str] = ()
    ) -> Subscription[ApplicationRecorder]:
        return TierlogSubscription(self, self.datastore, self._log, gt, topics)


class TierlogTrackingRecorder(TierlogRecorder, TrackingRecorder):
    def insert_tracking(self, tracking: Tracking) -> None:
        self.datastore.run(self._log.insert([], tracking))

    def max_tracking_id(self, application_name: str) -> int | None:
        return self.datastore.run(self._log.tracked_id(application_name))


class TierlogProcessRecorder(TierlogTrackingRecorder, TierlogApplicationRecorder, ProcessRecorder):
    def insert_events(
        self, stored_events: Sequence[StoredEvent], **kwargs: Any
    ) -> Sequence[int] | None:
        return self.datastore.run(self._log.insert(stored_events, kwargs.get("tracking")))
