"""`tierlog token`."""

import re
from collections.abc import Iterable

import click

from tierlog.api.access import (
    SPAN_SECONDS_MAX,
    TOKEN_ID,
    CredentialSummary,
    IssuedToken,
    NewToken,
    UserDetail,
    user_path,
)
from tierlog.client.connection import Connection
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import print_json, print_table, utc_time


@click.group()
def token() -> None:
    """Create, list and revoke a user's tokens."""


@token.command()
@click.argument("user")
@click.option("--label", default="", help="What it is for.")
@click.option(
    "--lifetime-seconds", type=click.IntRange(1, SPAN_SECONDS_MAX), help="By default it never ends."
)
@json_option
@client_options
def create(
    connection: Connection, user: str, label: str, lifetime_seconds: int | None, as_json: bool
) -> None:
    """Print a new token. Only its hash is kept, so it cannot be shown again."""
    new = NewToken(label=label, lifetime_seconds=lifetime_seconds)
    issued = connection.call("POST", f"{user_path(user)}/tokens", IssuedToken, body=new)
    if as_json:
        print_json(issued)
    else:
        click.echo(f"Created token {issued.id} of {user}", err=True)
        click.echo(issued.token)


@token.command("list")
@click.argument("user")
@json_option
@client_options
def list_tokens(connection: Connection, user: str, as_json: bool) -> None:
    """List the ids of a user's tokens."""
    tokens = connection.call("GET", user_path(user), UserDetail).tokens
    if as_json:
        print_json(tokens)
    else:
        print_credentials("token", tokens)


@token.command()
@click.argument("user")
@click.argument("token_id", metavar="ID")
@client_options
def revoke(connection: Connection, user: str, token_id: str) -> None:
    """Revoke a token. Connections that use it are closed."""
    if not re.fullmatch(TOKEN_ID, token_id):
        raise click.UsageError("ID is a token's id from `tierlog token list`, and not the token")
    connection.request("DELETE", f"{user_path(user)}/tokens", {"id": token_id})
    click.echo(f"Revoked token {token_id} of {user}")


def print_credentials(kind: str, credentials: Iterable[CredentialSummary]) -> None:
    print_table(
        (f"{kind} id", "created", "expires", "label"),
        (
            (c.id, utc_time(c.created_ms), c.expires_ms and utc_time(c.expires_ms), c.label or None)
            for c in credentials
        ),
    )
