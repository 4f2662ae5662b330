"""Passwords and tokens as they are stored: as hashes, from which neither can be had back."""

import hashlib
import hmac
import re
import secrets
from typing import Literal

from msgspec import Struct

from tierlog.errors import Invalid

Hash = Literal["sha256", "sha512"]
ITERATIONS = 8192
"""Java's client takes 4,096 to 16,384, and pays for them with each connection."""
PASSWORD_CHARS = range(12, 257)
TOKEN_PATTERN = re.compile(r"[A-Za-z0-9_-]{32,256}")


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


def hashed_password(password: str, salt: bytes, iterations: int, now_ms: int) -> Password:
    """Slow by design: keep it off the event loop."""
    if len(password) not in PASSWORD_CHARS or not password.isprintable():
        raise Invalid(
            f"a password has {PASSWORD_CHARS[0]} to {PASSWORD_CHARS[-1]} printable characters"
        )
    hashes: tuple[Hash, ...] = ("sha256", "sha512")
    keys = {name: scram_keys(name, password.encode(), salt, iterations) for name in hashes}
    return Password(id=secrets.token_hex(6), created_ms=now_ms, keys=keys)


def scram_keys(name: Hash, password: bytes, salt: bytes, iterations: int) -> ScramKeys:
    """Like Kafka and its clients, this takes the password's UTF-8 without SASLprep."""
    salted = hashlib.pbkdf2_hmac(name, password, salt, iterations)
    client_key = hmac.digest(salted, b"Client Key", name)
    server_key = hmac.digest(salted, b"Server Key", name)
    return ScramKeys(hashlib.new(name, client_key).digest(), server_key)
