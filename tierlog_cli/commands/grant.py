"""`tierlog grant`."""

from collections.abc import Iterable
from typing import Any, get_args

import click
from msgspec.structs import asdict

from tierlog.api.access import ALL_TOPICS, Action, Grant, UserDetail, user_path
from tierlog.client.connection import Connection
from tierlog.client.wire import encode
from tierlog_cli.options import client_options, combine, json_option
from tierlog_cli.output import print_json, print_table

_grant_arguments = combine(
    click.argument("user"),
    click.argument("action", type=click.Choice(get_args(Action))),
    click.argument("scope"),
    click.option("--topics", default=ALL_TOPICS, help="Only this topic, or a prefix: 'orders-*'."),
)


@click.group()
def grant() -> None:
    """Give, list and revoke a user's grants. SCOPE is TENANT/NAMESPACE, or `cluster`."""


@grant.command()
@_grant_arguments
@client_options
def add(connection: Connection, user: str, **fields: Any) -> None:
    """Give a grant on SCOPE, which is TENANT/NAMESPACE or `cluster`."""
    wanted = Grant(**fields)
    connection.request("POST", f"{user_path(user)}/grants", body=encode(wanted))
    click.echo(f"Gave {user} {_in_words(wanted)}")


@grant.command()
@_grant_arguments
@client_options
def revoke(connection: Connection, user: str, **fields: Any) -> None:
    """Revoke a grant, named as it was given. This reaches open connections too."""
    unwanted = Grant(**fields)
    encode(unwanted)  # Refuses text that is not Unicode.
    connection.request("DELETE", f"{user_path(user)}/grants", asdict(unwanted))
    click.echo(f"Revoked from {user} {_in_words(unwanted)}")


@grant.command("list")
@click.argument("user")
@json_option
@client_options
def list_grants(connection: Connection, user: str, as_json: bool) -> None:
    """List a user's grants."""
    grants = connection.call("GET", user_path(user), UserDetail).grants
    (print_json if as_json else print_grants)(grants)


def print_grants(grants: Iterable[Grant]) -> None:
    print_table(("grant", "scope", "topics"), ((g.action, g.scope, g.topics) for g in grants))


def _in_words(given: Grant) -> str:
    topics = "" if given.topics == ALL_TOPICS else f"{given.topics} in "
    return f"{given.action} on {topics}{given.scope}"
