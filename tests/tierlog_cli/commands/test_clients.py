"""`topic`, `produce`, `consume` and `status` against a running server."""

import itertools
import json
import os
import pty
import subprocess
import uuid

import pytest
from click.testing import CliRunner

from tests.harness.processes import TIERLOG, free_port
from tests.harness.relay import Relay
from tests.harness.waiting import eventually
from tierlog.client.connection import Connection
from tierlog_cli.main import COMMANDS, main


@pytest.fixture
def cli(standalone):
    """Runs a command in this process, which saves starting Python for each."""

    def run(*args, code=0, url=standalone.http_url):
        result = CliRunner().invoke(
            main, list(map(str, args)), env={"TIERLOG_URL": url}, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result.stderr if code else result.stdout

    return run


@pytest.fixture
def file(tmp_path):
    def write(lines, name="input.txt"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return tmp_path / name

    return write


@pytest.fixture
def topic(cli):
    name = uuid.uuid4().hex
    cli("topic", "create", name)
    return name


def spawn(standalone, *args, **streams):
    return subprocess.Popen([*TIERLOG, *map(str, args), "--url", standalone.http_url], **streams)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    assert command in cli("--help")
    assert "Usage:" in cli(command, "--help")


def test_a_topic_is_managed_from_start_to_end(cli, file):
    here = ("--namespace", "shop/eu")
    config = ("--config", "cleanup.policy=compact", "--config", "segment.ms=90000")
    cli("topic", "create", "prices", *config, *here)
    cli("topic", "alter", "prices", "--reset", "segment.ms", "--partitions", 2, *here)
    listed = cli("topic", "list", *here).splitlines()
    assert listed[1].split() == ["prices", "2", "cleanup.policy=compact"]
    cli("produce", "prices", file(["k,v", "a,1", "a,2"], "in.csv"), "--key-field", "K", *here)
    cli("topic", "compact", "prices", *here)
    cli("topic", "delete", "prices", *here)
    assert (
        cli("topic", "describe", "prices", *here, code=1) == "Error: there is no topic 'prices'\n"
    )
    cli("topic", "undelete", "prices", *here)
    assert "HOT FROM" in cli("topic", "describe", "prices", *here)
    (record,) = map(
        json.loads, cli("consume", "prices", "--until-end", "--json", *here).splitlines()
    )
    assert (record["offset"], record["key"], record["value"]) == (1, "a", '{"k":"a","v":"2"}')


def test_a_file_of_many_batches_comes_back_from_both_tiers(cli, topic, file):
    lines = [f"line {n}" for n in range(25_000)]
    assert cli("produce", topic, file(lines[:-5])) == f"Stored 24,995 records in {topic}\n"
    cli("topic", "offload", topic, "--evict")
    cli("produce", topic, file(lines[-5:]))
    assert cli("consume", topic, "--until-end").splitlines() == lines


@pytest.mark.parametrize(
    ("start", "values"),
    [
        ("earliest", "abc"),
        ("latest", ""),
        ("2", "c"),
        ("99", ""),
        ("1970-01-01T00:00:01.5", "bc"),
        ("1970-01-01T01:00:03+01:00", "c"),
        ("2999-01-01", ""),
    ],
)
def test_consume_starts_where_it_is_told(standalone, cli, topic, start, values):
    records = [{"value": text, "timestamp_ms": 1000 * n} for n, text in enumerate("abc", 1)]
    with Connection(standalone.http_url) as connection:
        body = json.dumps({"records": records}).encode()
        connection.request("POST", f"/v1/topics/{topic}/records", body=body)
    assert cli("consume", topic, "--from", start, "--until-end").split() == list(values)


def test_a_bad_line_is_named_with_the_count_stored(cli, topic, file):
    message = cli("produce", topic, file(["1", "2", "{", "4"], "in.jsonl"), code=1)
    assert message.startswith("Error: line 3: it is not one whole JSON value")
    assert message.endswith("Stored 2 records: all before that line.\n")
    assert cli("consume", topic, "--until-end").split() == ["1", "2"]


def test_a_line_that_the_broker_refuses_is_found_within_its_batch(cli, topic, file):
    schema = {"type": "object", "properties": {"id": {"type": "integer"}}}
    cli("schema", "add", topic, file([json.dumps(schema)], "schema.json"))
    cli("topic", "alter", topic, "--config", "value.schema.validation=true", "--partitions", 3)
    lines = [json.dumps({"id": None if n == 40 else n}) for n in range(1, 60)]
    message = cli("produce", topic, file(lines, "in.jsonl"), "--key-field", "id", code=1)
    stored = cli("consume", topic, "--until-end").splitlines()
    assert message.startswith("Error: line 40: ")
    assert f"Stored {len(stored)} records: all before that line" in message
    assert set(lines[:39]) <= set(stored)


def test_lost_replies_store_nothing_twice(standalone, cli, topic, file):
    cli("topic", "alter", topic, "--config", "max.message.bytes=300")
    lines, losing = list(map(str, range(40))), itertools.cycle([True, False])
    with Relay(standalone.http_url, lambda method, _: method == "POST" and next(losing)) as relay:
        cli("produce", topic, file(lines), url=relay.url)
    assert cli("consume", topic, "--until-end").split() == lines


def test_giving_up_says_what_is_in_doubt(standalone, cli, topic, file):
    with Relay(standalone.http_url, lambda _, path: "/records" in path) as relay:
        message = cli("produce", topic, file("ab"), "--retry-seconds", 0, url=relay.url, code=1)
    assert message.endswith("Stored 0 records, and perhaps 2 more.\n")


def test_a_pipe_streams_through_and_a_closed_one_ends_consume_quietly(standalone, topic):
    pipe = subprocess.PIPE
    with (
        spawn(standalone, "produce", topic, stdin=pipe, bufsize=0) as producer,
        spawn(standalone, "consume", topic, stdout=pipe, stderr=pipe) as consumer,
    ):
        for line in (b"first\n", b"second\n"):
            producer.stdin.write(line)
            assert consumer.stdout.readline() == line
        consumer.stdout.close()
        assert (consumer.wait(30), consumer.stderr.read()) == (0, b"")
    assert producer.returncode == 0


def test_a_pipe_that_closes_in_the_middle_ends_consume_quietly(standalone, cli, topic, file):
    cli("produce", topic, file(["x" * 100] * 5000))
    pipe = subprocess.PIPE
    with spawn(standalone, "consume", topic, "--until-end", stdout=pipe, stderr=pipe) as consumer:
        consumer.stdout.readline()
        consumer.stdout.close()
        assert (consumer.wait(30), consumer.stderr.read()) == (0, b"")


def test_a_terminal_gets_a_progress_bar(standalone, topic, file, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    shown = bytearray()
    with spawn(standalone, "produce", topic, file("abc"), stderr=terminal):
        os.close(terminal)
        eventually(lambda: shown.extend(os.read(screen, 4096)) or b"100%" in shown)
    os.close(screen)


def test_status_shows_the_servers(standalone, cli):
    found = json.loads(cli("status", "--json"))
    assert [broker["kafka_address"] for broker in found["brokers"]] == [standalone.kafka_address]
    assert found["bookies"][0]["id"] in cli("status")
    assert "no other broker" in cli("node", "drain", standalone.kafka_address, code=1)
    cli("node", "drain", standalone.http_url, "--cancel")
    eventually(lambda: "draining" not in cli("status"))


def test_failures_take_one_line(cli, topic):
    dead = f"http://127.0.0.1:{free_port()}"
    messages = {
        cli("topic", "list", url=dead, code=1): f"cannot reach a broker at {dead}",
        cli("topic", "create", "\x1b[2J\n", code=1): r"illegal topic name '\x1b[2J\n'",
        cli("topic", "create", topic, code=1): "already exists",
        cli("consume", topic, "--partition", 1, code=1): "has no partition 1",
    }
    for message, cause in messages.items():
        assert cause in message
        assert message.count("\n") == 1
