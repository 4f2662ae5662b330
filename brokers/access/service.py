"""Tells who a caller is, from a copy of the users: it costs no call to the metadata store."""

import asyncio
import contextlib
import hmac
import logging
import secrets
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from brokers.access.caller import Anyone, Caller, Directory, Member
from brokers.access.freshness import ROUND_SECONDS, Freshness
from metadata.cluster.nodes import Nodes
from metadata.store import Store
from metadata.store.watch_cache import WatchCache
from metadata.tenancy import users
from metadata.tenancy.credentials import (
    HASHES,
    ITERATIONS,
    Credential,
    Token,
    hashed_token,
    scram_keys,
    token_hash,
)
from metadata.tenancy.users import FIRST_ADMIN, USERS, Realm, User, decode_user
from tierlog.errors import AlreadyExists, Unauthenticated, Unavailable
from tierlog.names import InvalidName, check_namespace
from tierlog.runtime import Runtime
from tierlog.runtime.rpc_client import RpcClient
from tierlog.runtime.tasks import Tasks

T = TypeVar("T")
Args = TypeVarTuple("Args")

WRONG_PASSWORD = "the user name or the password is wrong"
HASHING_MAX = 1
"""At once, so that guesses cannot take the cores from the records."""
HASHING_WAITERS_MAX = 256
REMEMBERED_MAX = 10_000
log = logging.getLogger(__name__)


class Access:
    _realm: Realm

    def __init__(
        self, runtime: Runtime, store: Store, on: bool, namespace_id: Callable[[str], str | None]
    ) -> None:
        self.on = on
        self.stranger = Caller() if on else Anyone()
        """A caller before any credentials."""
        self._runtime = runtime
        self._store = store
        self._cache = WatchCache(store, USERS, decode_user, self._changed)
        self.freshness = Freshness(runtime.clock, store, self._cache)
        self._directory = Directory(
            self._cache.values, namespace_id, runtime.clock, self.freshness.check
        )
        self._tokens: dict[bytes, tuple[User, Token]] = {}
        self._hashing = asyncio.Semaphore(HASHING_MAX)
        self._waiters = 0
        self._memory_key = secrets.token_bytes(32)
        self._remembered: dict[bytes, bytes] = {}
        """The derived keys of passwords that were right. Basic auth sends one with each request."""

    async def start(self, tasks: Tasks, admin_token: str) -> None:
        if not self.on:
            return
        self._realm, _ = await users.load_realm(self._store)
        if admin_token:
            token = hashed_token(admin_token, "first", self._runtime.clock.now_ms())
            with contextlib.suppress(AlreadyExists):
                admin = users.new_admin(FIRST_ADMIN, token)
                await users.create_user(self._store, admin, only_as_first=True)
                log.info("made the first user, %r", FIRST_ADMIN)
        await self._cache.start(tasks)
        if not self._cache.values:
            log.warning("there is no user yet: see --admin-token-file and `tierlog user recover`")

    def stay_fresh(self, tasks: Tasks, nodes: Nodes, peers: RpcClient) -> None:
        async def check_users() -> None:
            await self.freshness.renew(nodes, peers)

        if self.on:
            tasks.every(ROUND_SECONDS, check_users)

    async def reach(self, revision: int) -> None:
        """Wait until a change to a user holds on this broker."""
        if self.on:
            await self._cache.reach(revision)

    def by_token(self, secret: bytes) -> Caller:
        self.freshness.check()
        found = self._tokens.get(token_hash(secret))
        if found and (member := Member(self._directory, *found)).signed_in():
            return member
        raise Unauthenticated("the token is unknown, expired or revoked")

    async def by_password(self, login: str, secret: bytes) -> Caller:
        """A token of the user's serves as a password too."""
        user, found = self.user_of(login), self._tokens.get(token_hash(secret))
        if found and found[0] is user:
            return self.member(login, *found)
        # One who has no password takes as long to fail as one who has.
        for name in sorted({min(each.keys) for each in user.passwords}) or HASHES[:1]:
            salting = user.salting(name)
            memo = hmac.digest(self._memory_key, repr((name, salting, secret)).encode(), "sha256")
            key = self._remembered.get(memo)
            if key is None:
                key = (await self.hashing(scram_keys, name, secret, salting)).stored
            for password in user.passwords:
                if name in password.keys and hmac.compare_digest(password.keys[name].stored, key):
                    self._remembered[memo] = key
                    if len(self._remembered) > REMEMBERED_MAX:
                        del self._remembered[next(iter(self._remembered))]
                    return self.member(login, user, password)
        raise Unauthenticated(WRONG_PASSWORD)

    def user_of(self, login: str) -> User:
        """An unknown name gets a user without credentials, who fails as a wrong password does."""
        self.freshness.check()
        name = login.partition("@")[0]
        salt = self._realm.salt(name)
        nobody = User(name=name, namespace="", created_ms=0, salt=salt, iterations=ITERATIONS)
        return self._cache.values.get(name, nobody)

    def member(self, login: str, user: User, proven: Credential) -> Caller:
        """`login` is NAME, or NAME@TENANT/NAMESPACE for another namespace than the user's home."""
        if namespace := login.partition("@")[2]:
            try:
                check_namespace(namespace)
            except InvalidName:
                raise Unauthenticated("a login is NAME, or NAME@TENANT/NAMESPACE") from None
        member = Member(self._directory, user, proven, namespace)
        if not member.signed_in():
            raise Unauthenticated(WRONG_PASSWORD)
        return member

    async def hashing(self, work: Callable[[*Args], T], *args: *Args) -> T:
        if self._waiters >= HASHING_WAITERS_MAX:
            raise Unavailable("too many passwords are waiting to be checked")
        self._waiters += 1
        try:
            async with self._hashing:
                return await self._runtime.blocking(work, *args)
        finally:
            self._waiters -= 1

    def _changed(self, name: str, old: User | None, new: User | None) -> None:
        for token in old.tokens if old else ():
            self._tokens.pop(token.sha256, None)
        if new:
            self._tokens.update((token.sha256, (new, token)) for token in new.tokens)
