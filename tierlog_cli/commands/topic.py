"""`tierlog topic`."""

from collections.abc import Iterable

import click

from tierlog.api.key_index import CHANGING
from tierlog.api.messages import (
    JOB_SECONDS_MAX,
    DeletedTopics,
    NewTopic,
    Offload,
    Purge,
    Salvaged,
    TopicChange,
    TopicDetail,
    TopicPage,
    TopicSummary,
    Undelete,
)
from tierlog.api.paths import partition_path, topic_path
from tierlog.client.connection import Connection
from tierlog_cli.commands.key_index import follow_index, index
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import counted, print_json, print_table, printable, utc_time

_REPLY_MARGIN_SECONDS = 60

_partitions_option = click.option(
    "--partitions", type=click.IntRange(1), metavar="N", help="How many partitions it has."
)
_config_option = click.option(
    "--config", multiple=True, metavar="KEY=VALUE", help="A topic setting. May be repeated."
)
_timeout_option = click.option(
    "--timeout-seconds",
    type=click.IntRange(1, JOB_SECONDS_MAX),
    default=3600,
    show_default=True,
    help="How long to wait.",
)


@click.group()
def topic() -> None:
    """Create, show, change, offload and delete topics."""


topic.add_command(index)


@topic.command()
@click.argument("name")
@_partitions_option
@_config_option
@client_options
def create(connection: Connection, name: str, partitions: int | None, config: list[str]) -> None:
    """Create a topic."""
    new = NewTopic(name=name, partitions=partitions, config=parse_pairs(config))
    created = connection.call("POST", "/v1/topics", TopicSummary, body=new)
    click.echo(f"Created {name} with {counted(created.partitions, 'partition')}")


@topic.command("list")
@click.option("--deleted", is_flag=True, help="List the deleted ones that can be brought back.")
@json_option
@client_options
def list_topics(connection: Connection, deleted: bool, as_json: bool) -> None:
    """List the topics of a namespace."""
    if deleted:
        _list_deleted(connection, as_json)
        return
    page = connection.call("GET", "/v1/topics", TopicPage)
    topics = list(page.topics)
    while page.more:
        page = connection.call("GET", "/v1/topics", TopicPage, {"after": topics[-1].name})
        topics += page.topics
    if as_json:
        print_json(topics)
    else:
        rows = ((each.name, each.partitions, _settings(each)) for each in topics)
        print_table(("name", "partitions", "settings"), rows)


@topic.command()
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show a topic's settings, and where each partition's offsets lie."""
    detail = connection.call("GET", topic_path(name), TopicDetail)
    if as_json:
        print_json(detail)
        return
    print_table(("name", "id", "settings"), [(detail.name, detail.id, _settings(detail))])
    if detail.key_index not in ("on", "off"):
        click.echo(f"\nKey index: {detail.key_index}. See `tierlog topic index`.")
    click.echo(f"\nIceberg table: {printable(detail.iceberg)}\n")
    print_table(
        ("partition", "owner", "start", "hot from", "end", "hot segments"),
        (
            (
                state.partition,
                state.owner,
                state.start_offset,
                state.hot_offset,
                state.end_offset,
                state.hot_segments,
            )
            for state in detail.partition_states
        ),
    )


@topic.command()
@click.argument("name")
@_config_option
@click.option("--reset", multiple=True, metavar="KEY", help="Take a setting back to its default.")
@_partitions_option
@click.option("--no-wait", is_flag=True, help="Do not wait for a change of key.index.")
@client_options
def alter(
    connection: Connection,
    name: str,
    config: list[str],
    reset: list[str],
    partitions: int | None,
    no_wait: bool,
) -> None:
    """Change a topic's settings, or add partitions.

    A change of key.index takes a while, and goes on if this command is interrupted.
    """
    if not (config or reset or partitions):
        raise click.UsageError("give --config, --reset or --partitions")
    change = TopicChange(
        partitions=partitions, config={**dict.fromkeys(reset), **parse_pairs(config)}
    )
    changed = connection.call("PATCH", topic_path(name), TopicSummary, body=change)
    click.echo(f"Changed {name}")
    if "key.index" in change.config and changed.key_index in CHANGING and not no_wait:
        follow_index(connection, name)


@topic.command()
@click.argument("name")
@client_options
def delete(connection: Connection, name: str) -> None:
    """Delete a topic. Its data stays for the offloader's grace period."""
    connection.request("DELETE", topic_path(name))
    click.echo(f"Deleted {name}. `tierlog topic undelete` works until the grace period ends.")


