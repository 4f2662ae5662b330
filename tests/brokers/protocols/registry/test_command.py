"""`tierlog schema`, on files as editors save them."""

import json

import pytest
from click.testing import CliRunner

from tests.brokers.protocols.registry.clients import create, http, succeed
from tests.tierlog.schemas.samples import record
from tierlog.schemas.limits import SCHEMA_BYTES_MAX
from tierlog_cli.main import main

AVRO = json.dumps(record(n="int") | {"doc": "café"}, indent=2, ensure_ascii=False)


@pytest.fixture
def add(server, topic, tmp_path):
    create(server, topic)

    def run(name, data, *flags):
        (tmp_path / name).write_bytes(data)
        arguments = [topic, str(tmp_path / name), "--url", server.http_url, *flags]
        return CliRunner().invoke(main, ["schema", "add", *arguments])

    return run


def test_encodings_and_line_ends_give_one_version(add, server, topic):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"):
        for end in ("\n", "\r\n"):
            assert add("A.AVSC", AVRO.replace("\n", end).encode(encoding)).exit_code == 0
    assert add("schema.txt", AVRO.encode(), "--format", "avro").exit_code == 0
    assert succeed(server, "GET", f"/registry/subjects/{topic}-value/versions") == [1]


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.avsc", AVRO.encode("cp1252"), "line 10 is not UTF-8"),
        ("a.txt", AVRO.encode(), "give --format"),
        ("a.json", AVRO.encode(), "not a JSON Schema: type cannot be 'record'"),
        ("a.avsc", AVRO.replace('"café"', '"café",').encode(), "(line 11)"),
        ("a.proto", b"", "defines nothing"),
        ("a.avsc", b" " * (SCHEMA_BYTES_MAX + 1), "larger than 0.25 MiB"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_refused_with_its_cause(add, server, topic, name, data, cause):
    done = add(name, data)
    assert done.exit_code != 0
    assert cause in done.stderr
    assert http(server, "GET", f"/registry/subjects/{topic}-value/versions")[0] == 404
