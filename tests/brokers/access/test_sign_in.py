"""Credentials: SASL, basic and bearer, their rotation, and the first admin."""

import asyncio
import base64

import aiohttp
import pytest
from kafka.net.sasl.scram import ScramClient
from kafka.protocol import metadata, sasl

from brokers.access import service
from brokers.listeners import sign_in as listeners_sign_in
from metadata.store import scan
from tests.brokers.access.secured import ADMIN, OURS, THEIRS, Login, secured, sign_in
from tests.brokers.protocols.kafka.wire import connect
from tests.harness.waiting import soon
from tierlog_cli.servers import wiring

PASSWORD, NEXT = "pässword, the first", "password=the second"
FAILED, UNSUPPORTED, ILLEGAL_STATE = 58, 33, 34


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(listeners_sign_in, "FAILURE_PAUSE_SECONDS", 0)


@pytest.fixture
async def ada(server):
    login = await server.user("consume")
    await set_password(server, login, PASSWORD)
    return login


async def set_password(server, login, password, **fields):
    await server.do("PUT", f"/v1/users/{login.name}/password", {"password": password, **fields})


async def scram(server, name, password, mechanism="SCRAM-SHA-256"):
    """The challenge's fields, and the last response."""
    client = ScramClient(name, password, mechanism)
    async with connect(server.node.kafka_address) as wire:
        await wire.call(sasl.SaslHandshakeRequest(mechanism=mechanism))
        first = await wire.call(sasl.SaslAuthenticateRequest(auth_bytes=client.first_message()))
        client.process_server_first_message(first.auth_bytes)
        last = await wire.call(sasl.SaslAuthenticateRequest(auth_bytes=client.final_message()))
    if not last.error_code:
        client.process_server_final_message(last.auth_bytes)
    return dict(field.split(b"=", 1) for field in first.auth_bytes.split(b",")), last


async def basic(server, name, password):
    pair = base64.b64encode(f"{name}:{password}".encode()).decode()
    return await server.http(None, "GET", "/v1/whoami", Authorization=f"Basic {pair}")


async def works(server, name, password):
    async with connect(server.node.kafka_address) as wire:
        [outcome] = {
            (await sign_in(wire, name, password)).error_code == 0,
            (await scram(server, name, password))[1].error_code == 0,
            (await scram(server, name, password, "SCRAM-SHA-512"))[1].error_code == 0,
            (await basic(server, name, password)).status == 200,
        }
    return outcome


async def test_an_unknown_user_looks_like_a_wrong_password(server, ada):
    before, unknown = await scram(server, "bob", PASSWORD)
    known, wrong = await scram(server, ada.name, NEXT)
    assert (unknown.error_code, unknown.error_message) == (FAILED, wrong.error_message)
    assert (len(before[b"s"]), before[b"i"]) == (len(known[b"s"]), known[b"i"])
    assert before[b"s"] != known[b"s"]
    replies = [await basic(server, name, NEXT) for name in ("bob", ada.name)]
    assert replies[0][:2] == replies[1][:2]
    await server.do("POST", "/v1/users", {"name": "bob"})
    await set_password(server, Login("bob", ""), NEXT)
    assert (await scram(server, "bob", PASSWORD))[0][b"s"] == before[b"s"]


async def test_a_password_is_rotated_with_an_overlap(server, ada):
    for _ in range(2):  # As after a lost reply.
        await set_password(server, ada, NEXT, keep_old_seconds=3600)
    assert [await works(server, ada.name, each) for each in (PASSWORD, NEXT)] == [True, True]
    await set_password(server, ada, NEXT + "!", keep_old_seconds=1)
    assert not await works(server, ada.name, PASSWORD)
    await soon(lambda: refused(basic(server, ada.name, NEXT)))
    assert [await works(server, ada.name, each) for each in (NEXT, NEXT + "!")] == [False, True]
    await server.do("DELETE", f"/v1/users/{ada.name}/password")
    assert not await works(server, ada.name, NEXT + "!")


async def refused(request):
    return (await request).status == 401


async def test_a_token_serves_as_the_password_of_its_own_user_only(server, ada):
    assert (await basic(server, ada.name, ada.token)).body["user"] == ada.name
    assert (await basic(server, "admin", ada.token)).status == 401
    assert (await basic(server, f"{ada.name}@{THEIRS}", ada.token)).body["namespace"] == THEIRS
    assert (await basic(server, f"{ada.name}@nonsense", ada.token)).status == 401


async def test_only_hashes_are_stored(server, ada):
    stored = b"".join([i.value async for page in scan(server.broker.store, "") for i in page.items])
    assert ada.name.encode() in stored
    for secret in (PASSWORD, ada.token, ADMIN.token):
        assert secret.encode() not in stored
        assert base64.b64encode(secret.encode()) not in stored
    assert ADMIN.token not in repr(server.broker.config)


