"""Kafka's ACLs as a view of grants. A grant shows as one ACL for each kind of thing that it names,
and an ACL becomes a grant on that one kind, so it reads back as it was made."""

from collections.abc import AsyncIterator, Iterable, Iterator
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.protocols.kafka.operations import Operation
from metadata.tenancy.grants import HeldGrant, check_grant
from metadata.tenancy.users import User
from tierlog.api.access import ALL, CLUSTER, NONE, RESOURCES, Action, Grant, Resource
from tierlog.errors import Invalid
from tierlog.names import NAME_CHARS_MAX


class Kind(IntEnum):
    ANY = 1
    TOPIC = 2
    GROUP = 3
    CLUSTER = 4
    TRANSACTIONAL_ID = 5
    DELEGATION_TOKEN = 6
    USER = 7


class Pattern(IntEnum):
    ANY = 1
    MATCH = 2
    LITERAL = 3
    PREFIXED = 4


class Permission(IntEnum):
    ANY = 1
    DENY = 2
    ALLOW = 3


_USER = "User:"
_CLUSTER_NAME = "kafka-cluster"
_RESOURCES: dict[int, Resource] = {
    Kind.TOPIC: "topics",
    Kind.GROUP: "groups",
    Kind.TRANSACTIONAL_ID: "transactional_ids",
}
_ACTIONS: dict[int, Action] = {
    Operation.READ: "consume",
    Operation.WRITE: "produce",
    Operation.DESCRIBE: "describe",
    Operation.CREATE: "create",
}
_SHOWN_AS: dict[Action, int] = {
    **{action: operation for operation, action in _ACTIONS.items()},
    "admin": Operation.ALL,
    "monitor": Operation.DESCRIBE,
}
_ONLY_ADMIN = "it comes only with admin on a whole namespace: see `tierlog grant add`"
_INSTEAD: dict[int, str] = {
    Operation.DESCRIBE_CONFIGS: "DESCRIBE on a topic includes it",
    Operation.IDEMPOTENT_WRITE: "WRITE on any topic includes it",
    **dict.fromkeys(
        [Operation.ALL, Operation.DELETE, Operation.ALTER, Operation.ALTER_CONFIGS], _ONLY_ADMIN
    ),
}


class Acl(NamedTuple):
    """With the names of the fields in Kafka's messages."""

    resource_type: int
    resource_name: str
    pattern_type: int
    principal: str
    operation: int
    host: str = ALL
    permission_type: int = Permission.ALLOW

    def __str__(self) -> str:
        prefixed = ALL if self.pattern_type == Pattern.PREFIXED else ""
        return (
            f"{_name(Permission, self.permission_type)} {_name(Operation, self.operation)} on "
            f"{_name(Kind, self.resource_type)} {self.resource_name[:NAME_CHARS_MAX]}{prefixed}"
        )


class Filter:
    def __init__(self, asked: Message) -> None:
        self._asked = asked
        for kind, number in (
            (Kind, asked.resource_type_filter),
            (Pattern, asked.pattern_type_filter),
            (Operation, asked.operation),
            (Permission, asked.permission_type),
        ):
            if number not in list(kind):
                raise Invalid(f"the filter has the unknown {kind.__name__.lower()} {number}")

    def matches(self, acl: Acl) -> bool:
        asked = self._asked
        return (
            asked.resource_type_filter in (Kind.ANY, acl.resource_type)
            and asked.principal_filter in (None, acl.principal)
            and asked.host_filter in (None, acl.host)
            and asked.operation in (Operation.ANY, acl.operation)
            and asked.permission_type in (Permission.ANY, acl.permission_type)
            and asked.pattern_type_filter in (Pattern.ANY, Pattern.MATCH, acl.pattern_type)
            and self._matches_name(acl)
        )

    def _matches_name(self, acl: Acl) -> bool:
        name: str | None = self._asked.resource_name_filter
        if name is None or self._asked.pattern_type_filter != Pattern.MATCH:
            return name in (None, acl.resource_name)
        if acl.pattern_type == Pattern.PREFIXED:
            return name.startswith(acl.resource_name)
        return acl.resource_name in (name, ALL)


