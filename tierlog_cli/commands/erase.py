"""`tierlog erase` and `tierlog erasure`."""

import time

import click

from tierlog.api.erasures import Erasure, NewErasure, erasure_path, poll_seconds
from tierlog.api.messages import Binary
from tierlog.api.paths import topic_path
from tierlog.client.connection import RETRY_SECONDS, Connection
from tierlog_cli.commands.keys import key_options
from tierlog_cli.options import client_options, json_option
from tierlog_cli.output import counted, print_json, printable


@click.command()
@click.argument("topic")
@key_options
@click.option("--no-wait", is_flag=True, help="Print the erasure's id, and return.")
@client_options
def erase(connection: Connection, topic: str, key: bytes, no_wait: bool) -> None:
    """Erase every record of KEY for good, and return once no copy is left.

    Without key.index, it reads the whole topic. The erasure goes on if this command is interrupted.
    """
    path, new = f"{topic_path(topic)}/erasures", NewErasure(key=Binary(key))
    job = connection.call("POST", path, Erasure, body=new, retry_seconds=RETRY_SECONDS)
    if no_wait:
        click.echo(job.id)
        return
    began, shown = time.monotonic(), ""
    while job.state == "running":
        if (line := _line(job)) != shown:
            click.echo(shown := line, err=True)
        time.sleep(poll_seconds(time.monotonic() - began))
        job = _ask(connection, job.id)
    if job.state != "done":
        raise click.ClickException(_line(job))
    click.echo(_line(job))


@click.command()
@click.argument("erasure_id", metavar="ID")
@json_option
@client_options
def erasure(connection: Connection, erasure_id: str, as_json: bool) -> None:
    """Show how far an erasure is."""
    job = _ask(connection, erasure_id)
    if as_json:
        print_json(job)
    else:
        click.echo(_line(job))


def _ask(connection: Connection, erasure_id: str) -> Erasure:
    return connection.get(erasure_path(erasure_id), Erasure)


def _line(job: Erasure) -> str:
    state = "has failed" if job.state == "failed" else f"is {job.state}"
    if job.state == "done" and job.records is not None:
        removed = counted(job.records, "record") + " (the key has none)" * (not job.records)
        letters = f" and {counted(job.dead_letters, 'dead letter')}" if job.dead_letters else ""
        state = f"removed {removed}{letters}, and {state}"
    if job.state == "running" and job.scanned_percent is not None:
        state += f", and has scanned {job.scanned_percent}%"
    problem = f": {job.problem}" if job.problem else ""
    if job.not_covered:
        problem += f"; copies may stay in these dead-letter topics: {', '.join(job.not_covered)}"
    return printable(f"erasure {job.id} {state}{problem}")