@topic.command()
@click.argument("name")
@click.option("--as", "new_name", metavar="NAME", help="Bring it back under this name.")
@client_options
def undelete(connection: Connection, name: str, new_name: str | None) -> None:
    """Bring back the topic of this name that was deleted last."""
    path = f"{topic_path(name)}/undelete"
    topic = connection.call("POST", path, TopicSummary, body=Undelete(name=new_name))
    click.echo(f"Brought back {name}" + f" as {topic.name}" * (topic.name != name))


@topic.command()
@click.argument("name")
@_timeout_option
@click.confirmation_option(prompt="The deleted topic's records will be gone for good. Go on?")
@client_options
def purge(connection: Connection, name: str, timeout_seconds: int) -> None:
    """Destroy the deleted topics of this name now, and free their space. A live one stays."""
    wanted, seconds = (
        Purge(timeout_seconds=timeout_seconds),
        timeout_seconds + _REPLY_MARGIN_SECONDS,
    )
    connection.call("POST", f"{topic_path(name)}/purge", type(None), body=wanted, seconds=seconds)
    click.echo(f"Purged {name}")


@topic.command()
@click.argument("name")
@click.option("--evict", is_flag=True, help="Also drop the hot copies.")
@_timeout_option
@client_options
def offload(connection: Connection, name: str, evict: bool, timeout_seconds: int) -> None:
    """Return once all that is acknowledged so far is in the cold tier."""
    request_offload(connection, name, Offload(evict=evict, timeout_seconds=timeout_seconds))
    click.echo(f"Offloaded {name}")


@topic.command()
@click.argument("name")
@_timeout_option
@client_options
def compact(connection: Connection, name: str, timeout_seconds: int) -> None:
    """Offload, merge and compact now, and return when that is done."""
    request_offload(connection, name, Offload(compact=True, timeout_seconds=timeout_seconds))
    click.echo(f"Compacted {name}")


@topic.command()
@click.argument("name")
@click.option("--partition", type=click.IntRange(0), required=True, help="The stopped one.")
@click.confirmation_option(prompt="Acknowledged records may be lost for good. Go on?")
@client_options
def salvage(connection: Connection, name: str, partition: int) -> None:
    """Give up the records that no bookie can supply, so that a stopped partition goes on."""
    path = f"{partition_path(name, partition)}/salvage"
    lost = connection.call("POST", path, Salvaged).given_up
    for span in lost:
        click.echo(f"Gave up offsets {span.first_offset} to {span.end_offset - 1}")
    if not lost:
        click.echo("No offsets had to be given up")


def request_offload(connection: Connection, name: str, wanted: Offload) -> None:
    seconds = wanted.timeout_seconds + _REPLY_MARGIN_SECONDS
    connection.call("POST", f"{topic_path(name)}/offload", type(None), body=wanted, seconds=seconds)


def parse_pairs(texts: Iterable[str], flag: str = "--config") -> dict[str, str]:
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write KEY=VALUE, not {text!r}", param_hint=flag)
        pairs[key.strip()] = value
    return pairs


def _list_deleted(connection: Connection, as_json: bool) -> None:
    topics = connection.call("GET", "/v1/deleted-topics", DeletedTopics).topics
    if as_json:
        print_json(topics)
    else:
        rows = (
            (each.topic.name, each.topic.partitions, utc_time(each.deleted_ms)) for each in topics
        )
        print_table(("name", "partitions", "deleted"), rows)


def _settings(summary: TopicSummary) -> str | None:
    return " ".join(f"{key}={value}" for key, value in sorted(summary.config.items())) or None