def check_enforced(call: Call) -> None:
    if not call.core.access.on:
        raise Refusal(Code.SECURITY_DISABLED, "this broker runs without --auth, so no ACL holds")


async def find(call: Call, namespace: str, wanted: Filter) -> AsyncIterator[Acl]:
    users = call.core.users
    async for user in users.every():
        shown = acls_of(users.reaching(user, namespace), principal_of(user, namespace))
        for acl in filter(wanted.matches, dict.fromkeys(shown)):
            yield acl


def principal_of(user: User, namespace: str) -> str:
    """The login by which the user gets there. A bare name never reaches into another tenant."""
    return _USER + (user.name if user.namespace == namespace else f"{user.name}@{namespace}")


def user_named(principal: str) -> str:
    if not principal.startswith(_USER) or principal == _USER + ALL:
        raise Invalid(
            f"grants cannot express the principal {principal[:NAME_CHARS_MAX]!r}: each is for one "
            "user, User:NAME"
        )
    return principal.removeprefix(_USER).partition("@")[0]


def acls_of(grants: Iterable[Grant], principal: str) -> Iterator[Acl]:
    for grant in grants:
        operation = _SHOWN_AS[grant.action]
        if grant.scope == CLUSTER and grant.action in ("admin", "monitor"):
            yield Acl(Kind.CLUSTER, _CLUSTER_NAME, Pattern.LITERAL, principal, operation)
        for kind, resource in _RESOURCES.items():
            if resource not in RESOURCES[grant.action]:
                continue
            if (pattern := grant.pattern(resource)).endswith(ALL) and pattern != ALL:
                yield Acl(kind, pattern[:-1], Pattern.PREFIXED, principal, operation)
            elif pattern != NONE:
                yield Acl(kind, pattern, Pattern.LITERAL, principal, operation)


def grant_for(acl: Acl, namespace: str) -> Grant:
    """Allows what the ACL does and no more, or raises Invalid with what stands in the way."""
    if acl.permission_type != Permission.ALLOW:
        raise _inexpressible(acl, "they only allow")
    if acl.host != ALL:
        raise _inexpressible(acl, f"they hold for every host, not only {acl.host[:100]!r}")
    resource, action = _RESOURCES.get(acl.resource_type), _ACTIONS.get(acl.operation)
    if resource is None and acl.operation not in _INSTEAD:
        raise _inexpressible(acl, "ACLs can name topics, groups and transactional ids")
    if resource is None or action is None or resource not in RESOURCES[action]:
        raise _inexpressible(acl, _INSTEAD.get(acl.operation, "there is no such right"))
    nothing = dict.fromkeys(RESOURCES[action], NONE)
    grant = replace(Grant(action=action, scope=namespace), **nothing | {resource: _pattern(acl)})
    check_grant(grant)
    return HeldGrant.of(grant).stated


def without(grant: Grant, acl: Acl) -> Grant | None:
    """What is left of a grant once the ACL is deleted."""
    if acl not in acls_of([grant], acl.principal):
        return grant
    if grant.scope == CLUSTER or grant.action == "admin":
        raise Invalid(
            f"{acl} is a part of the grant {grant.action} on {grant.scope}, which goes only as a "
            "whole: use `tierlog grant revoke`"
        )
    rest = replace(grant, **{_RESOURCES[acl.resource_type]: NONE})
    return rest if any(acls_of([rest], acl.principal)) else None


def _pattern(acl: Acl) -> str:
    name = acl.resource_name
    if not name:
        raise Invalid("an ACL's resource needs a name")
    if acl.pattern_type == Pattern.PREFIXED:
        return name + ALL
    if acl.pattern_type != Pattern.LITERAL:
        raise Invalid("an ACL's pattern is LITERAL or PREFIXED")
    if name != ALL and name.endswith(ALL):
        raise _inexpressible(acl, "they would take this literal name for a prefix. Use PREFIXED")
    return name


def _inexpressible(acl: Acl, reason: str) -> Invalid:
    return Invalid(f"grants cannot express {acl}: {reason}")


def _name(kind: type[IntEnum], number: int) -> str:
    return kind(number).name if number in list(kind) else f"UNKNOWN({number})"
