"""Routes for users, and their passwords, tokens and grants."""

from collections.abc import Callable, Iterable
from typing import Annotated

from msgspec import Meta
from msgspec.structs import asdict, replace

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Route
from metadata.tenancy import users
from metadata.tenancy.credentials import Credential, hashed_password, hashed_token, new_secret
from metadata.tenancy.grants import CLUSTER_ADMIN, HeldGrant, check_grant
from metadata.tenancy.users import USERS, User
from tierlog.api.access import (
    CLUSTER,
    TOKEN_ID,
    CredentialSummary,
    Grant,
    Identity,
    IssuedToken,
    NewPassword,
    NewToken,
    NewUser,
    UserDetail,
    UserPage,
)
from tierlog.api.messages import Request
from tierlog.errors import Invalid, NotFound

USER = "/v1/users/{user}"
USERS_PER_PAGE_MAX = 200
_LOCKOUT = "you would lock yourself out: let another cluster admin do this"


class UserQuery(Request, frozen=True, kw_only=True):
    after: str = ""


class TokenQuery(Request, frozen=True, kw_only=True):
    """Checked before it is audited, since a token may be sent for its id by mistake."""

    id: Annotated[str, Meta(pattern=TOKEN_ID)]


async def show_identity(call: Call) -> Identity:
    caller, grants = call.caller, [grant.stated for grant in call.caller.grants()]
    auth = call.broker.access.on
    return Identity(user=caller.name, namespace=caller.namespace, grants=grants, auth=auth)


async def list_users(call: Call) -> UserPage:
    after = USERS + call.query(UserQuery).after
    page = await call.broker.store.range(USERS, after=after, limit=USERS_PER_PAGE_MAX)
    return UserPage([_detail(call, users.decode_user(item)) for item in page.items], page.more)


async def describe_user(call: Call) -> UserDetail:
    return _detail(call, (await users.load_user(call.broker.store, call.path("user")))[0])


async def create_user(call: Call) -> None:
    name = (await call.body(NewUser)).name
    call.target, call.detail = name, f"home {call.namespace}"
    await call.broker.tenants.require(call.namespace)
    user = User(name=name, namespace=call.namespace, created_ms=_now_ms(call))
    await call.broker.access.reach(await users.create_user(call.broker.store, user))


async def delete_user(call: Call) -> None:
    if call.path("user") == call.caller.name:
        raise Invalid(_LOCKOUT)
    await call.broker.access.reach(await users.delete_user(call.broker.store, call.path("user")))


async def set_password(call: Call) -> None:
    wanted, now_ms = await call.body(NewPassword), _now_ms(call)
    user, _ = await users.load_user(call.broker.store, call.path("user"))
    new = await call.broker.access.hashing(
        hashed_password, wanted.password, user.salt, user.iterations, now_ms
    )
    expires_ms = now_ms + 1000 * wanted.keep_old_seconds

    def change(user: User) -> User:
        # A repeat must neither end the password's connections, nor take it for the old one.
        same = [replace(each, expires_ms=None) for each in user.passwords if each.keys == new.keys]
        others = [
            each for each in user.passwords if each.keys != new.keys and each.holds_at(now_ms)
        ]
        kept = [replace(each, expires_ms=expires_ms) for each in others if wanted.keep_old_seconds]
        return replace(user, passwords=(*(same or [new]), *kept[:1]))

    await _update(call, change)


async def remove_password(call: Call) -> None:
    await _update(call, lambda user: replace(user, passwords=()))


async def create_token(call: Call) -> IssuedToken:
    wanted, secret, now_ms = await call.body(NewToken), new_secret(), _now_ms(call)
    token = hashed_token(secret, wanted.label, now_ms, wanted.lifetime_seconds)
    call.detail = token.id

    def change(user: User) -> User:
        return replace(user, tokens=(*(old for old in user.tokens if old.holds_at(now_ms)), token))

    await _update(call, change)
    return IssuedToken(token=secret, **asdict(_summary(token)))


