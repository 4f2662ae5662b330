"""`tierlog grant`."""

from collections.abc import Iterable
from typing import Any, get_args

import click
from msgspec import UNSET, to_builtins

from tierlog.api.access import ALL, NONE, RESOURCES, Action, Grant, Resource, UserDetail, user_path
from tierlog.client.connection import Connection
from tierlog.client.wire import encode
from tierlog_cli.options import client_options, combine, json_option
from tierlog_cli.output import print_json, print_table

_grant_arguments = combine(
    click.argument("user"),
    click.argument("action", type=click.Choice(get_args(Action))),
    click.argument("scope"),
    click.option(
        "--topics", default=ALL, help="Only this topic, a prefix: 'orders-*', or '' for none."
    ),
    click.option("--groups", default=ALL, help="Likewise for consumer groups and subscriptions."),
    click.option("--transactional-ids", default=ALL, help="Likewise for transactional ids."),
)


@click.group()
def grant() -> None:
    """Give, list and revoke a user's grants. SCOPE is TENANT/NAMESPACE, or `cluster`."""


@grant.command()
@_grant_arguments
@client_options
def add(connection: Connection, user: str, **fields: Any) -> None:
    """Give a grant on SCOPE, which is TENANT/NAMESPACE or `cluster`."""
    wanted = _grant(**fields)
    connection.request("POST", f"{user_path(user)}/grants", body=encode(wanted))
    click.echo(f"Gave {user} {_in_words(wanted)}")


@grant.command()
@_grant_arguments
@client_options
def revoke(connection: Connection, user: str, **fields: Any) -> None:
    """Revoke a grant, named as it was given. This reaches open connections too."""
    unwanted = _grant(**fields)
    encode(unwanted)  # Refuses text that is not Unicode.
    connection.request("DELETE", f"{user_path(user)}/grants", to_builtins(unwanted))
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
    rows = ((g.action, g.scope, *(_cell(g, each) for each in RESOURCES["admin"])) for g in grants)
    print_table(("grant", "scope", "topics", "groups", "transactional ids"), rows)


def _grant(groups: str, transactional_ids: str, **fields: Any) -> Grant:
    """Leaves out what is not narrowed, since older brokers do not know it."""
    return Grant(
        groups=UNSET if groups == ALL else groups,
        transactional_ids=UNSET if transactional_ids == ALL else transactional_ids,
        **fields,
    )


def _cell(given: Grant, resource: Resource) -> str:
    return given.pattern(resource) if resource in RESOURCES[given.action] else NONE


def _in_words(given: Grant) -> str:
    if given.topics == NONE or (given.groups, given.transactional_ids) != (UNSET, UNSET):
        return str(given)
    topics = "" if given.topics == ALL else f"{given.topics} in "
    return f"{given.action} on {topics}{given.scope}"
