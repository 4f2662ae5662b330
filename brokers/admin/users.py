"""Users, and their passwords, tokens and grants. A change returns once it holds on this broker."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from msgspec.structs import asdict, replace

from brokers.access.audit import Note
from brokers.access.caller import Caller
from brokers.access.service import Access
from brokers.tenants.service import Tenants
from metadata.store import Store, scan
from metadata.tenancy import users
from metadata.tenancy.credentials import (
    HASHES,
    Credential,
    Hash,
    Password,
    Salted,
    hashed_password,
    hashed_token,
    new_secret,
)
from metadata.tenancy.grants import CLUSTER_ADMIN, HeldGrant, check_grant
from metadata.tenancy.users import USERS, UnknownUser, User
from tierlog.api.access import (
    CLUSTER,
    CredentialSummary,
    Grant,
    IssuedToken,
    NewPassword,
    NewToken,
    UserDetail,
    UserPage,
)
from tierlog.errors import Invalid, NotFound, Unavailable
from tierlog.runtime import Clock

USERS_PER_PAGE_MAX = 200
_LOCKOUT = "you would lock yourself out: let another cluster admin do this"


class Users:
    def __init__(self, clock: Clock, store: Store, access: Access, tenants: Tenants) -> None:
        self._now_ms = clock.now_ms
        self._store = store
        self._access = access
        self._tenants = tenants

    async def page(self, after: str) -> UserPage:
        page = await self._store.range(USERS, after=USERS + after, limit=USERS_PER_PAGE_MAX)
        return UserPage([self._detail(users.decode_user(item)) for item in page.items], page.more)

    async def describe(self, name: str) -> UserDetail:
        return self._detail((await users.load_user(self._store, name))[0])

    async def every(self) -> AsyncIterator[User]:
        """From the store, since this broker's copy may lack a change made through another."""
        async for page in scan(self._store, USERS):
            for item in page.items:
                yield users.decode_user(item)

    async def exists(self, name: str) -> bool:
        try:
            await users.load_user(self._store, name)
        except UnknownUser:
            return False
        return True

    async def create(
        self, name: str, home: str, salted: Mapping[Hash, Salted | None] | None = None
    ) -> None:
        await self._tenants.require(home)
        user = User(name=name, namespace=home, created_ms=self._now_ms())
        user = user.with_salted(salted or {}, user.created_ms)
        await self._access.reach(await users.create_user(self._store, user))

    async def delete(self, name: str, caller: Caller) -> None:
        if name == caller.name:
            raise Invalid(_LOCKOUT)
        await self._access.reach(await users.delete_user(self._store, name))

    async def set_password(self, name: str, wanted: NewPassword) -> None:
        now_ms, (user, _) = self._now_ms(), await users.load_user(self._store, name)
        saltings = {each: user.salting(each) for each in HASHES}
        new = await self._access.hashing(hashed_password, wanted.password, saltings, now_ms)
        expires_ms = now_ms + 1000 * wanted.keep_old_seconds

        def change(user: User) -> User:
            if any(user.salting(each) != salting for each, salting in saltings.items()):
                raise Unavailable("another change to the password came first; try again")
            # A repeat must neither end the password's connections, nor take it for the old one.
            same = [replace(old, expires_ms=None) for old in user.passwords if old.keys == new.keys]
            rest = [old for old in user.passwords if old.keys != new.keys and old.holds_at(now_ms)]
            kept = [replace(old, expires_ms=expires_ms) for old in rest if wanted.keep_old_seconds]
            return replace(user, passwords=(*(same or [new]), *_latest(kept)))

        await self._update(name, change)

    async def remove_password(self, name: str) -> None:
        await self._update(name, lambda user: replace(user, passwords=(), saltings={}))

    async def change_salted(
        self, name: str, home: str, changes: Mapping[Hash, Salted | None]
    ) -> None:
        """Only at the user's home: one who means a new user must not reach another tenant's."""

        def change(user: User) -> User:
            if user.namespace != home:
                raise Invalid(
                    f"user {name!r} is at home in {user.namespace}, not in {home}: choose another "
                    f"name, or sign in as NAME@{user.namespace} to change that user"
                )
            return user.with_salted(changes, self._now_ms())

        await self._update(name, change)

    async def create_token(self, name: str, wanted: NewToken, note: Note) -> IssuedToken:
        secret, now_ms = new_secret(), self._now_ms()
        token = hashed_token(secret, wanted.label, now_ms, wanted.lifetime_seconds)
        note.detail = token.id

        def change(user: User) -> User:
            kept = (old for old in user.tokens if old.holds_at(now_ms))
            return replace(user, tokens=(*kept, token))

        await self._update(name, change)
        return IssuedToken(token=secret, **asdict(_summary(token)))

    async def revoke_token(self, name: str, token_id: str) -> None:
        def change(user: User) -> User:
            kept = tuple(token for token in user.tokens if token.id != token_id)
            if len(kept) == len(user.tokens):
                raise NotFound(f"user {user.name!r} has no token with this id")
            return replace(user, tokens=kept)

        await self._update(name, change)

    async def add_grant(self, name: str, grant: Grant, note: Note) -> None:
        check_grant(grant)
        note.detail, held = str(grant), HeldGrant.of(grant)
        if grant.scope != CLUSTER:
            held = replace(held, namespace_id=(await self._tenants.require(grant.scope)).id)
        await self._update(name, lambda user: replace(user, grants=(*_others(user, grant), held)))

    async def revoke_grant(self, name: str, grant: Grant, caller: Caller, note: Note) -> None:
        check_grant(grant)
        note.detail = str(grant)
        if HeldGrant.of(grant) == CLUSTER_ADMIN and name == caller.name:
            raise Invalid(_LOCKOUT)

        def change(user: User) -> User:
            if len(kept := _others(user, grant)) == len(user.grants):
                raise NotFound(f"user {user.name!r} has no grant of {note.detail}")
            return replace(user, grants=kept)

        await self._update(name, change)

    def reaching(self, user: User, namespace: str) -> list[Grant]:
        """The user's grants on the namespace and on the whole cluster."""
        held = (each for each in user.grants if each.holds(self._tenants.namespace_id))
        return [each.stated for each in held if each.scope in (namespace, CLUSTER)]

    async def change_grants(
        self, name: str, namespace: str, change: Callable[[User, list[Grant]], list[Grant]]
    ) -> None:
        """`change` gets those that reach the namespace. Of the cluster's, it can alter none."""
        namespace_id = (await self._tenants.require(namespace)).id

        def changed(user: User) -> User:
            wanted = dict.fromkeys(change(user, self.reaching(user, namespace)))
            own = (HeldGrant.of(each, namespace_id) for each in wanted if each.scope == namespace)
            return replace(user, grants=(*(g for g in user.grants if g.scope != namespace), *own))

        await self._update(name, changed)

    async def _update(self, name: str, change: Callable[[User], User]) -> None:
        await self._access.reach(await users.update_user(self._store, name, change))

    def _detail(self, user: User) -> UserDetail:
        def holding(credentials: Iterable[Credential]) -> list[CredentialSummary]:
            return [_summary(each) for each in credentials if each.holds_at(self._now_ms())]

        return UserDetail(
            name=user.name,
            namespace=user.namespace,
            created_ms=user.created_ms,
            grants=[each.stated for each in user.grants if each.holds(self._tenants.namespace_id)],
            passwords=holding(user.passwords),
            tokens=holding(user.tokens),
        )


def _latest(passwords: list[Password]) -> list[Password]:
    """The first one for each mechanism."""
    firsts = (next((each for each in passwords if name in each.keys), None) for name in HASHES)
    return list({each.id: each for each in firsts if each}.values())


def _others(user: User, grant: Grant) -> tuple[HeldGrant, ...]:
    stated = HeldGrant.of(grant).stated
    return tuple(held for held in user.grants if held.stated != stated)


def _summary(held: Credential) -> CredentialSummary:
    return CredentialSummary(
        id=held.id, label=held.label, created_ms=held.created_ms, expires_ms=held.expires_ms
    )
