"""`tierlog restore`."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, SpinnerColumn

from bookies.journal.disk import FolderDisk
from bookies.journal.scan import check_unused
from bookies.journal.state import StateFile
from bookies.server.restore_mode import Waiting
from brokers.admin.restoring import RestoredState
from metadata.store import Store
from offloader.backup.restore import Restored, Restorer
from offloader.backup.restore.survivors import Consent, NoBookies
from offloader.backup.tenancy_restore import catch_up_tenancy
from tierlog.cold.objects import open_objects
from tierlog.runtime import Runtime
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.system import system_runtime
from tierlog_cli.commands.restore_report import print_report, print_tenancy
from tierlog_cli.options import json_option, run, setting
from tierlog_cli.output import print_json
from tierlog_cli.servers.children import Children
from tierlog_cli.servers.data_folder import ETCD_FOLDER, SQLITE_FILE, default_store, hold_folder
from tierlog_cli.servers.local_cluster import start_etcd
from tierlog_cli.servers.wiring import metadata_store
from tierlog_cli.tls_options import tls_options

_SQLITE = "sqlite://"


class _Source(NamedTuple):
    metadata_url: str
    tls: Certificates | None
    folders: Sequence[Path] = ()
    """Of the bookies that this process reads for itself."""


@click.command()
@setting("--metadata", metavar="URL", help="The empty etcd, as etcd://HOST:PORT,HOST:PORT.")
@setting("--store", metavar="URL", help="The cold tier: s3://bucket/prefix or a folder.")
@click.option(
    "--data-dir",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="In place of --metadata: the folder of a `standalone` or `cluster` that has lost its own.",
)
@click.option(
    "--allow-missing",
    is_flag=True,
    help="Go on without missing bookies or manifests, and give up what only they hold.",
)
@click.option(
    "--bucket-only",
    is_flag=True,
    help="Go on although no bookie has survived, and give up all that was not offloaded.",
)
@click.option(
    "--tenancy-only",
    is_flag=True,
    help="Only bring the tenants, users, tokens and grants of an etcd snapshot up to date.",
)
@json_option
@tls_options
def restore(
    metadata: str | None,
    store: str | None,
    data_dir: Path | None,
    allow_missing: bool,
    bucket_only: bool,
    tenancy_only: bool,
    as_json: bool,
    tls: Certificates | None,
) -> None:
    """Build a new cluster from the bucket and the surviving bookies, after etcd is lost.

    Stop every server, and start an empty etcd. Start the bookies on their old folders: they wait
    for this command, which takes from them all that was not offloaded. Start the other servers
    afterwards. The old cluster can never use the bucket again. If it is interrupted, run it again.
    """
    store = store or (default_store(data_dir) if data_dir else None)
    if store is None:
        raise click.UsageError("Missing option '--store'.")
    with _source(metadata, data_dir, tls) as source:
        if tenancy_only:
            copied_ms = run(_catch_up(source, store))
            if as_json:
                print_json({"tenancy_ms": copied_ms})
            else:
                print_tenancy(copied_ms)
            return
        try:
            restored = run(_restore(source, store, Consent(allow_missing, bucket_only)))
        except NoBookies:
            if not sys.stdin.isatty():
                raise
            click.confirm(
                "No bookie is waiting, so what was not offloaded will be lost. If any of their "
                "disks has survived, start that bookie with this --metadata first. Go on?",
                abort=True,
                err=True,
            )
            restored = run(_restore(source, store, Consent(hot_tier=True)))
    if as_json:
        partitions = [each._asdict() for each in restored.partitions]
        print_json({**restored._asdict(), "partitions": partitions})
    else:
        print_report(restored)


@contextlib.contextmanager
def _source(
    metadata_url: str | None, folder: Path | None, tls: Certificates | None
) -> Iterator[_Source]:
    if folder and (bookies := sorted(folder.glob("bookie-[0-9]*"))):
        with hold_folder(folder, "cluster"), Children(folder / "logs") as children:
            yield _Source(start_etcd(children, folder / ETCD_FOLDER, {}), None, bookies)
        return
    url = f"{_SQLITE}{folder / SQLITE_FILE}" if folder else metadata_url
    if url is None:
        raise click.UsageError("Missing option '--metadata'.")
    folder = Path(url.removeprefix(_SQLITE)).parent
    if url.startswith(_SQLITE) and (folder / "bookie").is_dir():
        with hold_folder(folder, "standalone"):
            yield _Source(url, None, [folder / "bookie"])
    else:
        yield _Source(url, tls)


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[], None]]:
    console = Console(stderr=True)
    columns = SpinnerColumn(), "Restoring partitions", MofNCompleteColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda: bar.advance(task)


async def _restore(source: _Source, store_url: str, consent: Consent) -> Restored:
    runtime, objects = system_runtime(source.tls), open_objects(store_url)
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(metadata_store(source.metadata_url, source.tls))
        for folder in source.folders:
            await _serve_folder(stack, runtime, store, folder)
        advanced = stack.enter_context(_progress_bar())
        return await Restorer(runtime, store, objects, RestoredState(), advanced).run(consent)


async def _serve_folder(
    stack: contextlib.AsyncExitStack, runtime: Runtime, store: Store, folder: Path
) -> None:
    stack.callback((disk := FolderDisk(folder)).close)
    if state := await runtime.blocking(StateFile(disk).load):
        stack.push_async_callback((waiting := Waiting(runtime, store, disk, state)).stop)
        await waiting.start("127.0.0.1", 0)
    else:
        await runtime.blocking(check_unused, disk)


async def _catch_up(source: _Source, store_url: str) -> int:
    async with metadata_store(source.metadata_url, source.tls) as store:
        return await catch_up_tenancy(system_runtime(), store, open_objects(store_url))
