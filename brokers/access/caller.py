"""The one place that decides what a caller may do, whichever protocol asks."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from brokers.access.needs import Needs
from metadata.tenancy.credentials import Credential
from metadata.tenancy.grants import CLUSTER_ADMIN, HeldGrant
from metadata.tenancy.users import ANONYMOUS, User
from tierlog.api.access import CLUSTER, Resource
from tierlog.errors import Forbidden, Unauthenticated
from tierlog.names import DEFAULT_NAMESPACE, NAME_CHARS_MAX
from tierlog.runtime import Clock

_MET_BY = {
    Needs.DESCRIBE: ("produce", "consume", "describe", "create", "admin", "monitor"),
    Needs.PRODUCE: ("produce", "admin"),
    Needs.CONSUME: ("consume", "admin"),
    Needs.CREATE: ("create", "admin"),
    Needs.ADMIN: ("admin",),
    Needs.MONITOR: ("monitor", "admin"),
    Needs.CLUSTER_ADMIN: ("admin",),
}
_NOUNS: dict[Resource, str] = {
    "topics": "topic",
    "groups": "group",
    "transactional_ids": "transactional id",
}


class Caller:
    """One who has shown no credentials."""

    name = ANONYMOUS
    namespace = DEFAULT_NAMESPACE
    """Where its requests go unless they name another."""

    def signed_in(self) -> bool:
        return False

    def grants(self) -> Iterator[HeldGrant]:
        return iter(())

    def may(
        self, needs: Needs, namespace: str = "", name: str | None = None, of: Resource = "topics"
    ) -> bool:
        """Without a name, a grant on some of the namespace is enough."""
        if needs is Needs.NOTHING:
            return True
        if not self.signed_in():
            return False
        if needs is Needs.SIGN_IN:
            return True
        actions, scopes = _MET_BY[needs], (CLUSTER, namespace if needs.in_namespace else "")
        return any(
            grant.action in actions and grant.scope in scopes and grant.covers(of, name)
            for grant in self.grants()
        )

    def payer(self, namespace: str) -> str:
        """Whose memory its request takes: not that of a namespace where it has no business."""
        return namespace if self.may(Needs.DESCRIBE, namespace) else ""

    def require(
        self, needs: Needs, namespace: str = "", name: str | None = None, of: Resource = "topics"
    ) -> None:
        if self.may(needs, namespace, name, of):
            return
        if self.name == ANONYMOUS:
            raise Unauthenticated("this needs credentials, and none were sent")
        if not self.signed_in():
            raise Unauthenticated("the credentials have expired or were revoked")
        what = "any grant" if needs is Needs.DESCRIBE else f"the {needs.value} grant"
        where = f" on namespace {namespace}" if needs.in_namespace else ""
        if where and name is not None and needs is not Needs.ADMIN:
            where = f" on {_NOUNS[of]} {name[:NAME_CHARS_MAX]!r} of namespace {namespace}"
        raise Forbidden(f"user {self.name!r} lacks {what}{where}")


class Anyone(Caller):
    """Whoever calls a broker that has authentication off."""

    def signed_in(self) -> bool:
        return True

    def grants(self) -> Iterator[HeldGrant]:
        return iter((CLUSTER_ADMIN,))

    def may(
        self, needs: Needs, namespace: str = "", name: str | None = None, of: Resource = "topics"
    ) -> bool:
        return True

    def require(
        self, needs: Needs, namespace: str = "", name: str | None = None, of: Resource = "topics"
    ) -> None:
        pass


class Directory(NamedTuple):
    """What holds now."""

    users: Mapping[str, User]
    namespace_id: Callable[[str], str | None]
    clock: Clock
    check_fresh: Callable[[], None]
    """Raises Unavailable if `users` may lack a revocation."""


class Member(Caller):
    """A user, by one credential. Each answer is from the user's present record, so a change
    reaches connections that are open."""

    def __init__(
        self, directory: Directory, user: User, credential: Credential, namespace: str = ""
    ) -> None:
        self.name = user.name
        self.namespace = namespace or user.namespace
        self._directory = directory
        self._user = user
        self._credential: Credential | None = credential

    def signed_in(self) -> bool:
        user = self._directory.users.get(self.name)
        if user is None or self._credential is None:
            return False
        if user is not self._user:
            held = {each.id: each for each in (*user.passwords, *user.tokens)}
            self._user, self._credential = user, held.get(self._credential.id)
        return bool(self._credential and self._credential.holds_at(self._directory.clock.now_ms()))

    def require(
        self, needs: Needs, namespace: str = "", name: str | None = None, of: Resource = "topics"
    ) -> None:
        self._directory.check_fresh()
        super().require(needs, namespace, name, of)

    def grants(self) -> Iterator[HeldGrant]:
        namespace_id = self._directory.namespace_id
        return (grant for grant in self._user.grants if grant.holds(namespace_id))
