"""`tierlog mirror`."""

import time
from collections.abc import Sequence
from pathlib import Path

import click

from tierlog.api.mirrors import (
    MirrorDetail,
    MirroredPartition,
    MirrorList,
    MirrorSummary,
    NewMirror,
    Promote,
    Promotion,
    Resume,
    Resumed,
    mirror_path,
)
from tierlog.client.connection import RETRY_SECONDS, Connection
from tierlog_cli.commands.topic import parse_pairs
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import counted, print_json, print_table, printable, utc_time

_PROMOTE_SECONDS = 600
"""For one request, which closes every partition."""
_POLL_SECONDS_MIN, _POLL_SECONDS_MAX = 0.5, 10


@click.group()
def mirror() -> None:
    """Copy topics from Kafka or another tierlog, at their own offsets."""


@mirror.command()
@click.argument("name")
@click.option(
    "--from",
    "source",
    required=True,
    metavar="URL",
    help="kafka://HOST:PORT,HOST:PORT, or the URLs of another tierlog.",
)
@click.option("--topics", required=True, metavar="REGEX", help="It must match a whole name.")
@click.option(
    "--client-config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="TLS and credentials for the source, as a Kafka client's properties.",
)
@click.option("--registry", metavar="URL", help="Kafka's schema registry. A tierlog has its own.")
@click.option("--from-namespace", metavar="TENANT/NAME", help="In a tierlog.  [default: the same]")
@click.option(
    "--config",
    multiple=True,
    metavar="NAME=VALUE",
    help="A setting for each new topic, such as a retention. It wins over the source's.",
)
@click.option("--replace", is_flag=True, help="Give these values to the mirror of this name.")
@client_options
def create(
    connection: Connection,
    name: str,
    source: str,
    topics: str,
    client_config: Path | None,
    registry: str | None,
    from_namespace: str | None,
    config: tuple[str, ...],
    replace: bool,
) -> None:
    """Begin to copy the matching topics, and those that match later."""
    from tierlog_cli.client_config import read_client_config

    new = NewMirror(
        name=name,
        source=source,
        topics=topics,
        source_namespace=from_namespace,
        registry=registry,
        config=parse_pairs(config),
        replace=replace,
        **({"access": read_client_config(client_config)} if client_config else {}),
    )
    created = connection.call("POST", "/v1/mirrors", MirrorSummary, body=new)
    matches = counted(created.topics, "topic") if created.topics else "no topic yet"
    click.echo(f"Mirror {name} copies {matches} into {created.namespace}")


@mirror.command("list")
@json_option
@client_options
def list_mirrors(connection: Connection, as_json: bool) -> None:
    """List the mirrors, with their lag."""
    found = connection.get("/v1/mirrors", MirrorList).mirrors
    if as_json:
        print_json(found)
    else:
        print_mirrors(found)
        _print_problems(found)


@mirror.command()
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show how far each partition is, and why one has stopped."""
    detail = connection.get(mirror_path(name), MirrorDetail)
    if as_json:
        print_json(detail)
        return
    print_mirrors([detail])
    if detail.partition_states:
        click.echo()
        _print_partitions(detail.partition_states)
    _print_problems([detail])


@mirror.command()
@click.argument("name")
@click.option("--now", is_flag=True, help="For a dead source: do not wait for it.")
@client_options
def promote(connection: Connection, name: str, now: bool) -> None:
    """Wait until nothing is behind, and open the topics to producers.

    Stop the source's producers first. Until it is done, it can be interrupted without harm.
    """
    path, began, shown = f"{mirror_path(name)}/promote", time.monotonic(), ""
    options = {"seconds": _PROMOTE_SECONDS, "retry_seconds": RETRY_SECONDS}
    while not (
        at := connection.call("POST", path, Promotion, None, Promote(now=now), **options)
    ).done:
        if at.waits_for != shown:
            click.echo(f"Waiting: {printable(shown := at.waits_for)}", err=True)
        time.sleep(min(max((time.monotonic() - began) / 10, _POLL_SECONDS_MIN), _POLL_SECONDS_MAX))
    click.echo(f"Promoted {name}: its topics take writes. Delete it once all consumers have moved.")
    if at.doubtful:
        click.echo("\nThese may be missing what the source had from END on:")
        _print_partitions(at.doubtful)
    if at.gap:
        click.echo(f"\nNew offsets begin {at.gap:,} later, so that none of the source's is reused.")


@mirror.command()
@click.argument("name")
@click.argument("topic")
@client_options
def resume(connection: Connection, name: str, topic: str) -> None:
    """Accept the loss that has stopped a topic's partitions, and copy what follows it."""
    path = f"{mirror_path(name)}/resume"
    resumed = connection.call("POST", path, Resumed, body=Resume(topic=topic))
    click.echo(f"Resumed {counted(resumed.partitions, 'partition')}")


@mirror.command()
@click.argument("name")
@client_options
def delete(connection: Connection, name: str) -> None:
    """Stop copying, and forget the credentials. The topics stay, closed unless promoted."""
    connection.request("DELETE", mirror_path(name))
    click.echo(f"Deleted {name}")


@mirror.command()
@click.argument("replica_id", metavar="ID", type=click.UUID)
@client_options
def release(connection: Connection, replica_id: object) -> None:
    """At a source: let erasures stop waiting for another cluster's mirror, which is gone."""
    connection.request("DELETE", f"/v1/replicas/{replica_id}")
    click.echo(f"Released {replica_id}")


def print_mirrors(mirrors: Sequence[MirrorSummary]) -> None:
    print_table(
        ("mirror", "state", "source", "namespace", "topics", "lag", "complete until"),
        (
            (m.name, m.state, m.source, m.namespace, m.topics, m.lag, _time(m.current_ms))
            for m in mirrors
        ),
    )


def _print_partitions(partitions: Sequence[MirroredPartition]) -> None:
    print_table(
        ("topic", "partition", "end", "source's end", "lag", "complete until", "state"),
        (
            (
                *(at.topic, at.partition, at.end_offset, at.source_end_offset, at.lag),
                _time(at.current_ms),
                "stopped: " * at.stopped + at.problem or None,
            )
            for at in partitions
        ),
    )


def _print_problems(mirrors: Sequence[MirrorSummary]) -> None:
    for each in mirrors:
        for problem in each.problems:
            click.echo(f"Problem in {each.name}: {printable(problem)}")


def _time(time_ms: int | None) -> str | None:
    return None if time_ms is None else utc_time(time_ms)
