"""Bodies of the routes for users, tokens and grants."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from tierlog.api.messages import Request
from tierlog.names import check_name

CLUSTER = "cluster"
ALL = "*"
NONE = ""
TOKEN_ID = "^[0-9a-f]{12}$"
Action = Literal["produce", "consume", "describe", "create", "admin", "monitor"]
Resource = Literal["topics", "groups", "transactional_ids"]
"""A subscription counts as a group."""
RESOURCES: dict[Action, tuple[Resource, ...]] = {
    "produce": ("topics", "transactional_ids"),
    "consume": ("topics", "groups"),
    "describe": ("topics", "groups", "transactional_ids"),
    "create": ("topics",),
    "admin": ("topics", "groups", "transactional_ids"),
    "monitor": ("topics",),
}
SPAN_SECONDS_MAX = 10 * 366 * 86_400
Seconds = Annotated[int, Meta(ge=0, le=SPAN_SECONDS_MAX)]


class Grant(Request, frozen=True, kw_only=True, omit_defaults=False):
    """`topics`, `groups` and `transactional_ids` are each a name, a prefix and then `*`, or empty
    for none. One that is left out means all."""

    action: Action
    scope: Annotated[str, Meta(description="A namespace, or `cluster`")]
    topics: str = ALL
    groups: str | UnsetType = UNSET
    transactional_ids: str | UnsetType = UNSET

    def pattern(self, resource: Resource) -> str:
        given: str | UnsetType = getattr(self, resource)
        return ALL if given is UNSET else given

    def __str__(self) -> str:
        named = ((each, self.pattern(each)) for each in RESOURCES[self.action])
        return f"{self.action} on {self.scope}" + "".join(
            f", {resource.replace('_', ' ')} {pattern or '(none)'}"
            for resource, pattern in named
            if pattern != ALL or resource == "topics"
        )


class NewUser(Request, frozen=True, kw_only=True):
    """The user's home is the request's namespace."""

    name: str


class NewPassword(Request, frozen=True, kw_only=True):
    password: str
    keep_old_seconds: Seconds = 0

    def __repr__(self) -> str:
        return "NewPassword(...)"


class NewToken(Request, frozen=True, kw_only=True):
    label: Annotated[str, Meta(max_length=100)] = ""
    lifetime_seconds: Annotated[int, Meta(ge=1, le=SPAN_SECONDS_MAX)] | None = None


class CredentialSummary(Struct, frozen=True, kw_only=True):
    id: str
    label: str = ""
    created_ms: int
    expires_ms: int | None


class IssuedToken(CredentialSummary, frozen=True, kw_only=True):
    """The only time that the token is told."""

    token: str

    def __repr__(self) -> str:
        return f"IssuedToken(id={self.id!r})"


class UserDetail(Struct, frozen=True, kw_only=True):
    name: str
    namespace: str
    created_ms: int
    grants: list[Grant]
    passwords: list[CredentialSummary]
    tokens: list[CredentialSummary]


class UserPage(Struct, frozen=True):
    users: list[UserDetail]
    more: bool


class Identity(Struct, frozen=True, kw_only=True):
    user: str
    namespace: str
    grants: list[Grant]
    auth: bool
    """False on a broker that lets anyone do anything."""


def user_path(name: str) -> str:
    check_name(name, "user")
    return f"/v1/users/{name}"
