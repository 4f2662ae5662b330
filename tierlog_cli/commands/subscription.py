"""`tierlog subscription`."""

import click

from tierlog.api.messages import TopicSummary
from tierlog.api.paths import topic_path
from tierlog.api.subscriptions import (
    Redrive,
    RedriveStep,
    SeekTo,
    Sought,
    SubscriptionDetail,
    SubscriptionList,
    subscription_path,
)
from tierlog.client.connection import RETRY_SECONDS, Connection
from tierlog.errors import Unavailable
from tierlog_cli.commands.consume import Start, to_option
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import counted, print_json, print_table, printable


@click.group()
def subscription() -> None:
    """List, show, move, redrive and delete a topic's subscriptions."""


@subscription.command("list")
@click.argument("topic")
@json_option
@client_options
def list_subscriptions(connection: Connection, topic: str, as_json: bool) -> None:
    """List the subscriptions of a topic."""
    path = f"{topic_path(topic)}/subscriptions"
    found = connection.get(path, SubscriptionList)
    if as_json:
        print_json(found.subscriptions)
    else:
        rows = (
            (each.name, each.type, each.dead_letter_topic or None) for each in found.subscriptions
        )
        print_table(("name", "type", "dead letters"), rows)


@subscription.command()
@click.argument("topic")
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, topic: str, name: str, as_json: bool) -> None:
    """Show a subscription's backlog and consumers. --json adds its settings."""
    path = subscription_path(topic, name)
    detail = connection.get(path, SubscriptionDetail)
    if as_json:
        print_json(detail)
        return
    summary = (detail.name, detail.type, detail.backlog, detail.unacknowledged)
    print_table(("name", "type", "backlog", "unacknowledged"), [summary])
    click.echo()
    print_table(
        ("partition", "offset", "end", "backlog", "unacknowledged", "waiting"),
        (
            (at.partition, at.offset, at.end_offset, at.backlog, at.unacknowledged, at.waiting)
            for at in detail.partitions
        ),
    )
    if detail.consumers:
        click.echo()
        rows = ((each.name, each.unacknowledged) for each in detail.consumers)
        print_table(("consumer", "unacknowledged"), rows)
    for cursor in detail.partitions:
        if cursor.problem:
            click.echo(f"Partition {cursor.partition}: {printable(cursor.problem)}")


@subscription.command()
@click.argument("topic")
@click.argument("name")
@to_option
@click.option("--partition", type=click.IntRange(0), help="Only this partition.")
@client_options
def seek(connection: Connection, topic: str, name: str, to: Start, partition: int | None) -> None:
    """Move a subscription. All before the new place counts as acknowledged, and nothing after."""
    wanted = SeekTo(partition=partition, offset=to.offset, time_ms=to.time_ms, end=to == Start())
    sought = connection.call("POST", f"{subscription_path(topic, name)}/seek", Sought, body=wanted)
    print_table(("partition", "offset"), ((at.partition, at.offset) for at in sought.positions))


@subscription.command()
@click.argument("topic")
@click.argument("name")
@click.option("--limit", type=click.IntRange(1), help="At most this many, to try a fix on a few.")
@client_options
def redrive(connection: Connection, topic: str, name: str, limit: int | None) -> None:
    """Send a subscription's dead letters back to it alone. A repeat sends only new ones."""
    path = f"{subscription_path(topic, name)}/redrive"
    topic_id = connection.get(f"{topic_path(topic)}/summary", TopicSummary).id
    # After a lost reply, a repeat would not know how much of the limit is used.
    options = {"topic_id": topic_id, "retry_seconds": 0 if limit else RETRY_SECONDS}
    sent, skipped, until, more = 0, 0, None, True
    try:
        while more and sent != limit:
            wanted = Redrive(limit=limit and limit - sent, until=until)
            step = connection.call("POST", path, RedriveStep, None, wanted, **options)
            sent, skipped = sent + step.sent, skipped + step.skipped
            until, more = step.until, step.more
            if step.full:
                raise Unavailable(
                    "a partition holds as many redriven messages as it can: repeat this once the "
                    "consumers have worked them off"
                )
    finally:
        if sent or not more:
            click.echo(f"Sent {counted(sent, 'dead letter')} back to {name}")
        if skipped:
            click.echo(f"Passed over {skipped:,} whose messages are in the queue anyway")


@subscription.command()
@click.argument("topic")
@click.argument("name")
@client_options
def delete(connection: Connection, topic: str, name: str) -> None:
    """Delete a subscription and what it has acknowledged. Its consumers get an error."""
    connection.request("DELETE", subscription_path(topic, name))
    click.echo(f"Deleted {name}")
