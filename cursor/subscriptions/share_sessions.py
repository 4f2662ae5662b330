"""Share sessions: which of a broker's partitions each member fetches, and its requests' order."""

from collections.abc import Iterable
from typing import NamedTuple

from cursor.by_tenant import ByTenant
from cursor.subscriptions.errors import NoShareSession, ShareSessionsFull, WrongSessionEpoch
from tierlog.errors import Invalid
from tierlog.names import PartitionId

OPENS, CLOSES = 0, -1
"""Epochs that stand for a wish."""
SESSIONS_MAX = 10_000
"""Of one tenant on one broker."""
SESSIONS_PER_CONNECTION_MAX = 16
SESSION_PARTITIONS_MAX = 10_000
_EPOCH_MAX = 2**31 - 1


class SessionKey(NamedTuple):
    namespace: str
    group: str
    member: str


class ShareSession:
    def __init__(self, key: SessionKey, connection: int) -> None:
        self.key = key
        self.connection = connection
        """The one that opened it, and whose end closes it."""
        self.epoch = 1
        """Of the next request."""
        self.closed = False
        self.fetched: dict[PartitionId, None] = {}
        self.attached: dict[PartitionId, str] = {}
        """Where the member is a consumer, with the subscription's id."""

    def update(self, added: Iterable[PartitionId], forgotten: Iterable[PartitionId]) -> None:
        fetched = self.fetched | dict.fromkeys(added)
        for partition in forgotten:
            fetched.pop(partition, None)
        if len(fetched) > SESSION_PARTITIONS_MAX:
            raise Invalid(f"a share session has at most {SESSION_PARTITIONS_MAX} partitions")
        self.fetched = fetched

    def served(self, partition: PartitionId) -> None:
        """It goes to the back, so that a busy partition starves no other."""
        if partition in self.fetched:
            self.fetched[partition] = self.fetched.pop(partition)


class ShareSessions:
    def __init__(self) -> None:
        self._by_key: ByTenant[SessionKey, ShareSession] = ByTenant()
        self._by_connection: dict[int, dict[SessionKey, ShareSession]] = {}

    def open(self, key: SessionKey, connection: int) -> ShareSession:
        """A member that opens its session again keeps its locks."""
        old, beside = self._by_key.get(key), self._by_connection.get(connection, {})
        if key not in beside and len(beside) >= SESSIONS_PER_CONNECTION_MAX:
            raise ShareSessionsFull(
                f"a connection has at most {SESSIONS_PER_CONNECTION_MAX} share sessions"
            )
        if old is None and self._by_key.count_beside(key) >= SESSIONS_MAX:
            raise ShareSessionsFull(f"a tenant has at most {SESSIONS_MAX} share sessions here")
        session = ShareSession(key, connection)
        if old:
            self.close(old)
            session.attached, old.attached = old.attached, {}
        self._by_key[key] = self._by_connection.setdefault(connection, {})[key] = session
        return session

    def resume(self, key: SessionKey, epoch: int) -> ShareSession:
        if epoch == OPENS:
            raise WrongSessionEpoch("only a fetch without acknowledgements opens a share session")
        if (session := self._by_key.get(key)) is None:
            raise NoShareSession("the member has no share session on this broker")
        if epoch not in (CLOSES, session.epoch):
            raise WrongSessionEpoch(f"the share session's epoch is {session.epoch}, not {epoch}")
        session.epoch = session.epoch % _EPOCH_MAX + 1
        return session

    def of_connection(self, connection: int) -> list[ShareSession]:
        return list(self._by_connection.get(connection, {}).values())

    def close(self, session: ShareSession) -> None:
        if not session.closed:
            session.closed = True
            del self._by_key[session.key]
            del (beside := self._by_connection[session.connection])[session.key]
            if not beside:
                del self._by_connection[session.connection]
