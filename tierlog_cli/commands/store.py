"""`tierlog store`."""

import contextlib
from collections.abc import AsyncIterator, Sequence

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn

from offloader.backup.rebuild import Loss, Rebuilt
from offloader.backup.store_admin import Report, StoreAdmin
from tierlog.cold.objects import open_objects
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.system import system_runtime
from tierlog_cli.options import json_option, metadata_option, namespace_option, run, store_option
from tierlog_cli.output import counted, print_json, printable
from tierlog_cli.servers.wiring import metadata_store
from tierlog_cli.tls_options import tls_options


@click.group("store")
def group() -> None:
    """Move the cold tier's store, or rebuild its manifests."""


@group.command()
@metadata_option
@store_option
@click.option(
    "--allow-incomplete",
    is_flag=True,
    help="Move even if the new place lacks something, because the old one is lost.",
)
@tls_options
def move(metadata: str, store: str, allow_incomplete: bool, tls: Certificates | None) -> None:
    """Make the copy at --store the cluster's store, after checking that it is whole.

    Stop the offloaders before you finish the copy. This command copies and deletes no records.
    """

    async def work() -> list[str]:
        async with _admin(metadata, store, tls) as admin:
            return await admin.move(allow_incomplete)

    problems = run(work())
    for problem in problems:
        click.echo(printable(problem), err=True)
    if problems and not allow_incomplete:
        raise click.ClickException(f"{store} is not whole, so nothing was moved: finish the copy")
    first = "Run `tierlog store rebuild`. " if problems else ""
    click.echo(f"The store is now {store}. {first}Restart the brokers on it, then the offloaders.")


@group.command()
@click.argument("topics", nargs=-1, metavar="[TOPIC]...")
@metadata_option
@store_option
@namespace_option
@click.option("--accept-loss", is_flag=True, help="Give up the records that are in no intact file.")
@json_option
@tls_options
def rebuild(
    topics: Sequence[str],
    metadata: str,
    store: str,
    namespace: str,
    accept_loss: bool,
    as_json: bool,
    tls: Certificates | None,
) -> None:
    """Rebuild each manifest that is missing, damaged or rolled back, or names a missing file.

    Without topics it checks the whole store. With them it also finds their damaged files. A
    partition that would lose records is left as it is, and the command names their offsets.
    """
    console, columns = Console(stderr=True), (SpinnerColumn(), "Partitions", MofNCompleteColumn())

    async def work() -> Report:
        with Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("", total=None)
            async with _admin(metadata, store, tls) as admin:
                return await admin.rebuild(
                    namespace, topics, accept_loss, lambda: bar.advance(task)
                )

    report = run(work())
    if as_json:
        print_json({**report._asdict(), "partitions": list(map(_as_data, report.partitions))})
    else:
        _print(report)
    if left := sum(not each.written for each in report.partitions):
        raise click.ClickException(
            f"{counted(left, 'partition')} would lose records: put the files back from a backup "
            "or the bucket's versions and run this again, or add --accept-loss"
        )
    if report.is_behind:
        raise click.ClickException("the whole store was put back: run this without topics")


@contextlib.asynccontextmanager
async def _admin(metadata: str, store: str, tls: Certificates | None) -> AsyncIterator[StoreAdmin]:
    async with metadata_store(metadata, tls) as records:
        yield await StoreAdmin.open(system_runtime(tls), records, open_objects(store))


def _as_data(rebuilt: Rebuilt) -> dict[str, object]:
    return {**rebuilt._asdict(), "losses": [loss._asdict() for loss in rebuilt.losses]}


def _print(report: Report) -> None:
    for each in report.partitions:
        state = f"rebuilt with {counted(each.records, 'record')}" if each.written else "not rebuilt"
        click.echo(f"{each.namespace}/{each.topic} partition {each.partition}: {state}")
        for loss in each.losses:
            click.echo(f"  {_describe(loss)}")
        for erasure_id in each.unrepeated_erasures:
            click.echo(f"  the key of erasure {erasure_id} may be back: erase it again")
    written = sum(each.written for each in report.partitions)
    click.echo(f"Checked {counted(report.checked, 'partition')}, and rebuilt {written}.")


def _describe(loss: Loss) -> str:
    held = "any records there" if loss.records is None else counted(loss.records, "record")
    return (
        f"offsets {loss.first_offset} to {loss.end_offset - 1} are in no intact file: {held} lost"
    )
