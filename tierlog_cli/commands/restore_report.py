"""What `tierlog restore` tells the operator."""

import click

from offloader.backup.restore import Restored
from tierlog_cli.output import counted, print_table, utc_time


def print_report(restored: Restored) -> None:
    print_table(
        ("namespace", "topic", "partition", "start", "restored end", "resumes at", "complete to"),
        (
            (
                each.namespace,
                each.topic + (" (deleted)" if each.deleted else ""),
                each.partition,
                each.start_offset,
                each.end_offset,
                each.next_offset,
                _time(each.complete_ms),
            )
            for each in restored.partitions
        ),
    )
    oldest, newest = _time(restored.oldest_positions_ms), _time(restored.newest_positions_ms)
    span = newest if oldest == newest else f"between {oldest} and {newest}"
    as_of = f", as of {span}" if newest else ""
    click.echo(
        f"\nRestored {counted(len(restored.partitions), 'partition')} and the positions of "
        f"{counted(restored.groups, 'group')}{as_of}."
    )
    if restored.subscriptions:
        click.echo(f"Restored {counted(restored.subscriptions, 'subscription')}.")
    if restored.tenancy_ms:
        print_tenancy(restored.tenancy_ms)
    for erasure_id in restored.erasures:
        click.echo(f"An erasure was under way. Check its end with `tierlog erasure {erasure_id}`.")
    for name in restored.renamed:
        click.echo(
            f"The bucket did not know a topic's name or settings. Its records are in {name}."
        )
    _print_losses(restored)
    click.echo(f"The new cluster is {restored.cluster_id}.")
    if not restored.bookies:
        click.echo("Start its bookies with empty folders, and then the other servers.")
    elif restored.missing_bookies:
        click.echo(f"Replace the missing bookies: {', '.join(restored.missing_bookies)}.")


def print_tenancy(copied_ms: int) -> None:
    click.echo(f"Restored the tenants, users, tokens and grants as of {_time(copied_ms)}.")


def _print_losses(restored: Restored) -> None:
    bookies = counted(len(restored.bookies), "bookie")
    if not restored.bookies:
        click.echo("No bookie took part, so what was not offloaded is lost.")
    elif not restored.certain:
        click.echo(
            f"Took the hot tail from {bookies}, but too many are missing or damaged to be sure of "
            "its end. Acknowledged records may be lost, so offsets resume after a gap."
        )
    elif any(each.gaps for each in restored.partitions):
        click.echo(f"Took the hot tail from {bookies}.")
    else:
        click.echo(f"Took the hot tail from {bookies}. No acknowledged record is lost.")
    for each in restored.partitions:
        where = f"Partition {each.partition} of {each.namespace}/{each.topic}"
        for first, end in each.gaps:
            if first < each.end_offset:
                click.echo(f"{where} has lost offsets {first} to {end - 1}.")
        if each.dropped_offsets:
            records = counted(each.dropped_offsets, "record")
            click.echo(f"{where} gave up {records} of transactions that had lost a part.")


def _time(time_ms: int | None) -> str | None:
    return utc_time(time_ms) if time_ms else None
