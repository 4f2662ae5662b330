"""The server's side of SCRAM (RFC 5802), without channel binding."""

import base64
import hashlib
import hmac
import re
import secrets

from brokers.access.caller import Caller
from brokers.access.service import WRONG_PASSWORD, Access
from metadata.tenancy.credentials import Hash
from tierlog.errors import Unauthenticated

_FIRST = re.compile(rb"([ny],(?:a=([^,]*))?,)(n=([^,]+),r=([\x21-\x2b\x2d-\x7e]+)(?:,.*)?)")
_FINAL = re.compile(rb"(c=([^,]+),r=([^,]+)(?:,.*)?),p=([A-Za-z0-9+/]+={0,2})")
_MALFORMED = "that is not a SCRAM message"


class Scram:
    """Made from the client's first message. Send it `challenge`, and `finish` with its answer."""

    def __init__(self, access: Access, hash_name: Hash, first: bytes) -> None:
        if not (match := _FIRST.fullmatch(first)):
            raise Unauthenticated(_MALFORMED)
        self._header, acts_as, self._first_bare, login, self._client_nonce = match.groups()
        if acts_as and acts_as != login:
            raise Unauthenticated("a user cannot act as another")
        self._access = access
        self._hash = hash_name
        self._login = login.decode(errors="replace")
        self._nonce = self._client_nonce + secrets.token_hex(16).encode()
        salting = access.user_of(self._login).salting(hash_name)
        salt = base64.b64encode(salting.salt)
        self.challenge = b"r=%b,s=%b,i=%d" % (self._nonce, salt, salting.iterations)

    def finish(self, final: bytes) -> tuple[Caller, bytes]:
        """The caller, and the server's own proof."""
        if not (match := _FINAL.fullmatch(final)) or len(match[4]) % 4:
            raise Unauthenticated(_MALFORMED)
        unproven, binding, nonce, proof = match.groups()
        # librdkafka before 2.6.1 puts its own nonce in front a second time.
        nonces = (self._nonce, self._client_nonce + self._nonce)
        if binding != base64.b64encode(self._header) or nonce not in nonces:
            raise Unauthenticated("the SCRAM answer belongs to another exchange")
        said, proof = (
            b",".join((self._first_bare, self.challenge, unproven)),
            base64.b64decode(proof),
        )
        user = self._access.user_of(self._login)
        for password in user.passwords:
            if (keys := password.keys.get(self._hash)) is None:
                continue
            signature = hmac.digest(keys.stored, said, self._hash)
            client_key = bytes(a ^ b for a, b in zip(proof, signature, strict=False))
            if hmac.compare_digest(hashlib.new(self._hash, client_key).digest(), keys.stored):
                own_proof = base64.b64encode(hmac.digest(keys.server, said, self._hash))
                return self._access.member(self._login, user, password), b"v=" + own_proof
        raise Unauthenticated(WRONG_PASSWORD)
