"""What a server makes of its security flags. No server is started, so nothing is bound."""

import click
import pytest

from tests.harness.certificates import Authority
from tests.harness.processes import run_tierlog
from tests.tierlog_cli.servers.test_settings import parse
from tierlog.errors import Invalid
from tierlog_cli.main import main
from tierlog_cli.options import run
from tierlog_cli.servers import commands as servers
from tierlog_cli.servers import wiring
from tierlog_cli.token_file import own_admin_token, read_token

TOKEN = "s3cret-_" * 4
REQUIRED = {
    "standalone": ("--data-dir=unused",),
    "broker": ("--metadata=unused", "--store=unused"),
    "bookie": ("--metadata=unused", "--data-dir=unused"),
    "offloader": ("--metadata=unused", "--store=unused"),
}


class WouldStart(Exception):
    pass


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls")).issue()


@pytest.fixture
def outcome(monkeypatch):
    """Runs a command up to its first step, and gives "starts" or the refusal."""

    def stop_here(*_, **__):
        raise WouldStart

    for name in ("standalone", "metadata_store", "bookie", "broker", "offloader"):
        monkeypatch.setattr(wiring, name, stop_here)
    monkeypatch.setattr(servers, "serve", lambda node, *_: run(node.__aenter__()))

    def outcome(command, *flags):
        known_as = () if command == "offloader" else ("--advertise=localhost",)
        try:
            getattr(servers, command).callback(
                **parse(command, *REQUIRED[command], *known_as, *flags)
            )
        except WouldStart:
            return "starts"
        except Invalid as error:
            return str(error)

    return outcome


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "192.0.2.1"])
@pytest.mark.parametrize("command", REQUIRED)
def test_a_host_beyond_loopback_needs_protection_or_consent(outcome, tls, command, host):
    flags = ("--host", host, *(["--metrics-port=9100"] if command == "offloader" else []))
    for_clients = command in ("broker", "standalone")
    auth = ["--auth"] * for_clients
    assert "--allow-unauthenticated" in outcome(command, *flags)
    assert "add --tls-cert" in outcome(command, *flags, *auth)
    assert ("add --auth;" if for_clients else "starts") in outcome(command, *flags, *tls.flags)
    assert outcome(command, *flags, *auth, *tls.flags) == "starts"
    assert outcome(command, *flags, "--allow-unauthenticated") == "starts"


@pytest.mark.parametrize("host", ["127.0.0.1", "127.0.0.2", "::1", "localhost"])
def test_loopback_needs_neither(outcome, host):
    assert outcome("broker", "--host", host) == "starts"


def test_an_offloader_without_a_port_is_not_exposed(outcome):
    assert outcome("offloader", "--host=0.0.0.0") == "starts"


def test_flags_that_belong_together_are_demanded_together(outcome, tls, tmp_path):
    assert outcome("bookie", "--tls-key", tls.key) == "--tls-key needs --tls-cert and --tls-ca too"
    public = ("--tls-public-cert", tls.cert)
    assert "needs --tls-public-key too" in outcome("broker", *tls.flags, *public)
    assert "needs --tls-cert and" in outcome("broker", *public, "--tls-public-key", tls.key)
    assert "needs --auth" in outcome("broker", "--admin-token-file", own_admin_token(tmp_path))
    assert "not valid for other" in outcome("bookie", *tls.flags, "--advertise=other")


@pytest.mark.parametrize("command", ["bookie", "cluster"])
def test_a_bad_certificate_is_one_line_before_anything_is_made(tls, tmp_path, command):
    flags = ("--data-dir", tmp_path / "data", *tls._replace(key=tls.cert).flags)
    metadata = ["--metadata=unused"] * (command == "bookie")
    done = run_tierlog(command, *flags, *metadata, check=False)
    assert (done.returncode, done.stderr) == (1, f"Error: {tls.cert} holds no private key\n")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["", "\n", " \r\n\r\n"])
def test_a_token_file_is_read_as_editors_save_it(tmp_path, encoding, ending):
    (path := tmp_path / "token").write_bytes((TOKEN + ending).encode(encoding))
    assert read_token(path) == TOKEN


@pytest.mark.parametrize(
    "text", [None, "", TOKEN[:31], TOKEN * 9, f"{TOKEN}\n{TOKEN}", f'"{TOKEN}"', f"token={TOKEN}"]
)
def test_a_bad_token_file_is_named_and_not_quoted(tmp_path, text):
    path = tmp_path / "token"
    if text is not None:
        path.write_text(text)
    with pytest.raises(Invalid, match="cannot read" if text is None else "32 to 256") as raised:
        read_token(path)
    assert str(path) in str(raised.value) and "s3cret" not in str(raised.value)


def test_the_first_admins_token_is_made_once_and_for_its_owner_alone(tmp_path):
    token = read_token(path := own_admin_token(tmp_path))
    assert read_token(own_admin_token(tmp_path)) == token
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_client_takes_one_token():
    with pytest.raises(click.UsageError, match="either --token or --token-file"):
        main(
            ["topic", "list", "--url=unused", "--token=a", "--token-file=b"], standalone_mode=False
        )
