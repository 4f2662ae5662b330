"""`tierlog produce`, run again after it has stopped."""

import dataclasses
import gzip
import itertools
import json
import os
import uuid

import pandas
import pytest

from tests.tierlog_cli.commands.test_produce import Topic
from tierlog.errors import TierlogError
from tierlog_cli.input.cells import Spelling
from tierlog_cli.input.csv_rows import CsvOptions
from tierlog_cli.input.files import Options
from tierlog_cli.input.timestamps import TimestampOptions
from tierlog_cli.load import meter
from tierlog_cli.load.sender import Sender

LINES = [json.dumps({"id": n % 7, "n": n}) for n in range(40)]
KEYED = ("--key-field", "id")


class Death(BaseException):
    """Nothing handles it, so the command gets no chance to tidy up."""


class Load(Topic):
    def __init__(self, url, folder, monkeypatch):
        super().__init__(url, folder)
        self.run(
            "topic", "alter", self.name, "--partitions", 3, "--config", "max.message.bytes=300"
        )
        self._monkeypatch = monkeypatch
        self.path = self.write(LINES)

    def write(self, lines, name="in.jsonl"):
        return self.file(name, "".join(f"{line}\n" for line in lines))

    def go(self, *options, code=0):
        return self.run("produce", self.name, self.path, *KEYED, *options, code=code)

    def die(self, at, *options, arrives=True):
        """At the batch of that number, which the broker has then stored or not."""
        post, numbers = Sender._post, itertools.count(1)

        async def dying(*args):
            is_last = next(numbers) == at
            if arrives or not is_last:
                await post(*args)
            if is_last:
                raise Death

        with self._monkeypatch.context() as patch, pytest.raises(Death):
            patch.setattr(Sender, "_post", dying)
            self.go(*options)

    def be_forgotten(self):
        """As after seven days, the partition refuses the next batch."""
        post, numbers = Sender._post, itertools.count()

        async def refusing(*args):
            if not next(numbers):
                raise TierlogError.from_code("unknown_producer", "forgotten")
            await post(*args)

        self._monkeypatch.setattr(Sender, "_post", refusing)

    def holds(self, lines):
        """Each once, and each key's in order."""

        def key(line):
            return json.loads(line)["id"]

        return sorted(self.values(), key=key) == sorted(lines, key=key)


@pytest.fixture
def load(standalone, tmp_path, monkeypatch):
    import brokers.log.errors  # noqa: F401  It defines the broker's codes.

    monkeypatch.setenv("TIERLOG_STATE_DIR", str(tmp_path / "state"))
    return Load(standalone.http_url, tmp_path, monkeypatch)


@pytest.mark.parametrize("forgotten", [False, True])
@pytest.mark.parametrize("arrives", [False, True])
@pytest.mark.parametrize("at", [1, 2, 5])
def test_it_goes_on_whether_the_last_batch_came_or_not(load, at, arrives, forgotten):
    load.die(at, arrives=arrives)
    if forgotten:
        load.be_forgotten()
    load.go()
    assert load.holds(LINES)


def test_equal_records_survive_one_death_after_another(load):
    load.write(lines := [json.dumps({"id": n % 3 or None}) for n in range(90)])
    for arrives in (True, False, True, False):
        load.die(3, arrives=arrives)
    load.go()
    assert sorted(load.values()) == sorted(lines)


def test_a_finished_file_leaves_nothing_and_is_stored_again(load):
    load.die(2)
    assert "from an earlier run" in load.go()
    assert [path.name for path in load.folder.glob("state/**/*") if path.is_file()] == ["lock"]
    assert load.go() == f"Stored 40 records in {load.name}\n"
    assert load.holds(LINES * 2)


def test_the_first_load_of_a_file_does_not_pass_for_the_second(load):
    load.go()
    load.die(1, arrives=False)
    load.be_forgotten()
    load.go()
    assert load.holds(LINES * 2)


def test_a_batch_that_may_have_been_compacted_away_is_the_users_choice(load):
    load.run("topic", "alter", load.name, "--config", "cleanup.policy=compact")
    load.write(lines := [json.dumps({"id": 1, "n": n}) for n in range(4)])
    load.die(1)
    load.run("topic", "compact", load.name)
    load.be_forgotten()
    assert "4 records, from line 1 to 4, went to partition" in load.go(code=1)
    load.be_forgotten()
    assert "Stored 0 records" in load.go("--in-doubt", "skip")
    assert load.values() == lines[-1:]


