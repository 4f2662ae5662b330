"""Bodies of the routes for users, tokens and grants."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from tierlog.api.messages import Request
from tierlog.names import check_name

CLUSTER = "cluster"
ALL_TOPICS = "*"
TOKEN_ID = "^[0-9a-f]{12}$"
Action = Literal["produce", "consume", "admin", "monitor"]
SPAN_SECONDS_MAX = 10 * 366 * 86_400
Seconds = Annotated[int, Meta(ge=0, le=SPAN_SECONDS_MAX)]


class Grant(Request, frozen=True, kw_only=True, omit_defaults=False):
    action: Action
    scope: Annotated[str, Meta(description="A namespace, or `cluster`")]
    topics: Annotated[str, Meta(description="A name, or a prefix and then *")] = ALL_TOPICS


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
