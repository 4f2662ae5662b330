"""`tierlog verify`."""

import contextlib
from collections.abc import Sequence

import click
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from metadata.connect import open_metadata
from offloader.backup.verify import Verifier
from tierlog.cold.objects import open_objects
from tierlog.runtime.certificates import Certificates
from tierlog.runtime.system import system_runtime
from tierlog_cli.options import json_option, namespace_option, run, store_option
from tierlog_cli.output import counted, human_bytes, print_json, printable
from tierlog_cli.tls_options import tls_options


@click.command()
@click.argument("topics", nargs=-1, metavar="[TOPIC]...")
@store_option
@namespace_option
@click.option(
    "--metadata", metavar="URL", help="Also check that each manifest reaches the hot tier."
)
@json_option
@tls_options
def verify(
    topics: Sequence[str],
    store: str,
    namespace: str,
    metadata: str | None,
    as_json: bool,
    tls: Certificates | None,
) -> None:
    """Read the manifests and every file, and name whatever is damaged or missing.

    Without topics it checks the whole store. It changes nothing, and needs no server.
    """
    verifier = run(_verify(topics, store, namespace, metadata, tls))
    files = [file for _, file in verifier.files]
    rows, size_bytes = sum(f.rows for f in files), sum(f.size_bytes for f in files)
    problems = sorted(verifier.problems)
    if as_json:
        checked = {"partitions": verifier.partitions, "files": len(files), "records": rows}
        print_json({**checked, "size_bytes": size_bytes, "problems": problems})
    else:
        click.echo(
            f"Checked {counted(verifier.partitions, 'partition')}: {counted(len(files), 'file')}, "
            f"{counted(rows, 'record')}, {human_bytes(size_bytes)}"
        )
        for problem in problems:
            click.echo(printable(problem), err=True)
    if problems:
        raise click.ClickException(f"found {counted(len(problems), 'problem')}")


async def _verify(
    topics: Sequence[str],
    store_url: str,
    namespace: str,
    metadata_url: str | None,
    tls: Certificates | None,
) -> Verifier:
    runtime, console = system_runtime(tls), Console(stderr=True)
    columns = *Progress.get_default_columns(), DownloadColumn(binary_units=True)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    async with contextlib.AsyncExitStack() as stack:
        store = await open_metadata(metadata_url, runtime) if metadata_url else None
        if store:
            stack.push_async_callback(store.close)
        task = stack.enter_context(bar).add_task("Verifying", total=None)
        verifier = Verifier(open_objects(store_url), runtime.blocking, store)
        await (verifier.survey_topics(namespace, topics) if topics else verifier.survey_store())
        bar.update(task, total=sum(file.size_bytes for _, file in verifier.files))
        await verifier.check_files(lambda size_bytes: bar.advance(task, size_bytes))
    return verifier
