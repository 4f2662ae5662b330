"""`tierlog audit`."""

import itertools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

import click
import msgspec

from tierlog.api.tenants import AuditEntry, AuditPage
from tierlog.client.connection import Connection
from tierlog_cli.options import client_options
from tierlog_cli.output import print_table, utc_time

_UNITS = {"m": "minutes", "h": "hours", "d": "days"}
_TABLE_ROWS_MAX = 10_000
"""A table is held in memory, so a longer log is printed as several."""


def _parse_time(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    try:
        if match := re.fullmatch(r"([0-9]{1,5})([mhd])", text):
            time = datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: int(match[1])})
        else:
            time = datetime.fromisoformat(text)
        return max(0, round(time.replace(tzinfo=time.tzinfo or UTC).timestamp() * 1000))
    except ValueError:
        raise click.BadParameter(
            "give a time such as 2026-01-31T12:00:00Z, or an age such as 30m, 12h or 7d"
        ) from None


@click.command()
@click.option("--since", callback=_parse_time, metavar="TIME|AGE", help="From this time on.")
@click.option("--until", callback=_parse_time, metavar="TIME|AGE", help="Before this time.")
@click.option("--user", metavar="NAME", help="Only what this user did.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
@client_options
def audit(
    connection: Connection, since: int | None, until: int | None, user: str | None, as_json: bool
) -> None:
    """Print the cluster's audit log, oldest first. A time without a zone is UTC."""
    entries = (each for each in _read(connection, since or 0, until) if user in (None, each.who))
    if as_json:
        for entry in entries:
            click.echo(msgspec.json.encode(entry))
        return
    while some := list(itertools.islice(entries, _TABLE_ROWS_MAX)):
        headers = ("time", "who", "action", "namespace", "target", "outcome", "detail")
        print_table(headers, map(_row, some))


def _read(connection: Connection, since_ms: int, until_ms: int | None) -> Iterator[AuditEntry]:
    after: str | None = ""
    while after is not None:
        query = {"since_ms": since_ms, "after": after}
        page = connection.call("GET", "/v1/audit", AuditPage, query)
        for entry in page.entries:
            if until_ms is not None and entry.time_ms >= until_ms:
                return
            yield entry
        after = page.after


def _row(entry: AuditEntry) -> list[str | None]:
    texts = (entry.who, entry.action, entry.namespace, entry.target, entry.outcome, entry.detail)
    return [utc_time(entry.time_ms), *(text or None for text in texts)]
