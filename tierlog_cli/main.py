"""The `tierlog` command. A subcommand's module is imported only when it runs."""

import importlib
from typing import Any

import click

from tierlog.errors import TierlogError
from tierlog_cli.output import printable

COMMANDS = {
    "demo": ("demo.command:demo", "Run the main job from end to end, and exit."),
    "standalone": ("servers.commands:standalone", "Run a whole cluster in one process."),
    "cluster": ("servers.cluster:cluster", "Run etcd and a cluster of local processes."),
    "bookie": ("servers.commands:bookie", "Run a storage server for the hot tier."),
    "broker": ("servers.commands:broker", "Run a broker."),
    "offloader": ("servers.commands:offloader", "Run an offloader, which writes the cold tier."),
    "topic": ("commands.topic:topic", "Create, show, change, offload and delete topics."),
    "produce": ("commands.produce:produce", "Write lines, JSON, CSV or Parquet to a topic."),
    "consume": ("commands.consume:consume", "Print a topic's records."),
    "erase": ("commands.erase:erase", "Erase a key's records and every copy of them."),
    "erasure": ("commands.erase:erasure", "Show how far an erasure is."),
    "append": ("commands.events:append", "Append events to a key that is still at a version."),
    "history": ("commands.events:history", "Print one key's records."),
    "group": ("commands.group:group", "List, show, reset and delete consumer groups."),
    "subscription": (
        "commands.subscription:subscription",
        "List, show, move, redrive and delete subscriptions.",
    ),
    "mirror": ("commands.mirror:mirror", "Copy topics from Kafka or another tierlog."),
    "schema": ("commands.schema:schema", "Give a topic a schema, and apply it to its history."),
    "tenant": ("commands.tenant:tenant", "Create, show, change and delete tenants."),
    "namespace": ("commands.namespace:namespace", "Create, show, change and delete namespaces."),
    "user": ("commands.user:user", "Create, show and delete users, and set their passwords."),
    "token": ("commands.token:token", "Create, list and revoke a user's tokens."),
    "grant": ("commands.grant:grant", "Give, list and revoke a user's grants."),
    "audit": ("commands.audit:audit", "Print the log of admin actions and erasures."),
    "sql": ("commands.sql:sql", "Run Spark SQL with topics as tables."),
    "status": ("commands.status:status", "Show the servers, and what needs attention."),
    "node": ("commands.node:node", "Drain a server, or declare a bookie lost."),
    "upgrade": ("commands.upgrade:upgrade", "Raise a cluster to the newest stored format."),
    "verify": ("commands.verify:verify", "Check the cold tier's manifests, files and checksums."),
    "store": ("commands.store:group", "Move the cold tier's store, or rebuild its manifests."),
    "clock": ("commands.clock:clock", "Confirm a clock that has jumped."),
    "restore": ("commands.restore:restore", "Build a new cluster from the bucket and the bookies."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, attribute = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(
            importlib.import_module(f"tierlog_cli.{module}"), attribute
        )
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TierlogError as error:
            raise click.ClickException(printable(error)) from error


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tierlog", message="tierlog %(version)s")
def main() -> None:
    """An event log for Kafka and Pulsar clients that keeps its history as Parquet, for Spark."""
