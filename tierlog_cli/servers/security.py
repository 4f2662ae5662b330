"""Turns a server's security flags into what it runs with. Each function takes its flags out."""

from typing import Any

from tierlog.errors import Invalid
from tierlog.runtime.certificates import Certificates
from tierlog_cli.logs.redaction import keep_secret
from tierlog_cli.servers.exposure import advertised, check_exposure
from tierlog_cli.tls_options import load_certificates, take_files
from tierlog_cli.token_file import read_token


def take_certificates(
    settings: dict[str, Any], listens: bool = True, alone: bool = False
) -> Certificates | None:
    """It also refuses a --host that the flags do not protect."""
    host, files = settings["host"], take_files(settings)
    if not settings.pop("allow_unauthenticated") and listens:
        check_exposure(host, bool(files), settings.get("auth"))
    name = advertised(host, settings["advertise"]) if "advertise" in settings else None
    return load_certificates(files, name, alone)


def take_admin_token(settings: dict[str, Any]) -> None:
    if path := settings.pop("admin_token_file"):
        if not settings["auth"]:
            raise Invalid("--admin-token-file needs --auth too, or nobody is asked for a token")
        settings["admin_token"] = read_token(path)
        keep_secret(settings["admin_token"])
