"""`tierlog user`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from tierlog.api.access import (
    SPAN_SECONDS_MAX,
    Identity,
    NewPassword,
    NewUser,
    UserDetail,
    UserPage,
    user_path,
)
from tierlog.client.connection import Connection
from tierlog.client.wire import encode
from tierlog.errors import Invalid
from tierlog_cli.commands.grant import print_grants
from tierlog_cli.commands.token import print_credentials
from tierlog_cli.config_file import read_text
from tierlog_cli.options import client_options, json_option, metadata_option, run
from tierlog_cli.output import print_json, print_table
from tierlog_cli.tls_options import tls_options

if TYPE_CHECKING:
    from tierlog.runtime.certificates import Certificates


@click.group()
def user() -> None:
    """Create, show and delete users, and set their passwords."""


@user.command()
@click.argument("name")
@client_options
def create(connection: Connection, name: str) -> None:
    """Create a user whose home is --namespace. It has no credentials or grants yet."""
    connection.request("POST", "/v1/users", body=encode(NewUser(name=name)))
    home = connection.call("GET", user_path(name), UserDetail).namespace
    click.echo(f"Created user {name}, at home in {home}")


@user.command("list")
@json_option
@client_options
def list_users(connection: Connection, as_json: bool) -> None:
    """List all users."""
    page, found = UserPage([], more=True), list[UserDetail]()
    while page.more:
        page = connection.call(
            "GET", "/v1/users", UserPage, {"after": found[-1].name if found else None}
        )
        found += page.users
    if as_json:
        print_json(found)
        return
    print_table(
        ("name", "home", "passwords", "tokens", "grants"),
        ((u.name, u.namespace, len(u.passwords), len(u.tokens), len(u.grants)) for u in found),
    )


@user.command()
@click.argument("name")
@json_option
@client_options
def describe(connection: Connection, name: str, as_json: bool) -> None:
    """Show a user's grants and credentials."""
    found = connection.call("GET", user_path(name), UserDetail)
    if as_json:
        print_json(found)
        return
    click.echo(f"User {found.name}, at home in {found.namespace}\n")
    print_grants(found.grants)
    for kind, credentials in (("password", found.passwords), ("token", found.tokens)):
        if credentials:
            click.echo()
            print_credentials(kind, credentials)


@user.command()
@json_option
@client_options
def whoami(connection: Connection, as_json: bool) -> None:
    """Show whose token this is, and its grants."""
    found = connection.call("GET", "/v1/whoami", Identity)
    if as_json:
        print_json(found)
    elif found.auth:
        click.echo(f"User {found.user}, at home in {found.namespace}\n")
        print_grants(found.grants)
    else:
        click.echo("The broker has authentication off: anyone may do anything")


@user.command(context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option(
    "--password-file",
    type=click.Path(path_type=Path, readable=False),
    help="Otherwise it is asked for, or read from standard input.",
)
@click.option(
    "--keep-old-seconds",
    type=click.IntRange(0, SPAN_SECONDS_MAX),
    default=0,
    help="How long the present password goes on working.",
)
@click.option("--remove", is_flag=True, help="Leave the user without a password.")
@client_options
def password(
    connection: Connection,
    name: str,
    password_file: Path | None,
    keep_old_seconds: int,
    remove: bool,
) -> None:
    """Set a user's password, for SCRAM and PLAIN."""
    if click.get_current_context().args:  # click's own refusal would quote it.
        raise click.UsageError("a password is no argument: others can see a command line")
    path = f"{user_path(name)}/password"
    if remove:
        if password_file or keep_old_seconds:
            raise click.UsageError("--remove takes no --password-file or --keep-old-seconds")
        connection.request("DELETE", path)
        click.echo(f"Removed the password of {name}")
        return
    new = NewPassword(password=_read_password(password_file), keep_old_seconds=keep_old_seconds)
    connection.request("PUT", path, body=encode(new))
    click.echo(f"Set the password of {name}")


@user.command()
@click.argument("name")
@client_options
def delete(connection: Connection, name: str) -> None:
    """Delete a user with its credentials and grants. Its connections are closed."""
    connection.request("DELETE", user_path(name))
    click.echo(f"Deleted user {name}")


@user.command()
@click.argument("name", default="admin")
@metadata_option
@tls_options
def recover(name: str, metadata: str, tls: "Certificates | None") -> None:
    """Make NAME (admin) a cluster admin through the metadata store, and print its new token.

    The user's other tokens and its password are revoked.
    """
    from tierlog_cli.commands.admin_recovery import recover_admin

    click.echo(run(recover_admin(metadata, tls, name)))


def _read_password(path: Path | None) -> str:
    if path is None and sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    try:
        text = read_text(path or Path("/dev/stdin")).strip("\n")
    except Invalid as error:
        raise Invalid(f"{path or 'standard input'}: {error}") from None
    if "\n" in text or text != text.strip():
        raise Invalid("the password must be one line, with no space at its start or end")
    if not text.isprintable():
        raise Invalid("a password has only printable characters")
    return text
