"""Making recorders from an application's environment."""

from typing import TypeVar

from eventsourcing.persistence import (
    AggregateRecorder,
    ApplicationRecorder,
    InfrastructureFactory,
    ProcessRecorder,
)
from eventsourcing.utils import Environment, EnvType, resolve_topic, strtobool

from tierlog.eventsourcing.datastore import Datastore
from tierlog.eventsourcing.recorders import (
    TierlogAggregateRecorder,
    TierlogApplicationRecorder,
    TierlogProcessRecorder,
    TierlogRecorder,
    TierlogTrackingRecorder,
)

R = TypeVar("R", bound=TierlogRecorder)


class Factory(InfrastructureFactory[TierlogTrackingRecorder]):
    def __init__(self, env: Environment | EnvType | None) -> None:
        super().__init__(env)
        setting = self.env.get
        self._prefix = setting("TIERLOG_TOPIC_PREFIX", "") + (self.env.name.lower() or "stored")
        text = setting("TIERLOG_RETRY_SECONDS") or "60"
        try:
            retry_seconds = float(text)
        except ValueError:
            raise OSError(f"TIERLOG_RETRY_SECONDS takes a number, not {text!r}") from None
        self.datastore = Datastore(
            setting("TIERLOG_URL") or None,
            namespace=setting("TIERLOG_NAMESPACE"),
            token=setting("TIERLOG_TOKEN"),
            ca_file=setting("TIERLOG_CA_FILE"),
            retry_seconds=retry_seconds,
        )

    def aggregate_recorder(self, purpose: str = "events") -> AggregateRecorder:
        return self._recorder(TierlogAggregateRecorder, purpose)

    def application_recorder(self) -> ApplicationRecorder:
        kind = self._chosen(self.APPLICATION_RECORDER_TOPIC, TierlogApplicationRecorder)
        return self._recorder(kind, "events")

    def tracking_recorder(
        self, tracking_recorder_class: type[TierlogTrackingRecorder] | None = None
    ) -> TierlogTrackingRecorder:
        kind = self._chosen(self.TRACKING_RECORDER_TOPIC, TierlogTrackingRecorder)
        return self._recorder(tracking_recorder_class or kind, "tracking")

    def process_recorder(self) -> ProcessRecorder:
        kind = self._chosen(self.PROCESS_RECORDER_TOPIC, TierlogProcessRecorder)
        return self._recorder(kind, "events")

    def close(self) -> None:
        self.datastore.close()

    def _chosen(self, setting: str, usual: type[R]) -> type[R]:
        if not (name := self.env.get(setting)):
            return usual
        kind = resolve_topic(name)
        if isinstance(kind, type) and issubclass(kind, usual):
            return kind
        raise OSError(f"{setting} must name a subclass of {usual.__name__}, and {name!r} is none")

    def _recorder(self, kind: type[R], purpose: str) -> R:
        recorder = kind(self.datastore, f"{self._prefix}-{purpose}")
        recorder.prepare_topic(strtobool(self.env.get("CREATE_TABLE") or "yes"))
        return recorder
