"""`tierlog node`."""

import functools
import time
from urllib.parse import quote

import click

from brokers.admin.nodes import DrainProgress
from metadata.damage import discard_unknown_topic
from tierlog.api.messages import Drain
from tierlog.client.connection import RETRY_SECONDS, Connection
from tierlog.runtime.certificates import Certificates
from tierlog_cli.options import client_options, metadata_option, run
from tierlog_cli.output import counted, printable
from tierlog_cli.servers.wiring import metadata_store
from tierlog_cli.tls_options import tls_options

_POLL_SECONDS = 0.5
_GOES_ON = "The drain stays in force: run this again to follow it, or add --cancel."


@click.group()
def node() -> None:
    """Drain a server, or declare a bookie lost. NODE is an id or address from `tierlog status`."""


@node.command()
@click.argument("name", metavar="NODE")
@click.option("--cancel", is_flag=True, help="Put the server back to work.")
@click.option(
    "--timeout-seconds",
    type=click.IntRange(0),
    default=3600,
    show_default=True,
    help="How long to wait.",
)
@client_options
def drain(connection: Connection, name: str, cancel: bool, timeout_seconds: int) -> None:
    """Move all work and data off a broker or bookie, and wait until it is safe to remove."""

    path, wanted = f"{_path(name)}/drain", Drain(cancel=cancel)
    ask = functools.partial(connection.call, "POST", path, DrainProgress, body=wanted)
    deadline, progress, shown = time.monotonic() + timeout_seconds, ask(), None
    server = f"{progress.role} {progress.node}"
    if cancel:
        click.echo(f"{server} is back at work")
        return
    while not progress.safe_to_remove:
        left = counted(progress.remaining, "partition" if progress.role == "broker" else "segment")
        if progress.blockers:
            causes = printable("; ".join(progress.blockers))
            raise click.ClickException(f"{server} is not safe to remove: {causes}. {_GOES_ON}")
        if time.monotonic() > deadline:
            raise click.ClickException(f"{server} still has {left}. {_GOES_ON}")
        if left != shown:
            click.echo(f"{server} has {left} left")
            shown = left
        time.sleep(_POLL_SECONDS)
        progress = ask(retry_seconds=RETRY_SECONDS)
    click.echo(f"{server} is safe to remove")


@node.command("declare-lost")
@click.argument("name", metavar="NODE")
@client_options
def declare_lost(connection: Connection, name: str) -> None:
    """Give up a dead bookie's data for good, so that recovery stops waiting for it."""
    connection.request("POST", f"{_path(name)}/declare-lost")
    click.echo(f"bookie {printable(name)} is declared lost")


@node.command("discard-topic")
@click.argument("topic_id")
@metadata_option
@tls_options
def discard_topic(topic_id: str, metadata: str, tls: Certificates | None) -> None:
    """Let the bookies delete the records of a topic that the metadata does not know."""

    async def work() -> None:
        async with metadata_store(metadata, tls) as store:
            await discard_unknown_topic(store, topic_id)

    run(work())
    click.echo(f"the bookies will delete what they hold of topic {printable(topic_id)}")


def _path(name: str) -> str:
    return f"/v1/nodes/{quote(name, safe='', errors='replace')}"