async def test_a_connection_has_one_try_in_the_right_order(server, ada):
    async with connect(server.node.kafka_address) as wire:
        early = sasl.SaslAuthenticateRequest(auth_bytes=f"\0{ada.name}\0{PASSWORD}".encode())
        assert (await wire.call(early)).error_code == ILLEGAL_STATE
        offered = await wire.call(sasl.SaslHandshakeRequest(mechanism="GSSAPI"))
        assert (offered.error_code, len(offered.mechanisms)) == (UNSUPPORTED, 3)
        assert (await sign_in(wire, ada.name, NEXT)).error_code == FAILED
        assert (await wire.call(early)).error_code == ILLEGAL_STATE
        wire.send(metadata.MetadataRequest(topics=[]))
        assert await wire.receive_frame() is None
    async with server.kafka(ada) as wire:
        again = await wire.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"))
        assert again.error_code == ILLEGAL_STATE


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
async def test_malformed_messages_fail_plainly(server, mechanism):
    as_another = [b"admin\0ada\0" + ADMIN.token.encode(), b"n,a=admin,n=ada,r=x"]
    for message in [b"", b"\xff\0\xff\0\xff", b"p=tls-unique,,n=a,r=b", b"\0" * 3, *as_another]:
        async with connect(server.node.kafka_address) as wire:
            await wire.call(sasl.SaslHandshakeRequest(mechanism=mechanism))
            reply = await wire.call(sasl.SaslAuthenticateRequest(auth_bytes=message))
            assert reply.error_code == FAILED, message


async def test_a_recorded_scram_exchange_cannot_be_played_again(server, ada):
    client, codes = ScramClient(ada.name, PASSWORD, "SCRAM-SHA-256"), []
    first = client.first_message()
    for fresh in (True, False):
        async with connect(server.node.kafka_address) as wire:
            await wire.call(sasl.SaslHandshakeRequest(mechanism="SCRAM-SHA-256"))
            challenge = await wire.call(sasl.SaslAuthenticateRequest(auth_bytes=first))
            if fresh:
                client.process_server_first_message(challenge.auth_bytes)
            final = sasl.SaslAuthenticateRequest(auth_bytes=client.final_message())
            codes.append((await wire.call(final)).error_code)
    assert codes == [0, FAILED]


async def test_the_oldest_handshake_is_followed_by_bare_messages(server, ada):
    for password, reply in ((NEXT, None), (PASSWORD, b"")):
        async with connect(server.node.kafka_address) as wire:
            await wire.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"), version=0)
            wire.send_frame(f"\0{ada.name}\0{password}".encode())
            assert await wire.receive_frame() == reply
            if reply is not None:
                assert (await wire.call(metadata.MetadataRequest(topics=[]))).brokers


async def test_guesses_wait_in_a_short_line_that_known_passwords_pass(server, ada, monkeypatch):
    assert (await basic(server, ada.name, PASSWORD)).status == 200
    monkeypatch.setattr(service, "HASHING_WAITERS_MAX", 2)
    guesses = await asyncio.gather(*(basic(server, ada.name, f"guess {n}") for n in range(30)))
    assert {guess.status for guess in guesses} == {401, 503}
    monkeypatch.setattr(service, "HASHING_WAITERS_MAX", 0)
    assert (await basic(server, ada.name, PASSWORD)).status == 200


async def test_bad_users_passwords_and_grants_are_refused_by_name(server, ada):
    user = f"/v1/users/{ada.name}"
    for method, path, body, cause in [
        ("POST", "/v1/users", {"name": "a@b"}, "illegal user name"),
        ("POST", "/v1/users", {"name": "anonymous"}, "without credentials"),
        ("POST", "/v1/users", {"name": ada.name}, "already exists"),
        ("POST", "/v1/users?namespace=no/where", {"name": "x"}, "no/where"),
        ("PUT", f"{user}/password", {"password": "short"}, "12 to 256"),
        ("POST", f"{user}/grants", {"action": "produce", "scope": "no/where"}, "no/where"),
        ("POST", f"{user}/grants", {"action": "monitor", "scope": OURS}, "whole cluster"),
        ("POST", f"{user}/grants", {"action": "admin", "scope": OURS, "topics": "a"}, "narrowed"),
        ("POST", f"{user}/grants", {"action": "consume", "scope": OURS, "topics": "*a"}, "illegal"),
        ("DELETE", f"{user}/grants?action=produce&scope={OURS}", None, "has no grant"),
        ("DELETE", "/v1/users/admin", None, "lock yourself out"),
        ("DELETE", "/v1/users/admin/grants?action=admin&scope=cluster", None, "lock yourself out"),
    ]:
        assert cause in (await server.http(ADMIN, method, path, body)).body["error"]["message"]


async def test_the_first_admin_is_made_once(tmp_path):
    async with secured(tmp_path) as server:
        root = await server.user("admin", home="public/default", scope="cluster")
        await server.do("DELETE", "/v1/users/admin", login=root)
    async with secured(tmp_path) as server:
        assert (await server.http(ADMIN, "GET", "/v1/users")).status == 401
        assert (await server.http(root, "GET", "/v1/users")).status == 200


async def test_an_open_broker_offers_no_mechanism_and_ignores_tokens(tmp_path):
    async with wiring.standalone(tmp_path) as node, connect(node.kafka_address) as wire:
        reply = await wire.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"))
        assert (reply.error_code, reply.mechanisms) == (UNSUPPORTED, [])
        async with aiohttp.request("GET", f"{node.http_url}/v1/whoami", headers=ADMIN.headers) as r:
            assert (await r.json())["auth"] is False


async def test_any_host_name_will_do_but_no_other_origin(server):
    own = {"Host": "log.example.test", "Origin": "https://log.example.test"}
    assert (await server.http(ADMIN, "GET", "/v1/status", **own)).status == 200
    other = own | {"Origin": "https://elsewhere.test"}
    assert (await server.http(ADMIN, "GET", "/v1/status", **other)).status == 403
