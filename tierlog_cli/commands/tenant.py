"""`tierlog tenant`."""

import click

from metadata.tenancy.tenants import check_tenant
from tierlog.api.tenants import ScopeSummary, TenantDetail, TenantList
from tierlog.client.connection import Connection
from tierlog_cli.commands import scopes
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import print_json


@click.group()
def tenant() -> None:
    """Create, show, change and delete tenants. Their quotas hold for all their namespaces."""


@tenant.command()
@click.argument("name")
@scopes.scope_options
@client_options
def create(connection: Connection, name: str, config: list[str], quota: list[str]) -> None:
    """Create a tenant."""
    connection.call("POST", "/v1/tenants", ScopeSummary, body=scopes.new_scope(name, config, quota))
    click.echo(f"Created tenant {name}")


@tenant.command("list")
@json_option
@client_options
def list_tenants(connection: Connection, as_json: bool) -> None:
    """List the tenants."""
    scopes.print_scopes(connection.call("GET", "/v1/tenants", TenantList).tenants, as_json)


@tenant.command()
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show a tenant's quotas, defaults, usage and namespaces."""
    detail = connection.call("GET", _path(name), TenantDetail)
    if as_json:
        print_json(detail)
        return
    scopes.print_scopes([detail])
    scopes.print_usage(detail.usage)
    click.echo(f"\nNamespaces: {' '.join(detail.namespaces) or '-'}")


@tenant.command()
@click.argument("name")
@scopes.scope_options
@scopes.reset_option
@client_options
def alter(
    connection: Connection, name: str, config: list[str], quota: list[str], reset: list[str]
) -> None:
    """Change quotas, or the defaults for new topics."""
    change = scopes.scope_change(config, quota, reset)
    connection.call("PATCH", _path(name), ScopeSummary, body=change)
    click.echo(f"Changed tenant {name}")


@tenant.command()
@click.argument("name")
@client_options
def delete(connection: Connection, name: str) -> None:
    """Delete a tenant that has no namespaces."""
    connection.request("DELETE", _path(name))
    click.echo(f"Deleted tenant {name}")


def _path(name: str) -> str:
    check_tenant(name)
    return f"/v1/tenants/{name}"
