"""`tierlog upgrade`."""

import click

from metadata.upgrade import upgrade_cluster
from tierlog.formats import FORMAT
from tierlog.runtime.certificates import Certificates
from tierlog_cli.options import metadata_option, run
from tierlog_cli.servers.wiring import metadata_store
from tierlog_cli.tls_options import tls_options


@click.command()
@metadata_option
@tls_options
def upgrade(metadata: str, tls: Certificates | None) -> None:
    """Raise a cluster to the newest stored format, once every server runs this release.

    Earlier releases cannot open the cluster afterwards, so update your Spark jobs first too.
    """

    async def work() -> int:
        async with metadata_store(metadata, tls) as store:
            return await upgrade_cluster(store)

    before = run(work())
    if before == FORMAT:
        click.echo(f"The cluster already has format {FORMAT}.")
    else:
        click.echo(f"The cluster is raised from format {before} to format {FORMAT}.")