async def revoke_token(call: Call) -> None:
    token_id = call.detail = call.query(TokenQuery).id

    def change(user: User) -> User:
        kept = tuple(token for token in user.tokens if token.id != token_id)
        if len(kept) == len(user.tokens):
            raise NotFound(f"user {user.name!r} has no token with this id")
        return replace(user, tokens=kept)

    await _update(call, change)


async def add_grant(call: Call) -> None:
    grant = _noted(call, await call.body(Grant))
    held = HeldGrant(grant.action, grant.scope, grant.topics)
    if grant.scope != CLUSTER:
        held = replace(held, namespace_id=(await call.broker.tenants.require(grant.scope)).id)
    await _update(call, lambda user: replace(user, grants=(*_others(user, grant), held)))


async def revoke_grant(call: Call) -> None:
    grant = _noted(call, call.query(Grant))
    if grant == CLUSTER_ADMIN.stated and call.path("user") == call.caller.name:
        raise Invalid(_LOCKOUT)

    def change(user: User) -> User:
        if len(kept := _others(user, grant)) == len(user.grants):
            raise NotFound(f"user {user.name!r} has no grant of {call.detail}")
        return replace(user, grants=kept)

    await _update(call, change)


async def _update(call: Call, change: Callable[[User], User]) -> None:
    revision = await users.update_user(call.broker.store, call.path("user"), change)
    await call.broker.access.reach(revision)


def _noted(call: Call, grant: Grant) -> Grant:
    check_grant(grant)
    call.detail = f"{grant.action} on {grant.scope}, topics {grant.topics}"
    return grant


def _others(user: User, grant: Grant) -> tuple[HeldGrant, ...]:
    return tuple(held for held in user.grants if held.stated != grant)


def _now_ms(call: Call) -> int:
    return call.broker.runtime.clock.now_ms()


def _detail(call: Call, user: User) -> UserDetail:
    def holding(credentials: Iterable[Credential]) -> list[CredentialSummary]:
        return [_summary(each) for each in credentials if each.holds_at(_now_ms(call))]

    namespace_id = call.broker.tenants.namespace_id
    return UserDetail(
        name=user.name,
        namespace=user.namespace,
        created_ms=user.created_ms,
        grants=[grant.stated for grant in user.grants if grant.holds(namespace_id)],
        passwords=holding(user.passwords),
        tokens=holding(user.tokens),
    )


def _summary(held: Credential) -> CredentialSummary:
    return CredentialSummary(
        id=held.id, label=held.label, created_ms=held.created_ms, expires_ms=held.expires_ms
    )


_ADMIN = Needs.CLUSTER_ADMIN
ROUTES = [
    Route("GET", "/v1/whoami", show_identity, "Show the caller", Identity, needs=Needs.SIGN_IN),
    Route("GET", "/v1/users", list_users, "List users", UserPage, query=UserQuery, needs=_ADMIN),
    Route("POST", "/v1/users", create_user, "Create a user", body=NewUser, needs=_ADMIN),
    Route("GET", USER, describe_user, "Show a user", UserDetail, needs=_ADMIN),
    Route("DELETE", USER, delete_user, "Delete a user", needs=_ADMIN),
    Route(
        "PUT", USER + "/password", set_password, "Set the password", body=NewPassword, needs=_ADMIN
    ),
    Route("DELETE", USER + "/password", remove_password, "Remove the password", needs=_ADMIN),
    Route(
        "POST",
        USER + "/tokens",
        create_token,
        "Create a token",
        IssuedToken,
        NewToken,
        needs=_ADMIN,
    ),
    Route(
        "DELETE", USER + "/tokens", revoke_token, "Revoke a token", query=TokenQuery, needs=_ADMIN
    ),
    Route("POST", USER + "/grants", add_grant, "Add a grant", body=Grant, needs=_ADMIN),
    Route("DELETE", USER + "/grants", revoke_grant, "Revoke a grant", query=Grant, needs=_ADMIN),
]
