"""The options that commands share, and how a command runs a coroutine."""

import functools
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import click
from click.core import ParameterSource

from tierlog.client.connection import Connection
from tierlog.client.wire import DEFAULT_URL
from tierlog.names import DEFAULT_NAMESPACE

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def setting(flag: str, *names: str, **attributes: Any) -> Callable[[F], F]:
    """An option that is also a variable: --data-dir is TIERLOG_DATA_DIR."""
    variable = "TIERLOG_" + flag.partition("/")[0].removeprefix("--").replace("-", "_").upper()
    return click.option(flag, *names, envvar=variable, **{"show_default": True, **attributes})


def combine(*options: Callable[[F], F]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


namespace_option = setting(
    "--namespace", default=DEFAULT_NAMESPACE, metavar="TENANT/NAME", help="Where the topics live."
)
store_option = setting(
    "--store", required=True, metavar="URL", help="The cold tier: s3://bucket/prefix or a folder."
)
metadata_option = setting(
    "--metadata", required=True, metavar="URL", help="etcd, as etcd://HOST:PORT,HOST:PORT[/ROOT]."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def credential_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options for a secured broker, and passes on `token` and `ca_file`."""

    @setting("--token", help="A bearer token. Other users of this machine can see a flag.")
    @setting(
        "--token-file",
        type=click.Path(path_type=Path, readable=False),
        metavar="FILE",
        help="A file that holds the token.",
    )
    @setting("--ca-file", metavar="FILE", help="The certificates to trust for an https URL.")
    @functools.wraps(command)
    def signed_in(token: str | None, token_file: Path | None, **others: Any) -> None:
        source = click.get_current_context().get_parameter_source
        if token and token_file and source("token") == source("token_file"):
            raise click.UsageError("give either --token or --token-file")
        if token_file and source("token") != ParameterSource.COMMANDLINE:
            from tierlog_cli.token_file import read_token

            token = read_token(token_file)
        command(token=token, **others)

    return signed_in


def client_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that find a broker, and passes them on as `connection`."""

    @setting("--url", default=DEFAULT_URL, metavar="URL", help="A broker, or several with commas.")
    @setting(
        "--namespace",
        metavar="TENANT/NAME",
        help=f"Where the topics live.  [default: the user's own, or {DEFAULT_NAMESPACE}]",
    )
    @credential_options
    @functools.wraps(command)
    def connected(
        url: str, namespace: str | None, token: str | None, ca_file: str | None, **others: Any
    ) -> None:
        with Connection(url, namespace, token, ca_file) as connection:
            command(connection=connection, **others)

    return connected


def run(work: Coroutine[Any, Any, T]) -> T:
    import uvloop

    return uvloop.run(work)
