"""Reads PEM files, and says what is wrong with one. No message quotes a file's content."""

import re
import stat
from pathlib import Path

from tierlog.errors import Invalid

BYTES_MAX = 1 << 20
_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----(.*?)(-----END \1-----|(?=-----BEGIN)|\Z)", re.S)


def read_file(path: Path) -> bytes:
    try:
        # Opening a pipe could wait for good, and it could not be read again for a rotation.
        if not stat.S_ISREG(path.stat().st_mode):
            raise Invalid(f"{path} is not a regular file")
        with path.open("rb") as file:
            data = file.read(BYTES_MAX + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    if len(data) > BYTES_MAX:
        raise Invalid(f"{path} is larger than {BYTES_MAX >> 20} MiB")
    return data


def certificates_in(path: Path, data: bytes) -> bytes:
    found = [block for label, block in _blocks(path, data) if label == b"CERTIFICATE"]
    if not found:
        raise Invalid(f"{path} holds no certificate")
    return b"".join(found)


def key_in(path: Path, data: bytes) -> bytes:
    found = [block for label, block in _blocks(path, data) if label.endswith(b"PRIVATE KEY")]
    if not found:
        raise Invalid(f"{path} holds no private key")
    if re.search(rb"[ ,]ENCRYPTED\b", found[0]):
        raise Invalid(f"the key in {path} is encrypted: decrypt it with `openssl pkey`")
    return found[0]


def _blocks(path: Path, data: bytes) -> list[tuple[bytes, bytes]]:
    """Each with its label, and in a form that every TLS library takes."""
    blocks = []
    for label, body, end in _BLOCK.findall(data):
        if not end:
            raise Invalid(f"{path} is cut short: a BEGIN line has no END line")
        lines = [b"-----BEGIN %s-----" % label, *body.split(), end, b""]
        blocks.append((label, b"\n".join(lines)))
    if not blocks:
        found = "not PEM: it has no -----BEGIN line in ASCII" if data.strip() else "empty"
        raise Invalid(f"{path} is {found}")
    return blocks
