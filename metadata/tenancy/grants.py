"""Grants, as a user's record holds them."""

from collections.abc import Callable

from msgspec import UNSET, Struct, UnsetType

from tierlog.api.access import ALL, CLUSTER, NONE, RESOURCES, Action, Grant, Resource
from tierlog.errors import Invalid
from tierlog.names import NAME_CHARS_MAX, check_name, check_namespace

_FORMAT_1_ACTIONS = ("produce", "consume", "admin", "monitor")


class HeldGrant(Struct, frozen=True):
    action: Action
    scope: str
    topics: str = ALL
    namespace_id: str = ""
    """So that a namespace which takes a deleted one's name inherits no grant."""
    groups: str | UnsetType = UNSET
    transactional_ids: str | UnsetType = UNSET
    """These two are left out unless they narrow the grant, since format 1 lacks them."""

    @classmethod
    def of(cls, grant: Grant, namespace_id: str = "") -> "HeldGrant":
        groups, ids = (UNSET if it == ALL else it for it in (grant.groups, grant.transactional_ids))
        return cls(grant.action, grant.scope, grant.topics, namespace_id, groups, ids)

    @property
    def stated(self) -> Grant:
        return Grant(
            action=self.action,
            scope=self.scope,
            topics=self.topics,
            groups=self.groups,
            transactional_ids=self.transactional_ids,
        )

    def holds(self, namespace_id: Callable[[str], str | None]) -> bool:
        return self.scope == CLUSTER or self.namespace_id == namespace_id(self.scope)

    def covers(self, resource: Resource, name: str | None) -> bool:
        """Without a name, some topics are enough. For the other resources the action is, so that
        one who may have no group gets an empty list of them."""
        if resource not in RESOURCES[self.action]:
            return False
        pattern: str | UnsetType = getattr(self, resource)
        if name is None:
            return resource != "topics" or pattern != NONE
        if pattern is UNSET:
            return True
        if pattern.endswith(ALL):
            return name.startswith(pattern[:-1])
        return name == pattern != NONE

    def least_format(self) -> int:
        is_old = self.groups is UNSET and self.transactional_ids is UNSET and self.topics != NONE
        return 1 if is_old and self.action in _FORMAT_1_ACTIONS else 2


CLUSTER_ADMIN = HeldGrant("admin", CLUSTER)


def check_grant(grant: Grant) -> None:
    if grant.scope != CLUSTER:
        check_namespace(grant.scope)
        if grant.action == "monitor":
            raise Invalid("monitor is granted on the whole cluster, and not on a namespace")
    for resource in RESOURCES["admin"]:
        if (pattern := grant.pattern(resource)) != ALL:
            _check_narrowing(grant, resource, pattern)
    if all(grant.pattern(resource) == NONE for resource in RESOURCES[grant.action]):
        raise Invalid("this grant would allow nothing")


def _check_narrowing(grant: Grant, resource: Resource, pattern: str) -> None:
    words = resource.replace("_", " ")
    if resource == "topics" and pattern != NONE:
        check_name(pattern.removesuffix(ALL))
    elif len(pattern.removesuffix(ALL)) > NAME_CHARS_MAX or not pattern.isprintable():
        raise Invalid(f"a grant names {words} by at most {NAME_CHARS_MAX} printable characters")
    if grant.action in ("admin", "monitor") or grant.scope == CLUSTER:
        raise Invalid(
            "only produce, consume, describe and create in one namespace can be narrowed to "
            + words
        )
    if resource not in RESOURCES[grant.action]:
        raise Invalid(f"{grant.action} gives nothing on {words}, so it cannot be narrowed to some")
