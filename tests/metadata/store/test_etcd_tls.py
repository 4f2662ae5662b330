"""Mutual TLS with a real etcd."""

import asyncio

import pytest

from metadata.connect import open_metadata
from metadata.store import Put
from tests.harness.certificates import Authority
from tests.harness.etcd import Etcd
from tests.harness.waiting import soon
from tierlog.errors import Unavailable
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.identity import TlsFiles
from tierlog.runtime.system import Threads, system_runtime


async def refusal(url, files):
    with pytest.raises(Unavailable) as raised:
        await open_metadata(url, system_runtime(files and Certificates(TlsFiles(*files))))
    return str(raised.value)


async def test_each_side_refuses_a_stranger_with_the_cause(etcd, tmp_path):
    authority, other = Authority(tmp_path), Authority(tmp_path, "other")
    own, stranger = authority.issue(), other.issue("stranger")
    (both := tmp_path / "both.pem").write_bytes(authority.pem + other.pem)
    misnamed = Etcd(tmp_path / "misnamed", tls=authority.issue("neighbour", ["127.0.0.2"]))
    [member] = misnamed.members
    with Etcd(tmp_path, tls=own) as secured, member:
        member.wait_until(lambda: "ready to serve client" in member.log)
        cases = [
            (secured.url, None, "does it want a certificate"),
            (secured.url, stranger._replace(ca=both), "from a CA that it trusts"),
            (secured.url, stranger, "its certificate is not from a CA in --tls-ca"),
            (misnamed.url, own, "its certificate does not name that host"),
            (etcd, own, "has it got TLS on"),
        ]
        errors = await asyncio.gather(*(refusal(url, files) for url, files, _ in cases))
    for (_, _, cause), error in zip(cases, errors, strict=True):
        assert cause in error


async def test_calls_and_watches_go_on_under_another_ca(tmp_path):
    own, new = Authority(tmp_path).issue(), Authority(tmp_path / "new")
    certificates = Certificates(TlsFiles(*own))
    with Etcd(tmp_path, tls=own) as etcd:
        store = await open_metadata(etcd.url, system_runtime(certificates))
        watch = store.watch("", await store.transact([], [Put("before", b"")]))
        event = asyncio.ensure_future(anext(watch))
        new.issue(folder=tmp_path)
        own.ca.write_bytes(new.pem)
        for _ in range(2):
            await certificates.refresh(Threads(1))
        assert await store.get("before")
        etcd.kill()
        await asyncio.to_thread(etcd.start)
        await soon(lambda: store.get("before"), ignoring=Unavailable)
        await store.transact([], [Put("after", b"")])
        assert [each.key for each in await event] == ["after"]
        await watch.aclose()
        await store.close()
