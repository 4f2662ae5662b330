"""The certificates and keys that a Kafka client's properties name, as PEM."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import Encoding, pkcs12

from tierlog.errors import Invalid
from tierlog.runtime.pem import certificates_in, read_file

_JKS = bytes.fromhex("feedfeed")
_KEY = re.compile(rb"-----BEGIN ([A-Z ]*PRIVATE KEY)-----(.*?)-----END \1-----", re.S)


class _Named(NamedTuple):
    origin: Path
    """The file, or the setting, for messages."""
    data: bytes

    @property
    def is_pem(self) -> bool:
        return b"-----BEGIN " in self.data


def trusted_certificates(settings: Mapping[str, str], folder: Path) -> str:
    names = ("truststore.location", "truststore.certificates", "ca.location", "ca.pem")
    if settings.get("ssl.ca.location") == "probe" or not (store := _find(settings, folder, names)):
        return ""
    if store.is_pem:
        return certificates_in(*store).decode("ascii", "replace")
    return _pem(_open(store, settings.get("ssl.truststore.password"))[1])


def client_chain(settings: Mapping[str, str], folder: Path) -> str:
    """With its key, decrypted."""
    chains = ("keystore.certificate.chain", "certificate.location", "certificate.pem")
    chain = _find(settings, folder, ("keystore.location", *chains))
    if chain is None:
        return ""
    if chain.is_pem:
        holder = _find(settings, folder, ("keystore.key", "key.location", "key.pem")) or chain
        certificates = certificates_in(*chain).decode("ascii", "replace")
        key: PrivateKeyTypes | None = _pem_key(holder, settings.get("ssl.key.password"))
    else:
        key, found = _open(chain, settings.get("ssl.keystore.password"))
        certificates = _pem(found)
    if key is None:
        raise Invalid(f"{chain.origin} holds no private key")
    plain = serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return certificates + key.private_bytes(Encoding.PEM, *plain).decode()


def _find(settings: Mapping[str, str], folder: Path, names: Iterable[str]) -> _Named | None:
    """A relative path is looked for in the working folder, as clients do, and then in `folder`."""
    for name in names:
        if not (text := settings.get(f"ssl.{name}")):
            continue
        if not name.endswith(".location"):
            return _Named(Path(f"ssl.{name}"), text.encode())
        path = Path(text) if Path(text).exists() else folder / text
        return _Named(path, read_file(path))
    return None


def _open(
    store: _Named, password: str | None
) -> tuple[PrivateKeyTypes | None, list[x509.Certificate]]:
    if store.data.startswith(_JKS):
        raise Invalid(
            f"{store.origin} is in Java's old format: convert it with "
            "`keytool -importkeystore -srckeystore OLD -destkeystore NEW -deststoretype PKCS12`"
        )
    try:
        key, own, others = pkcs12.load_key_and_certificates(store.data, (password or "").encode())
    except (ValueError, UnsupportedAlgorithm):
        raise Invalid(
            f"{store.origin} is neither PEM nor PKCS12, or its password is wrong"
        ) from None
    if not (certificates := [*filter(None, [own]), *others]):
        raise Invalid(f"{store.origin} holds no certificate")
    return key, certificates


def _pem_key(holder: _Named, password: str | None) -> PrivateKeyTypes:
    if (block := _KEY.search(holder.data)) is None:
        raise Invalid(f"{holder.origin} holds no private key")
    label, body = block.groups()
    # In a setting, the lines of a key are joined by spaces.
    text = (
        block[0]
        if b"\n" in body
        else b"-----BEGIN %b-----\n%b\n-----END %b-----" % (label, b"".join(body.split()), label)
    )
    secret = password.encode() if password and b"ENCRYPTED" in block[0] else None
    try:
        return serialization.load_pem_private_key(text, secret)
    except (TypeError, ValueError, UnsupportedAlgorithm):
        raise Invalid(
            f"the key in {holder.origin} is damaged, or ssl.key.password is wrong"
        ) from None


def _pem(certificates: Iterable[x509.Certificate]) -> str:
    return b"".join(each.public_bytes(Encoding.PEM) for each in certificates).decode()