def test_a_mended_line_goes_on_and_so_does_a_longer_file(load):
    load.write([*LINES[:20], "{", *LINES[21:30]])
    assert "Running the command again goes on" in load.go(code=1)
    load.file("in.jsonl", gzip.compress("\r\n".join(LINES).encode()))
    assert "Stored 20 records" in load.go()
    assert load.holds(LINES)


def test_a_refused_line_can_be_removed_though_later_ones_are_stored(load):
    load.with_schema("s.json", {"properties": {"n": {"type": "integer"}}})
    load.run("topic", "alter", load.name, "--reset", "max.message.bytes")
    load.write([*LINES[:8], '{"id": 1, "n": "x"}', *LINES[8:]])
    assert "and some after it" in load.go(code=1)
    load.write(LINES)
    load.go()
    assert load.holds(LINES)


def test_a_file_that_was_cut_down_to_the_rest_is_stored_whole(load):
    load.write([*LINES[:10], "{"])
    load.go(code=1)
    load.write(LINES[10:])
    assert "not the file whose load was interrupted" in load.go("--if-changed", "go-on")
    assert load.holds(LINES)


@pytest.mark.parametrize(
    "lines", [['{"id": 0, "n": -1}', *LINES[1:]], LINES[1:], LINES[::-1], LINES[:5]]
)
def test_a_change_in_what_is_stored_stops_it(load, lines):
    load.write([*LINES[:10], "{"])
    load.go(code=1)
    load.write(lines)
    assert "stored 10 records of this file, and they have" in load.go(code=1)
    assert load.holds(LINES[:10])
    load.go("--if-changed", "reload")
    assert load.holds(LINES[:10] + lines)


def test_other_options_stop_it_unless_it_is_told_to_go_on(load):
    load.die(3)
    assert "--key-field has changed" in load.go("--key-field", "n", code=1)
    load.go("--key-field", "n", "--if-changed", "go-on")
    assert sorted(load.values()) == sorted(LINES)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((), ("--timezone", "Europe/Oslo")),
        (("--clock-change", "earlier"), ("--clock-change", "later")),
    ],
)
def test_another_reading_of_the_times_stops_it(load, first, second):
    load.write([json.dumps({"id": n, "at": "2009-02-13 23:31:30"}) for n in range(20)])
    dated = ("--timestamp-field", "at")
    load.die(2, *dated, *first)
    assert f"{second[0]} has changed" in load.go(*dated, *second, code=1)
    load.go(*dated, *first, "--timezone", "UTC")
    assert [each.timestamp for each in load.records()] == [1_234_567_890_000] * 20


def test_a_schema_and_partitions_may_be_added_in_between(load):
    load.path = load.write(["id,n", *(f"{n % 7},{n}" for n in range(40))], "in.csv")
    load.die(4)
    load.with_schema("s.json", {"properties": {"n": {"type": "integer"}}})
    load.run("topic", "alter", load.name, "--partitions", 5)
    load.go()
    assert sorted(int(json.loads(value)["n"]) for value in load.values()) == list(range(40))


def test_a_new_topic_of_the_same_name_gets_everything(load):
    load.die(4)
    load.run("topic", "delete", load.name)
    load.run("topic", "create", load.name)
    load.go()
    assert load.values() == LINES


def test_restart_starts_over_even_from_a_damaged_checkpoint(load):
    load.write([*LINES[:10], "{"])
    load.go(code=1)
    load.write(LINES)
    next(load.folder.glob("state/*/*/checkpoint")).write_text("?")
    assert "is damaged" in load.go(code=1)
    load.go("--restart")
    assert load.holds(LINES[:10] + LINES)


