"""Passwords and tokens as they are stored: as hashes, from which neither can be had back."""

import hashlib
import hmac
import re
import secrets
from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from tierlog.errors import Invalid

Hash = Literal["sha256", "sha512"]
HASHES: tuple[Hash, ...] = ("sha256", "sha512")
ITERATIONS = 8192
ITERATIONS_ALLOWED = range(4096, 16_385)
"""What Java's client takes. It pays for them with each connection."""
SALT_BYTES = range(1, 257)
PASSWORD_CHARS = range(12, 257)
TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_-]{32,256}")


class UnacceptableCredential(Invalid):
    code = "unacceptable_credential"


class Salting(Struct, frozen=True):
    salt: bytes
    iterations: int


class Salted(NamedTuple):
    """A password that a client has salted, so that it need not send the password itself."""

    salting: Salting
    password: bytes

    def __repr__(self) -> str:
        return "Salted(...)"


class Credential(Struct, frozen=True, kw_only=True):
    id: str
    label: str = ""
    created_ms: int
    expires_ms: int | None = None

    def holds_at(self, now_ms: int) -> bool:
        return self.expires_ms is None or now_ms < self.expires_ms

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r})"


class Token(Credential, frozen=True, kw_only=True):
    """A token is random and long, so one round of hashing is enough."""

    sha256: bytes


class ScramKeys(Struct, frozen=True):
    """StoredKey and ServerKey of RFC 5802."""

    stored: bytes
    server: bytes

    def __repr__(self) -> str:
        return "ScramKeys(...)"


class Password(Credential, frozen=True, kw_only=True):
    keys: dict[Hash, ScramKeys]


def new_secret() -> str:
    """The prefix lets a scanner know a leaked token."""
    return f"tierlog_{secrets.token_urlsafe(32)}"


def token_hash(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()


def hashed_token(secret: str, label: str, now_ms: int, seconds: int | None = None) -> Token:
    if not TOKEN_PATTERN.fullmatch(secret):
        raise Invalid("a token has 32 to 256 ASCII letters, digits, '_' and '-'")
    return Token(
        id=secrets.token_hex(6),
        label=label,
        created_ms=now_ms,
        expires_ms=None if seconds is None else now_ms + 1000 * seconds,
        sha256=token_hash(secret.encode()),
    )


def hashed_password(password: str, saltings: Mapping[Hash, Salting], now_ms: int) -> Password:
    """Slow by design: keep it off the event loop."""
    if len(password) not in PASSWORD_CHARS or not password.isprintable():
        raise Invalid(
            f"a password has {PASSWORD_CHARS[0]} to {PASSWORD_CHARS[-1]} printable characters"
        )
    keys = {name: scram_keys(name, password.encode(), each) for name, each in saltings.items()}
    return Password(id=secrets.token_hex(6), created_ms=now_ms, keys=keys)


def salted_password(name: Hash, salted: Salted, now_ms: int) -> Password:
    """It serves one SCRAM mechanism, and PLAIN."""
    if salted.salting.iterations not in ITERATIONS_ALLOWED:
        raise UnacceptableCredential(
            f"SCRAM takes {ITERATIONS_ALLOWED[0]} to {ITERATIONS_ALLOWED[-1]} iterations"
        )
    if len(salted.salting.salt) not in SALT_BYTES:
        raise UnacceptableCredential(f"a salt has {SALT_BYTES[0]} to {SALT_BYTES[-1]} bytes")
    if len(salted.password) != (size := hashlib.new(name).digest_size):
        raise UnacceptableCredential(f"a password that is salted with {name} has {size} bytes")
    keys = {name: _keys(name, salted.password)}
    return Password(id=secrets.token_hex(6), created_ms=now_ms, keys=keys)


def scram_keys(name: Hash, password: bytes, salting: Salting) -> ScramKeys:
    """Like Kafka and its clients, this takes the password's UTF-8 without SASLprep."""
    return _keys(name, hashlib.pbkdf2_hmac(name, password, salting.salt, salting.iterations))


def _keys(name: Hash, salted: bytes) -> ScramKeys:
    client_key = hmac.digest(salted, b"Client Key", name)
    server_key = hmac.digest(salted, b"Server Key", name)
    return ScramKeys(hashlib.new(name, client_key).digest(), server_key)
