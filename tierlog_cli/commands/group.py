"""`tierlog group`."""

import click

from tierlog.api.groups import GroupDetail, GroupList, GroupReset, MovedPositions
from tierlog.client.connection import Connection
from tierlog_cli.commands.consume import Start, to_option
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import print_json, print_table, printable


@click.group()
def group() -> None:
    """List, show, reset and delete consumer groups."""


@group.command("list")
@json_option
@client_options
def list_groups(connection: Connection, as_json: bool) -> None:
    """List the groups of a namespace."""
    groups = connection.get("/v1/groups", GroupList).groups
    if as_json:
        print_json(groups)
    else:
        rows = ((each.name, each.state, each.member_count, each.type) for each in groups)
        print_table(("name", "state", "members", "type"), rows)


@group.command()
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show a group's positions, its lag, and which member reads each partition."""
    detail = connection.call("GET", "/v1/group", GroupDetail, {"name": name})
    if as_json:
        print_json(detail)
        return
    summary = (detail.name, detail.state, detail.member_count, detail.protocol or None, detail.type)
    print_table(("name", "state", "members", "assignor", "type"), [summary])
    click.echo()
    print_table(
        ("topic", "partition", "offset", "end", "lag", "member"),
        (
            (each.topic, each.partition, each.offset, each.end_offset, each.lag, each.member)
            for each in detail.positions
        ),
    )


@group.command()
@click.argument("name")
@click.option("--topic", required=True, help="The topic whose positions move.")
@to_option
@click.option("--partition", type=click.IntRange(0), help="Only this partition.")
@click.option("--dry-run", is_flag=True, help="Show the new positions, and change nothing.")
@client_options
def reset(
    connection: Connection, name: str, topic: str, to: Start, partition: int | None, dry_run: bool
) -> None:
    """Move a group's positions in a topic. The group must have no members."""
    wanted = GroupReset(
        topic=topic, partition=partition, offset=to.offset, time_ms=to.time_ms, dry_run=dry_run
    )
    moved = connection.call("POST", "/v1/group/reset", MovedPositions, {"name": name}, wanted)
    rows = ((topic, each.partition, each.offset) for each in moved.positions)
    print_table(("topic", "partition", "would be" if dry_run else "offset"), rows)


@group.command()
@click.argument("name")
@client_options
def delete(connection: Connection, name: str) -> None:
    """Delete a group and its positions. The group must have no members."""
    connection.request("DELETE", "/v1/group", {"name": name})
    click.echo(f"Deleted {printable(name)}")
