import subprocess

import pytest
from cryptography.hazmat.primitives import serialization

from brokers.mirrors.addresses import tls_context
from tests.harness.certificates import Authority
from tests.harness.processes import program
from tierlog.errors import Invalid
from tierlog_cli.client_config import read_client_config

SASL = "security.protocol=SASL_SSL\nsasl.mechanism=PLAIN\n"


def read(folder, text):
    (path := folder / "client.properties").write_bytes(text.encode())
    return read_client_config(path)


@pytest.mark.parametrize(
    "text",
    [
        SASL + "sasl.username=ada\nsasl.password=a\\b=c#d",
        "\ufeff"
        + (SASL + "# note\nsasl.username = ada \nsasl.password=a\\b=c#d\n").replace("\n", "\r\n"),
        SASL
        + 'sasl.jaas.config=Module required \\\n username="ada" \\\n password="a\\\\\\\\b=c#d";',
        SASL + "sasl.jaas.config: Module required username='ada' password='a\\\\\\\\b=c#d';",
    ],
    ids=["librdkafka", "saved on Windows", "Java", "single quotes"],
)
def test_each_clients_way_to_write_a_password_gives_the_same(tmp_path, text):
    access = read(tmp_path, text)
    assert (access.tls, access.mechanism) == (True, "PLAIN")
    assert (access.username, access.password) == ("ada", "a\\b=c#d")
    assert "ada" not in repr(access)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hunter2", "none of a Kafka client's settings"),
        ("sasl.username=ada\nsasl.password=hunter2", "security.protocol"),
        ('token="hunter2"', "token in .* has quotes"),
        ("token=a\nssl.endpoint.identification.algorithm='none'", "algorithm in .* has quotes"),
        (SASL.replace("PLAIN", "GSSAPI"), "SCRAM-SHA-512"),
        (SASL + "sasl.password=hunter2", "sasl.username"),
        ("security.protocol=SSL\nssl.ca.location=absent.pem", "absent.pem"),
        ("security.protocol=SSL\nssl.truststore.location=client.properties", "neither PEM nor"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_its_cause_and_no_secret(tmp_path, text, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        read(tmp_path, text)
    assert "hunter2" not in str(refusal.value)


def test_an_encrypted_key_inside_the_file_is_opened(tmp_path):
    issued = Authority(tmp_path).issue()
    key = serialization.load_pem_private_key(issued.key.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"hunter2"),
    )
    inline = {"key": key.decode(), "certificate.chain": issued.cert.read_text()}
    lines = [
        f"ssl.keystore.{name}=" + " \\\n".join(pem.splitlines()) for name, pem in inline.items()
    ]
    access = read(tmp_path, "\n".join([*lines, "ssl.key.password=hunter2"]))
    assert access.certificate == issued.cert.read_text() + issued.key.read_text()


@pytest.mark.long
def test_stores_that_keytool_has_made_are_read_or_refused_with_the_way_out(tmp_path):
    authority = Authority(tmp_path)

    def keytool(store, *args):
        command = [
            program("keytool"),
            *args,
            "-keystore",
            tmp_path / store,
            "-storepass",
            "hunter2",
        ]
        subprocess.run(command, check=True, capture_output=True)

    trust = ("-importcert", "-noprompt", "-file", authority.file)
    keytool("trust.jks", *trust)
    keytool("old.jks", *trust, "-storetype", "JKS")
    keytool("keys.p12", "-genkeypair", "-keyalg", "EC", "-dname", "CN=client")
    stores = "ssl.truststore.location=trust.jks\nssl.keystore.location=keys.p12\n"
    text = stores + "ssl.truststore.password=hunter2\nssl.keystore.password=hunter2"
    access = read(tmp_path, text)
    assert access.ca.encode() == authority.pem and "PRIVATE KEY" in access.certificate
    assert len(tls_context(access).get_ca_certs()) == 1
    with pytest.raises(Invalid, match="keytool -importkeystore"):
        read(tmp_path, text.replace("trust.jks", "old.jks"))
