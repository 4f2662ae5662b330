"""What `tierlog tenant` and `tierlog namespace` share: defaults, quotas, and how they are shown."""

import re
from collections.abc import Iterable, Mapping, Sequence

import click

from metadata.tenancy.tenants import QUOTA_MINIMA
from tierlog.api.tenants import NewScope, ScopeChange, ScopeSummary, Usage
from tierlog_cli.commands.topic import parse_pairs
from tierlog_cli.options import combine
from tierlog_cli.output import human_bytes, print_json, print_table

_UNITS = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "TiB": 1 << 40}

scope_options = combine(
    click.option(
        "--config",
        multiple=True,
        metavar="KEY=VALUE",
        help="A default setting for topics that are created from now on. May be repeated.",
    ),
    click.option(
        "--quota",
        multiple=True,
        metavar="KEY=LIMIT",
        help=f"One of {', '.join(QUOTA_MINIMA)}. A limit may end in KiB, MiB, GiB or TiB.",
    ),
)
reset_option = click.option(
    "--reset", multiple=True, metavar="KEY", help="Remove a default or a quota."
)


def new_scope(name: str, config: Iterable[str], quota: Iterable[str]) -> NewScope:
    return NewScope(name=name, defaults=parse_pairs(config), quotas=_parse_quotas(quota))


def scope_change(config: Sequence[str], quota: Sequence[str], reset: Sequence[str]) -> ScopeChange:
    if not (config or quota or reset):
        raise click.UsageError("give --config, --quota or --reset")
    return ScopeChange(
        defaults={**{key: None for key in reset if key not in QUOTA_MINIMA}, **parse_pairs(config)},
        quotas={**{key: None for key in reset if key in QUOTA_MINIMA}, **_parse_quotas(quota)},
    )


def print_scopes(scopes: Sequence[ScopeSummary], as_json: bool = False) -> None:
    if as_json:
        print_json(scopes)
    else:
        rows = (
            (each.name, each.state, listed(each.quotas), listed(each.defaults)) for each in scopes
        )
        print_table(("name", "state", "quotas", "defaults"), rows)


def print_usage(usage: Usage) -> None:
    sizes = (usage.hot_bytes, usage.cold_bytes, usage.hot_bytes + usage.cold_bytes)
    click.echo()
    print_table(("topics", "hot", "cold", "stored"), [(usage.topics, *map(human_bytes, sizes))])


def listed(values: Mapping[str, object]) -> str | None:
    return " ".join(f"{key}={value}" for key, value in sorted(values.items())) or None


def _parse_quotas(texts: Iterable[str]) -> dict[str, int]:
    quotas = {}
    for key, text in parse_pairs(texts, "--quota").items():
        match = re.fullmatch(r"([0-9]{1,19}) ?([KMGT]iB)?", text.strip())
        if not match or (limit := int(match[1]) * _UNITS[match[2] or ""]) >= 2**63:
            raise click.BadParameter(
                f"write a whole number such as 100 or 10GiB, not {text!r}", param_hint="--quota"
            )
        quotas[key] = limit
    return quotas
