"""Our declarations, and the library's, against the schemas in Kafka's own jar."""

import json
import re
import zipfile
from pathlib import Path
from uuid import UUID

import pytest

from brokers.protocols.kafka.apis import APIS
from brokers.protocols.kafka.declaring import DECLARED, declare
from brokers.protocols.kafka.decoding import Malformed, decode_request
from tests.brokers.protocols.kafka.wire import frame_of

JARS = Path(__file__).parents[4] / ".tools" / "jars" / "kafka"


def kafkas_schema(name):
    [jar] = JARS.glob("kafka-clients-*.jar")
    with zipfile.ZipFile(jar) as archive:
        text = archive.read(f"common/message/{name}.json").decode()
    return json.loads(re.sub(r"(?m)^\s*//.*$", "", text), strict=False)


def holds(versions, version):
    first, more, last = re.fullmatch(r"(\d+|none)([+-]?)(\d*)", versions or "none").groups()
    return first != "none" and int(first) <= version <= (99 if more == "+" else int(last or first))


def layout(fields, version, structs):
    """A row for each field: its name, type, whether it may be null, default, tag and fields."""
    rows = []
    for field in fields:
        if holds(field["versions"], version):
            inner = field.get("fields") or structs.get(field["type"].removeprefix("[]"))
            kind = re.sub(r"[A-Z]\w*", "struct", field["type"]).replace("records", "bytes")
            default = str(field.get("default", "")).lower()
            rows.append(
                (
                    field["name"].replace("_", "").lower(),
                    kind,
                    holds(field.get("nullableVersions"), version),
                    "" if default in ("0", "false") else default,
                    int(field["tag"]) if "tag" in field else None,
                    layout(inner, version, structs) if inner else None,
                )
            )
    return rows


def without_unused_tags(theirs, ours):
    """We may leave a tagged field out."""
    named = {row[0]: row[-1] for row in ours}
    return [
        (*row[:-1], row[-1] and without_unused_tags(row[-1], named.get(row[0]) or []))
        for row in theirs
        if row[4] is None or row[0] in named
    ]


@pytest.mark.parametrize("name", sorted(DECLARED))
def test_a_declaration_is_kafkas_message(name):
    kind, schema = DECLARED[name], kafkas_schema(name)
    structs = {struct["name"]: struct["fields"] for struct in schema.get("commonStructs", [])}
    assert schema["apiKey"] == kind.API_KEY
    assert holds(schema["validVersions"], kind.max_version)
    for version in range(kind.max_version + 1):
        if holds(schema["validVersions"], version):
            assert kind.flexible_version_q(version) == holds(schema["flexibleVersions"], version)
            ours = layout(kind.json["fields"], version, {})
            assert ours == without_unused_tags(layout(schema["fields"], version, structs), ours)


def test_no_request_is_offered_in_a_version_that_its_class_lacks():
    assert [key for key, api in APIS.items() if api.last_version > api.request.max_version] == []


@pytest.fixture
def example():
    yield declare(
        "ExampleRequest",
        key=99,
        last_version=0,
        flexible_from=0,
        fields="""
        ids         []uuid
        rate        float64
        first       Place?  =null
            number  int32
            id      uuid
        second      Place?  =null
        third       Place
        note        string  tag:3
        """,
    )
    del DECLARED["ExampleRequest"]


def test_every_kind_of_field_is_decoded(example):
    some_id, place = UUID(int=2**127 + 5), example.Place(number=7)
    sent = example(ids=[some_id], rate=1.5, second=place, third=place, note="é")
    got = decode_request(memoryview(frame_of(sent, 0)), example, 0).request
    assert (got.ids, got.rate, got.first, got.note) == ([some_id], 1.5, None, "é")
    assert (got.second.number, got.second.id, got.third.number) == (7, None, 7)


def test_a_tagged_field_of_the_wrong_size_is_refused(example):
    frame = frame_of(example(third=example.Place(), note="ab"), 0)
    assert frame.endswith(b"\x01\x03\x03\x03ab")
    with pytest.raises(Malformed, match="note is not 2 bytes"):
        decode_request(memoryview(frame[:-4] + b"\x02\x03ab"), example, 0)
