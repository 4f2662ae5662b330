"""Every server flag is also a variable and a key in the config file."""

import click
import pytest

from tests.harness.cluster import Server
from tests.harness.processes import free_port
from tierlog_cli.main import main

SERVERS = ["standalone", "cluster", "bookie", "broker", "offloader"]


def command_of(name):
    return main.get_command(click.Context(main), name)


def parse(name, *args):
    return command_of(name).make_context(name, list(map(str, args))).params


def flags_of(name):
    return [option for option in command_of(name).params if option.expose_value]


def other_than_default(option):
    if option.is_flag:
        return not option.default
    if isinstance(option.type, click.IntRange):
        return 1 + (option.default if isinstance(option.default, int) else option.type.min)
    if isinstance(option.type, click.Choice):
        return next(each for each in option.type.choices if each != option.default)
    return "debug"


@pytest.mark.parametrize("name", SERVERS)
def test_a_flag_a_variable_and_a_key_mean_the_same(name, tmp_path, monkeypatch):
    values = {option: other_than_default(option) for option in flags_of(name)}
    by_flags = parse(
        name,
        *(
            (option.opts if value else option.secondary_opts)[0]
            if option.is_flag
            else f"{option.opts[0]}={value}"
            for option, value in values.items()
        ),
    )
    assert all(by_flags[option.name] != option.default for option in values)

    path = tmp_path / "tierlog.toml"
    path.write_text("\n".join(f"{each.name} = {value!r}".lower() for each, value in values.items()))
    assert parse(name, "--config-file", path) == by_flags

    for option, value in values.items():
        monkeypatch.setenv(f"TIERLOG_{option.name.upper()}", str(value))
    assert parse(name) == by_flags


def test_a_server_takes_a_flag_over_a_variable_over_the_file(etcd, tmp_path):
    port, path = free_port(), tmp_path / "tierlog.toml"
    path.write_text(
        f'metadata = "{etcd}"\ndata-dir = "{tmp_path}/from-file"\nport = {free_port()}\n'
        "kafka_port = 9092  # A broker's, and so not this server's concern.\n"
    )
    bookie = Server(tmp_path / "bookie.log", "bookie", "--port", port)
    bookie.env = {
        "TIERLOG_CONFIG_FILE": str(path),
        "TIERLOG_DATA_DIR": str(tmp_path / "from-variable"),
        "TIERLOG_PORT": str(free_port()),
    }
    with bookie:
        assert f"is ready at 127.0.0.1:{port}" in bookie.wait_ready().log
    assert [folder.name for folder in tmp_path.glob("from-*")] == ["from-variable"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_the_file_is_read_as_editors_save_it(tmp_path, encoding, ending):
    path = tmp_path / "tierlog.toml"
    path.write_text("data_dir = 'Zürich'\nkafka_port = 1\n", encoding, newline=ending)
    found = parse("standalone", "--config-file", path)
    assert (found["data_dir"].name, found["kafka_port"]) == ("Zürich", 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"kafka_port = ", "line 1"),
        (b"\nhost = '\xfc'", "line 2 is not UTF-8"),
        (b"kafka_prot = 1", "no server has the setting 'kafka_prot'"),
        (b"[broker]\nkafka_port = 1", "[broker] is a table"),
        (b"metadata = ['a', 'b']", "metadata takes one value"),
        (b"kafka_port = 1\nkafka-port = 2", "kafka_port is set twice"),
        (b"kafka_port = 70000", "kafka_port: 70000 is not in the range"),
        (b"kafka_port = 1.5", "kafka_port: '1.5' is not a valid integer"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, cause):
    path = tmp_path / "tierlog.toml"
    if content:
        path.write_bytes(content)
    with pytest.raises(click.ClickException) as raised:
        parse("standalone", "--data-dir", tmp_path, "--config-file", path)
    assert str(path) in raised.value.message
    assert cause in raised.value.message


def test_a_log_level_may_be_in_capitals():
    assert parse("standalone", "--data-dir=d", "--log-level=DEBUG")["log_level"] == "debug"
