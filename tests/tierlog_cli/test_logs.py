"""A server's log."""

import json
import logging
import os
import re
import subprocess
import sys

import pytest
from aiohttp.http_exceptions import BadHttpMessage

from tests.harness.processes import run_tierlog
from tierlog.errors import Unavailable
from tierlog_cli.logs.lines import TEXT_CHARS_MAX, Lines
from tierlog_cli.logs.redaction import keep_secret, redact
from tierlog_cli.logs.writer import QUEUED_LINES_MAX, Writer

FORGERY = 'x\n2026-01-01T00:00:00.000Z INFO a: b\r\x1b[2J\u2028\x85\udc80"}\n{"level": "info"}'


def record(message, *args, error=None, **extra):
    failure = error and (type(error), error, None)
    logger = logging.getLogger("brokers.test")
    return logger.makeRecord(
        logger.name, logging.WARNING, "", 0, message, args, failure, extra=extra
    )


def test_json_has_the_fields_and_keeps_a_users_text_whole():
    extra = {"topic": FORGERY, "partition": 3, "share": float("nan"), "level": "forged"}
    line = Lines("broker-1", True).format(
        record("of %s", Unavailable(FORGERY), error=KeyError(1), **extra)
    )
    assert line.isascii() and line.isprintable()
    entry = json.loads(line)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", entry.pop("time"))
    assert entry == {
        "level": "warning",
        "logger": "brokers.test",
        "node": "broker-1",
        "pid": os.getpid(),
        "message": f"of {FORGERY}",
        "exception": "KeyError: 1",
        "topic": FORGERY,
        "partition": 3,
        "share": "nan",
        "code": Unavailable.code,
    }


def test_in_text_only_a_record_begins_a_line():
    text = Lines("", False).format(record("of %s", FORGERY, error=ValueError(FORGERY)))
    first, *others = text.splitlines()
    assert " WARNING brokers.test: of x\\n2026" in first
    assert others and all(line.startswith("  | ") for line in others)
    assert all(line.isprintable() for line in (first, *others))


@pytest.mark.parametrize(
    "text",
    [
        "cannot use s3://AKIA:SECRET/SECRET@bucket/prefix",
        "etcd://SECRET@host:2379",
        "https://user:SECRET@host/",
        "GET /a?X-Amz-Credential=SECRET&X-Amz-Signature=SECRET&X-Amz-Security-Token=SECRET",
        "b'Authorization: Basic SECRET'",
        "{'Authorization': 'AWS4-HMAC-SHA256 SECRET, SECRET'}",
        "got Bearer SECRETSECRETSECRET",
        "no user 'tierlog_SECRETSECRETSECRETSECRETSECRETSECRET'",
        "Config(admin_token='SECRET')",
        '{"password": "a SECRET", "SecretAccessKey": "SECRET"}',
        "-----BEGIN EC PRIVATE KEY-----\nSECRET\nSECRET\n-----END EC PRIVATE KEY-----",
        "-----BEGIN PRIVATE KEY-----\nSECRET",
        "it was known-SECRET-of-this-server",
    ],
)
@pytest.mark.parametrize("as_json", [False, True])
def test_a_secret_is_hidden_wherever_it_is(text, as_json):
    keep_secret("known-SECRET-of-this-server")
    line = Lines("", as_json).format(record("%s", text, error=ValueError(text), field=text))
    assert "SECRET" not in line and "[hidden]" in line


@pytest.mark.parametrize(
    "text",
    [
        "s3://bucket/cold/@admin/tenancy cannot be read",
        "http://127.0.0.1:9000/bucket/@logs/groups",
        "the first admin's token is in data/admin.token",
        "send a bearer token",
    ],
)
def test_other_text_stays(text):
    assert redact(text) == text


def test_a_malformed_request_is_not_quoted():
    line = Lines("", False).format(record("failed", error=BadHttpMessage("b'half-a-SECRET'")))
    assert "BadHttpMessage" in line and "SECRET" not in line


def test_a_long_message_is_cut():
    line = Lines("", False).format(record("%s", "://a:" * 1_000_000))
    assert len(line) < TEXT_CHARS_MAX + 200 and "cut from 5000000" in line


@pytest.mark.parametrize("blocking", [True, False])
def test_a_stuck_pipe_costs_lines_and_holds_nobody_up(blocking):
    reading, writing = os.pipe()
    os.set_blocking(writing, blocking)
    writer, count = Writer(writing), 3 * QUEUED_LINES_MAX
    for number in range(count):
        writer.handle(record("%1000d", number))
    with open(reading) as pipe:
        kept, dropped = [], 0
        while len(kept) + dropped < count:
            if note := re.match(r"dropped (\d+) log lines", line := pipe.readline()):
                dropped += int(note[1])
            else:
                kept.append(int(line))
        assert dropped and len(kept) + dropped == count
        assert kept == sorted(set(kept)) and kept[:QUEUED_LINES_MAX] == [*range(QUEUED_LINES_MAX)]
        writer.flush()
        writer.handle(record("%d", "SECRET"))
        line = pipe.readline()
        assert "cannot format a message" in line and "SECRET" not in line
    os.close(writing)


def test_libraries_are_quiet_and_nothing_gets_past_the_format():
    script = """
import logging, threading, warnings
from tierlog_cli.logs import Log
Log("bookie", "debug", "json")
logging.getLogger("bookies.journal").debug("ours")
for library in ("botocore.auth", "aiohttp.access", "one.that.comes.later"):
    logging.getLogger(library).info("theirs")
warnings.warn("a warning")
thread = threading.Thread(target=int, args=["password=SECRET"])
thread.start(), thread.join()
int("password=SECRET")
"""
    done = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    entries = list(map(json.loads, done.stderr.splitlines()))
    assert [each["level"] for each in entries] == ["debug", "warning", "critical", "critical"]
    assert "SECRET" not in done.stderr


def test_the_error_that_ends_a_server_is_json_and_hides_credentials(tmp_path):
    flags = ("--metadata", "sql://me:SECRET@localhost", "--data-dir", tmp_path)
    done = run_tierlog("bookie", *flags, "--log-format=json", check=False)
    assert "'sql://[hidden]@localhost' is no metadata URL" in json.loads(done.stderr)["message"]
    assert done.returncode == 1
