"""Bad files are refused with the cause at a start, and left aside at a rotation."""

import codecs
import os
import time

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat

from tests.harness.certificates import CLIENT, SERVER, Authority
from tierlog.errors import Invalid
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.identity import TlsFiles
from tierlog.runtime.system import Threads

DAY_SECONDS = 86_400


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def own(authority):
    return authority.issue()


def change(path, edit):
    path.write_bytes(edit(path.read_bytes()))


def encrypt(path, form):
    key = serialization.load_pem_private_key(path.read_bytes(), None)
    lock = serialization.BestAvailableEncryption(b"a passphrase")
    path.write_bytes(key.private_bytes(Encoding.PEM, form, lock))


def to_der(data):
    return x509.load_pem_x509_certificate(data).public_bytes(Encoding.DER)


def damage(data):
    return data.replace(b"-----\nMI", b"-----\n!!", 1)


def to_pipe(path):
    path.unlink()
    os.mkfifo(path)


FAULTS = {
    "node.pem: No such file": lambda ca, own: own.cert.unlink(),
    "node.key is not a regular file": lambda ca, own: to_pipe(own.key),
    "node.key is empty": lambda ca, own: own.key.write_bytes(b""),
    "ca.pem is larger than 1 MiB": lambda ca, own: own.ca.write_bytes(bytes(2 << 20)),
    "node.pem is not PEM": lambda ca, own: change(own.cert, to_der),
    "line in ASCII": lambda ca, own: change(own.cert, lambda d: d.decode().encode("utf-16")),
    "node.key is cut short": lambda ca, own: change(own.key, lambda data: data[:100]),
    "ca.pem is cut short": lambda ca, own: change(own.ca, lambda data: data + data[:100]),
    "node.pem holds a damaged": lambda ca, own: change(own.cert, damage),
    "ca.pem holds a damaged": lambda ca, own: change(own.ca, lambda data: data + damage(data)),
    "cannot use .*node.key": lambda ca, own: change(own.key, damage),
    "node.pem holds no certificate": lambda ca, own: own.cert.write_bytes(own.key.read_bytes()),
    "node.key holds no private key": lambda ca, own: own.key.write_bytes(ca.pem),
    "node.key is encrypted": lambda ca, own: encrypt(own.key, PrivateFormat.PKCS8),
    "is encrypted": lambda ca, own: encrypt(own.key, PrivateFormat.TraditionalOpenSSL),
    "node.key does not belong to": lambda ca, own: ca.issue("other").key.rename(own.key),
    "node.pem, or its CA, has expired": lambda ca, own: ca.issue(days=(-2, -1)),
    "is not valid yet": lambda ca, own: ca.issue(days=(1, 2)),
    "node.pem is not valid for 127.0.0.1": lambda ca, own: ca.issue(hosts=["localhost"]),
    "lacks the extendedKeyUsage clientAuth": lambda ca, own: ca.issue(usages=[SERVER]),
    "lacks the extendedKeyUsage serverAuth": lambda ca, own: ca.issue(usages=[CLIENT]),
    "not signed by a CA in .*ca.pem": lambda ca, own: Authority(ca.folder, "other").issue(),
}


@pytest.mark.parametrize("cause", FAULTS)
async def test_a_bad_file_is_named_and_never_replaces_a_good_one(authority, own, caplog, cause):
    running = Certificates(TlsFiles(*own), "127.0.0.1")
    before, secret = running.current, own.key.read_text().splitlines()[2]
    FAULTS[cause](authority, own)
    with pytest.raises(Invalid, match=cause) as raised:
        Certificates(TlsFiles(*own), "127.0.0.1")
    assert secret not in str(raised.value)

    for _ in range(4):
        await running.refresh(Threads(1))
    assert running.current is before
    assert caplog.messages == [f"keeping the old TLS files: {raised.value}"]

    own.key.unlink()
    authority.issue(days=(-1, 60))
    own.ca.write_bytes(authority.pem)
    for _ in range(2):
        await running.refresh(Threads(1))
    assert running.current.expiries["server"] > before.expiries["server"]
    assert not running.problem


@pytest.mark.parametrize(
    "edit",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: "subject=CN = Zürich\n".encode() + data + b"\n\n",
        bytes.strip,
    ],
)
def test_files_are_read_as_tools_and_editors_save_them(own, edit):
    plain = Certificates(TlsFiles(*own)).current
    for path in own:
        change(path, edit)
    edited = Certificates(TlsFiles(*own)).current
    assert edited.contents != plain.contents
    assert (edited.cert_pem, edited.key_pem) == (plain.cert_pem, plain.key_pem)


def test_one_file_may_hold_the_key_and_the_certificate(own):
    change(own.cert, lambda data: own.key.read_bytes() + data)
    assert b"PRIVATE" not in Certificates(TlsFiles(own.cert, own.cert, own.ca)).current.cert_pem


def test_a_command_needs_only_a_client_certificate(authority):
    issued = authority.issue("operator", ["operator"], usages=[CLIENT])
    assert Certificates(TlsFiles(*issued)).current.cert_pem == issued.cert.read_bytes()


def test_each_certificate_tells_its_expiry(own, tmp_path):
    public = Authority(tmp_path, "public").issue("site", days=(-1, 90), usages=[SERVER])
    expiries = Certificates(TlsFiles(*own, *public[:2]), "localhost").current.expiries
    days = {name: round((end - time.time()) / DAY_SECONDS) for name, end in expiries.items()}
    assert days == {"server": 30, "public": 90, "ca": 365}


@pytest.mark.parametrize(
    ("fault", "cause"), [({"days": (-2, -1)}, "has expired"), ({"hosts": ["a.test"]}, "not valid")]
)
def test_the_public_certificate_is_checked_too(own, tmp_path, fault, cause):
    public = Authority(tmp_path, "public").issue("site", **fault)
    with pytest.raises(Invalid, match=f"site.pem.* {cause}"):
        Certificates(TlsFiles(*own, *public[:2]), "localhost")