def test_a_folder_repeats_no_file_until_it_is_finished_as_a_whole(load):
    folder = load.folder / "out"
    folder.mkdir()
    load.write(LINES[:10], "out/1.jsonl")
    load.write([*LINES[10:20], "{"], "out/2.jsonl")
    load.path = folder
    load.go(code=1)
    load.path = load.write(LINES[10:30], "out/2.jsonl")
    assert "Stored 10 records" in load.go()
    assert "give --restart" in load.go()
    load.write(LINES[30:], "out/0.jsonl")
    os.utime(folder / "1.jsonl", (0, 0))
    load.path = folder
    assert load.go().endswith(f"Stored 10 records in {load.name}, after 30 from an earlier run\n")
    assert sorted(load.values()) == sorted(LINES)
    assert "Stored 40 records" in load.go()


def test_a_home_that_cannot_be_written_does_not_stop_a_load(load, monkeypatch):
    assert "cannot write" in load.go("--state-dir", load.path / "state", code=1)
    monkeypatch.delenv("TIERLOG_STATE_DIR")
    monkeypatch.setenv("XDG_STATE_HOME", str(load.path))
    assert "cannot go on if it is interrupted" in load.go()
    assert load.holds(LINES)


def test_a_log_gets_lines_of_progress(load, monkeypatch):
    monkeypatch.setattr(meter, "LINE_SECONDS", 0)
    assert "100% of 750 B: stored " in load.go()


def test_a_partitioned_folder_keeps_its_columns_and_times(load):
    at = pandas.to_datetime(["2009-02-13T23:31:30.123Z"] * 2)
    load.path = load.folder / uuid.uuid4().hex
    pandas.DataFrame({"id": [1, 2], "at": at}).to_parquet(load.path, partition_cols=["id"])
    (load.path / "id=2" / "more.json").write_text('{"at": 1234567890123}')
    load.go("--timestamp-field", "at")
    found = sorted((r.key, json.loads(r.value)["id"], r.timestamp) for r in load.records())
    assert found == [(b"%d" % n, n, 1_234_567_890_123) for n in (1, 2, 2)]
    (load.path / "README.md").write_text("Hello")
    assert "README.md is not in a format of the files beside it" in load.go(code=2)


def test_times_that_the_broker_would_replace_are_refused(load):
    load.run("topic", "alter", load.name, "--config", "message.timestamp.type=LogAppendTime")
    assert "message.timestamp.type" in load.go("--timestamp-field", "n", code=1)


@pytest.mark.parametrize(
    ("row", "first", "second"),
    [
        ("{n},x", ("--columns", "id,a"), ("--columns", "id,b")),
        ("{n},1234567890", ("--timestamp-field", "a"), ("--timestamp-unit", "ms")),
        ("{n},1.234", (), ("--decimal", ",")),
        ("{n},\u00e9", (), ("--encoding", "cp1252")),
    ],
)
def test_an_option_that_makes_other_records_of_the_stored_rows_stops_it(load, row, first, second):
    if "--decimal" in second:
        load.with_schema("s.json", {"properties": {"a": {"type": "number"}}})
    load.path = load.write([row.format(n=n) for n in range(40)], "in.csv")
    first = ("--columns", "id,a", *first)
    load.die(2, *first)
    stored = load.values()
    assert f"{second[0]} has changed" in load.go(*first, *second, code=1)
    assert load.values() == stored
    load.go(*first)
    assert len(load.values()) == 40


def test_every_option_for_reading_is_kept_in_the_checkpoint():
    def all_given(kind):
        return kind(**{each.name: "given" for each in dataclasses.fields(kind)})

    groups = {"csv": CsvOptions, "spelling": Spelling, "timestamps": TimestampOptions}
    options = dataclasses.replace(
        all_given(Options), **{name: all_given(kind) for name, kind in groups.items()}
    )
    count = sum(len(dataclasses.fields(kind)) for kind in (Options, *groups.values()))
    derived = ["comma_is_likely"]
    assert len(options.shaping_flags()) == count - len(groups) - len(derived)


def test_an_option_that_leaves_the_stored_records_as_they_are_may_be_added(load):
    load.write([json.dumps({"id": n, "at": 1_234_567_890}) for n in range(20)])
    load.die(2, "--timestamp-field", "at")
    load.go("--timestamp-field", "at", "--timestamp-unit", "s", "--allow-undated")
    assert [each.timestamp for each in load.records()] == [1_234_567_890_000] * 20
