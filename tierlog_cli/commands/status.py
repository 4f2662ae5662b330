"""`tierlog status`."""

import click
from click.core import ParameterSource

from brokers.admin.departures import DownBroker
from brokers.admin.status import BrokerStatus, Status, cluster_status
from brokers.monitoring.lag_row import Lag
from tierlog.client.connection import Connection
from tierlog.runtime.certificates import Certificates
from tierlog_cli.commands.mirror import print_mirrors
from tierlog_cli.options import client_options, json_option, run, setting
from tierlog_cli.output import counted, human_bytes, print_json, print_table, printable
from tierlog_cli.servers.wiring import metadata_store
from tierlog_cli.tls_options import tls_options


@click.command()
@json_option
@setting(
    "--metadata",
    metavar="URL",
    help="Ask etcd itself: it needs no broker, and shows no lag.",
)
@tls_options
@client_options
def status(
    connection: Connection, as_json: bool, metadata: str | None, tls: Certificates | None
) -> None:
    """Show the servers, the hot tier, who is behind, and what needs attention."""
    source = click.get_current_context().get_parameter_source
    url_wins = (source("url"), source("metadata")) == (
        ParameterSource.COMMANDLINE,
        ParameterSource.ENVIRONMENT,
    )
    if metadata and not url_wins:
        found = run(_from_metadata(metadata, tls))
    else:
        found = connection.call("GET", "/v1/status", Status, {"lag": True})
    if as_json:
        print_json(found)
    else:
        _print(found)


async def _from_metadata(url: str, tls: Certificates | None) -> Status:
    async with metadata_store(url, tls) as store:
        return await cluster_status(store)


def _print(found: Status) -> None:
    click.echo(f"Cluster {found.cluster_id}\n")
    brokers: list[tuple[BrokerStatus | DownBroker, str, int | None]] = [
        (each, "draining" if each.draining else "active", each.partitions) for each in found.brokers
    ]
    brokers += [(each, "down", None) for each in found.down_brokers]
    print_table(
        ("broker", "state", "zone", "kafka", "http", "partitions"),
        (
            (broker.id, state, broker.zone or None, broker.kafka_address, broker.http_url, owned)
            for broker, state, owned in brokers
        ),
    )
    click.echo()
    print_table(
        ("bookie", "state", "zone", "address", "segments", "used", "free"),
        (
            (
                bookie.id,
                bookie.state + ", down" * (not bookie.alive) + ", read-only" * bookie.read_only,
                bookie.zone or None,
                bookie.address,
                bookie.segments,
                human_bytes(bookie.used_bytes) if bookie.alive else None,
                human_bytes(bookie.free_bytes) if bookie.alive else None,
            )
            for bookie in found.bookies
        ),
    )
    if found.mirrors:
        click.echo()
        print_mirrors(found.mirrors)
    _print_lags(found)
    click.echo(
        f"\n{counted(len(found.offloaders), 'offloader')}. "
        f"Hot tier: {counted(found.open_segments, 'open segment')} and "
        f"{found.sealed_segments:,} sealed ({human_bytes(found.sealed_bytes)})."
    )
    for problem in found.problems:
        click.echo(f"Problem: {printable(problem)}")
    if not found.problems:
        click.echo("No problems.")


def _print_lags(found: Status) -> None:
    if found.lags:
        click.echo()
        rows = (
            (lag.name, lag.kind, f"{lag.namespace}/{lag.topic}", lag.consumers, _records(lag))
            for lag in found.lags
        )
        print_table(("behind", "kind", "topic", "consumers", "lag"), rows)
    if found.lags_left_out:
        click.echo(f"And {found.lags_left_out:,} more, which the console lists.")
    if found.lag_silent_brokers:
        click.echo(f"{counted(found.lag_silent_brokers, 'broker')} did not tell any lag in time.")


def _records(lag: Lag) -> str:
    if not lag.partitions:
        return "unknown"
    return f"{lag.records} or more" if lag.unknown else str(lag.records)
