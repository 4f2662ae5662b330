"""The driver's requests about one backfill. Each may be repeated, and may go to any broker."""

import contextlib
import copy
import threading
import time
import uuid
from collections.abc import Iterator

import msgspec

from spark_tiered_reader.broker import RETRY_SECONDS, BrokerTopic
from tierlog.api.backfills import (
    GIVEN_UP,
    HEARTBEAT_SECONDS,
    Backfill,
    BackfillAborted,
    BackfillCommit,
    NewBackfill,
)
from tierlog.errors import OutcomeUnknown, TierlogError

COMMIT_SECONDS_MAX = 6 * 3600
_ABORT_SECONDS_MAX = 10


class Requests:
    def __init__(self, broker: BrokerTopic, topic_id: str) -> None:
        self._connection = broker.connection
        self._topic_id = topic_id
        self._id = uuid.uuid4().hex
        self._all = f"{broker.path}/backfills"
        self._own = f"{self._all}/{self._id}"

    def begin(self, append: bool, fingerprint: str | None) -> Backfill:
        new = NewBackfill(id=self._id, append=append, fingerprint=fingerprint)
        return self._call("POST", self._all, new, RETRY_SECONDS)

    @contextlib.contextmanager
    def kept_open(self) -> Iterator[None]:
        """A failure aborts it. If the cluster has done so first, the error gives that reason."""
        ended = threading.Event()
        threading.Thread(target=self._beat, args=[ended], name="tierlog-beat", daemon=True).start()
        try:
            yield
        except BaseException as error:
            found = self._abort()
            if found and found.state == "aborted" and isinstance(error, Exception):
                if isinstance(error, OutcomeUnknown):
                    raise _aborted(str(error.__cause__ or error)) from error
                if found.problem != GIVEN_UP and not isinstance(error, BackfillAborted):
                    raise _aborted(found.problem) from error
            raise
        finally:
            ended.set()

    def commit(self, commit: BackfillCommit) -> Backfill:
        deadline = time.perf_counter() + COMMIT_SECONDS_MAX
        while time.perf_counter() < deadline:
            try:
                found = self._call("POST", f"{self._own}/commit", commit, RETRY_SECONDS)
            except TierlogError as error:
                raise _in_doubt(str(error)) from error
            if found.state == "aborted":
                raise _aborted(found.problem)
            if found.state == "done":
                return found
        raise _in_doubt("see `tierlog status`")

    def _abort(self) -> Backfill | None:
        """None if no broker tells. The cluster then gives it up by itself, unless it commits."""
        with contextlib.suppress(TierlogError):
            return self._call("DELETE", self._own, None, _ABORT_SECONDS_MAX)
        return None

    def _beat(self, ended: threading.Event) -> None:
        with copy.copy(self._connection) as connection:
            while not ended.wait(HEARTBEAT_SECONDS):
                with contextlib.suppress(TierlogError):
                    connection.request(
                        "POST",
                        f"{self._own}/heartbeat",
                        seconds=2 * HEARTBEAT_SECONDS,
                        topic_id=self._topic_id,
                        retry_seconds=HEARTBEAT_SECONDS,
                    )

    def _call(
        self, method: str, path: str, body: msgspec.Struct | None, retry_seconds: float
    ) -> Backfill:
        return self._connection.call(
            method, path, Backfill, body=body, topic_id=self._topic_id, retry_seconds=retry_seconds
        )


def _aborted(problem: str) -> BackfillAborted:
    return BackfillAborted(f"nothing was loaded: {problem}")


def _in_doubt(cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(
        f"the backfill may be committed or not ({cause}). Run it again: it loads no row twice"
    )
