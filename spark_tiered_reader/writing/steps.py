"""What the driver and its tasks ask of the coordinator, about one batch."""

import contextlib
from dataclasses import dataclass

from spark_tiered_reader.broker import RETRY_SECONDS, BrokerTopic, Target
from tierlog.api.writers import AbortAttempts, AttemptId, Step, Turn, WriterReply, WriterStep
from tierlog.client.session import ATTEMPT_SECONDS
from tierlog.errors import TierlogError

DIGEST = "digest"
"""The column with a hash of each row."""


@dataclass(frozen=True, slots=True)
class Steps:
    broker: BrokerTopic
    target: Target
    writer: str
    turn: Turn

    def take(self, step: Step, retry_seconds: float = RETRY_SECONDS) -> WriterReply:
        return self.broker.connection.call(
            "POST",
            f"{self.broker.path}/writers",
            WriterReply,
            body=WriterStep(writer=self.writer, turn=self.turn, step=step),
            topic_id=self.target.topic_id,
            seconds=ATTEMPT_SECONDS,
            retry_seconds=retry_seconds,
        )

    def try_to_abort(self, attempt: AttemptId | None = None) -> None:
        """It frees the readers sooner. Without it the attempts are aborted all the same."""
        with contextlib.suppress(TierlogError):
            self.take(AbortAttempts(attempt=attempt), retry_seconds=0)
