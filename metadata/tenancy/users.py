"""Users. Each is one record with its credentials and grants, so one write revokes them all."""

import hmac
import secrets
from collections.abc import Callable, Mapping
from typing import Annotated

from msgspec import field
from msgspec.structs import replace

from metadata.cluster.identity import load_cluster
from metadata.store import Delete, Item, Put, Store, Unchanged
from metadata.tenancy.credentials import (
    ITERATIONS,
    Hash,
    Password,
    Salted,
    Salting,
    Token,
    salted_password,
)
from metadata.tenancy.grants import CLUSTER_ADMIN, HeldGrant
from tierlog import formats
from tierlog.errors import AlreadyExists, Invalid, NotFound, Unavailable
from tierlog.names import DEFAULT_NAMESPACE, check_name

USERS = "tenancy/users/"
REALM_KEY = "tenancy/realm"
FIRST_ADMIN = "admin"
ANONYMOUS = "anonymous"
TOKENS_MAX = 32
GRANTS_MAX = 128
_ATTEMPTS_MAX = 16
_BUSY = "others keep changing the users; try again"


class UnknownUser(NotFound):
    code = "unknown_user"


class Realm(formats.Stored, frozen=True, kw_only=True):
    salt_key: bytes
    has_had_users: bool = False

    def salt(self, name: str) -> bytes:
        """SCRAM tells a name's salt to anyone, so it must not depend on whether the user exists."""
        return hmac.digest(self.salt_key, name.encode(errors="replace"), "sha256")[:16]

    def __repr__(self) -> str:
        return "Realm(...)"


class User(formats.Stored, frozen=True, kw_only=True):
    name: str
    namespace: str
    """Its home: what its connections see unless they ask for another."""
    created_ms: int
    salt: bytes = b""
    """Its passwords share one, since SCRAM tells the salt before it learns which is meant."""
    iterations: int = ITERATIONS
    passwords: tuple[Password, ...] = ()
    tokens: tuple[Token, ...] = ()
    grants: tuple[HeldGrant, ...] = ()
    saltings: Annotated[dict[Hash, Salting], formats.Since(2)] = field(default_factory=dict)
    """Those that a client chose, in place of `salt` and `iterations`."""

    def salting(self, name: Hash) -> Salting:
        return self.saltings.get(name) or Salting(self.salt, self.iterations)

    def with_salted(self, changes: Mapping[Hash, Salted | None], now_ms: int) -> "User":
        """None removes. A password that serves both mechanisms goes as a whole, or the one that
        was meant to be replaced would still let its holder in."""
        held = {name for each in self.passwords if each.holds_at(now_ms) for name in each.keys}
        if lacking := [name for name, new in changes.items() if not new and name not in held]:
            raise NotFound(f"user {self.name!r} has no password for SCRAM with {lacking[0]}")
        given = {name: new for name, new in changes.items() if new}
        kept = [each for each in self.passwords if each.keys.keys().isdisjoint(changes)]
        saltings = {name: old for name, old in self.saltings.items() if name not in changes}
        return replace(
            self,
            passwords=(*(salted_password(*each, now_ms) for each in given.items()), *kept),
            saltings=saltings | {name: new.salting for name, new in given.items()},
        )

    def least_format(self) -> int:
        return max((super().least_format(), *(grant.least_format() for grant in self.grants)))


def decode_user(item: Item) -> User:
    return formats.decode(item.value, User, item.key)


async def load_realm(store: Store) -> tuple[Realm, int]:
    """With its revision. The first node to ask makes it."""
    for _ in range(_ATTEMPTS_MAX):
        if item := await store.get(REALM_KEY):
            return formats.decode(item.value, Realm, item.key), item.revision
        put = Put(REALM_KEY, formats.encode(Realm(salt_key=secrets.token_bytes(32))))
        await store.transact([Unchanged(REALM_KEY, 0)], [put])
    raise Unavailable(_BUSY)


async def load_user(store: Store, name: str) -> tuple[User, int]:
    if item := await store.get(_key(name)):
        return decode_user(item), item.revision
    raise UnknownUser(f"there is no user {name!r}")


async def create_user(store: Store, user: User, only_as_first: bool = False) -> int:
    """Returns the revision, as all changes do."""
    key = _key(user.name)
    if user.name == ANONYMOUS:
        raise Invalid(f"the name {ANONYMOUS!r} stands for callers without credentials")
    await _check_format(store, user)
    for _ in range(_ATTEMPTS_MAX):
        realm, revision = await load_realm(store)
        if (only_as_first and realm.has_had_users) or await store.get(key):
            raise AlreadyExists(f"user {user.name!r} already exists")
        puts = [Put(key, formats.encode(replace(user, salt=realm.salt(user.name))))]
        if not realm.has_had_users:
            puts.append(Put(REALM_KEY, formats.encode(replace(realm, has_had_users=True))))
        if done := await store.transact([Unchanged(key, 0), Unchanged(REALM_KEY, revision)], puts):
            return done
    raise Unavailable(_BUSY)


async def update_user(store: Store, name: str, change: Callable[[User], User]) -> int:
    for _ in range(_ATTEMPTS_MAX):
        old, revision = await load_user(store, name)
        new, key = change(old), _key(name)
        if len(new.tokens) > TOKENS_MAX or len(new.grants) > GRANTS_MAX:
            raise Invalid(f"a user has {TOKENS_MAX} tokens and {GRANTS_MAX} grants at most")
        await _check_format(store, new)
        put = Put(key, formats.encode(new))
        if done := await store.transact([Unchanged(key, revision)], [put]):
            return done
    raise Unavailable(_BUSY)


async def delete_user(store: Store, name: str) -> int:
    for _ in range(_ATTEMPTS_MAX):
        _, revision = await load_user(store, name)
        if done := await store.transact([Unchanged(_key(name), revision)], [Delete(_key(name))]):
            return done
    raise Unavailable(_BUSY)


def new_admin(name: str, token: Token) -> User:
    return User(
        name=name,
        namespace=DEFAULT_NAMESPACE,
        created_ms=token.created_ms,
        tokens=(token,),
        grants=(CLUSTER_ADMIN,),
    )


async def recover_admin(store: Store, name: str, token: Token) -> None:
    """Make the user a cluster admin whose only credential is the token.

    Those that were lost may have been found by someone else.
    """

    def change(user: User) -> User:
        return replace(user, passwords=(), saltings={}, tokens=(token,), grants=(CLUSTER_ADMIN,))

    try:
        await update_user(store, name, change)
    except UnknownUser:
        await create_user(store, new_admin(name, token))


async def _check_format(store: Store, user: User) -> None:
    """An older broker could not read the record, and would go by the one before."""
    if (needed := user.least_format()) > 1 and (cluster := await load_cluster(store)):
        formats.require(needed, cluster.format, "this")


def _key(name: str) -> str:
    check_name(name, "user")
    return USERS + name
