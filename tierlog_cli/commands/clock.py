"""`tierlog clock`."""

import time

import click

from tierlog.api.messages import ClockTime
from tierlog.client.connection import Connection
from tierlog_cli.options import client_options
from tierlog_cli.output import utc_time


@click.group()
def clock() -> None:
    """Deal with a clock that has jumped."""


@clock.command()
@client_options
def confirm(connection: Connection) -> None:
    """Say that the broker's clock is right, as after a long downtime.

    It must agree with this machine's. Whatever is overdue by it then expires.
    """
    own = ClockTime(time_ms=time.time_ns() // 1_000_000)
    confirmed = connection.call("POST", "/v1/clock/confirm", ClockTime, body=own)
    click.echo(f"The cluster's time is now {utc_time(confirmed.time_ms)}")
