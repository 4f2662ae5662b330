"""`tierlog namespace`."""

import click

from tierlog.api.tenants import (
    NamespaceDeletion,
    NamespaceDetail,
    NamespaceList,
    ScopeSummary,
)
from tierlog.client.connection import Connection
from tierlog.names import check_namespace
from tierlog_cli.commands import scopes
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import print_json, printable

_name_argument = click.argument("name", metavar="TENANT/NAME")


@click.group()
def namespace() -> None:
    """Create, show, change and delete namespaces."""


@namespace.command()
@_name_argument
@scopes.scope_options
@client_options
def create(connection: Connection, name: str, config: list[str], quota: list[str]) -> None:
    """Create a namespace in a tenant."""
    new = scopes.new_scope(name, config, quota)
    connection.call("POST", "/v1/namespaces", ScopeSummary, body=new)
    click.echo(f"Created namespace {name}")


@namespace.command("list")
@json_option
@client_options
def list_namespaces(connection: Connection, as_json: bool) -> None:
    """List the namespaces in which you have a grant."""
    scopes.print_scopes(connection.call("GET", "/v1/namespaces", NamespaceList).namespaces, as_json)


@namespace.command()
@_name_argument
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show a namespace's quotas, defaults and usage."""
    detail = connection.call("GET", _path(name), NamespaceDetail)
    if as_json:
        print_json(detail)
        return
    scopes.print_scopes([detail])
    scopes.print_usage(detail.usage)
    click.echo(f"\nCold tier: {printable(detail.prefix)}")
    for what, values in (("quotas", detail.tenant_quotas), ("defaults", detail.tenant_defaults)):
        if values:
            click.echo(f"The tenant's {what}: {printable(scopes.listed(values))}")


@namespace.command()
@_name_argument
@scopes.scope_options
@scopes.reset_option
@client_options
def alter(
    connection: Connection, name: str, config: list[str], quota: list[str], reset: list[str]
) -> None:
    """Change quotas, or the defaults for new topics."""
    change = scopes.scope_change(config, quota, reset)
    connection.call("PATCH", _path(name), ScopeSummary, body=change)
    click.echo(f"Changed namespace {name}")


@namespace.command()
@_name_argument
@click.option("--purge", is_flag=True, help="Destroy its schemas and deleted topics for good.")
@client_options
def delete(connection: Connection, name: str, purge: bool) -> None:
    """Delete a namespace that has no topics. Its grants and consumer groups go with it."""
    query = {"purge": "true"} if purge else None
    if connection.call("DELETE", _path(name), NamespaceDeletion, query).done:
        click.echo(f"Deleted namespace {name}")
    else:
        click.echo(f"Closed namespace {name}. Its name is free once an offloader has cleared it.")


def _path(name: str) -> str:
    check_namespace(name)
    return f"/v1/namespaces/{name}"
