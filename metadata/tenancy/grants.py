"""Grants, as a user's record holds them."""

from collections.abc import Callable

from msgspec import Struct

from tierlog.api.access import ALL_TOPICS, CLUSTER, Action, Grant
from tierlog.errors import Invalid
from tierlog.names import check_name, check_namespace


class HeldGrant(Struct, frozen=True):
    action: Action
    scope: str
    topics: str = ALL_TOPICS
    namespace_id: str = ""
    """So that a namespace which takes a deleted one's name inherits no grant."""

    @property
    def stated(self) -> Grant:
        return Grant(action=self.action, scope=self.scope, topics=self.topics)

    def holds(self, namespace_id: Callable[[str], str | None]) -> bool:
        return self.scope == CLUSTER or self.namespace_id == namespace_id(self.scope)

    def covers_topic(self, name: str) -> bool:
        if self.topics.endswith(ALL_TOPICS):
            return name.startswith(self.topics[:-1])
        return name == self.topics


CLUSTER_ADMIN = HeldGrant("admin", CLUSTER)


def check_grant(grant: Grant) -> None:
    if grant.scope != CLUSTER:
        check_namespace(grant.scope)
        if grant.action == "monitor":
            raise Invalid("monitor is granted on the whole cluster, and not on a namespace")
    if grant.topics != ALL_TOPICS:
        check_name(grant.topics.removesuffix(ALL_TOPICS))
        if grant.action not in ("produce", "consume") or grant.scope == CLUSTER:
            raise Invalid("only produce and consume in one namespace can be narrowed to topics")
