"""The commands and their flags, from click."""

import inspect
from collections.abc import Iterator

import click

from scripts.reference.markdown import code, paragraphs, table
from tierlog_cli.main import main

_SERVERS = ("standalone", "cluster", "bookie", "broker", "offloader")
_SHARED = {
    "[CLIENT FLAGS]": {"--url", "--namespace", "--token", "--token-file", "--ca-file"},
    "[TLS FLAGS]": {"--tls-cert", "--tls-key", "--tls-ca"},
}
_HEADS = ("Flag", "Default", "Meaning")


def every_command() -> str:
    commands = dict(_walk(main))
    index = ", ".join(f"[{name}](#{name.replace(' ', '-')})" for name in commands)
    return paragraphs([index, *(text for each in commands.items() for text in _describe(*each))])


def shared_flags(placeholder: str) -> str:
    options = _options(dict(_walk(main))["status"])
    return _table([option for option in options if option.opts[0] in _SHARED[placeholder]])


def server_flags() -> str:
    takers: dict[tuple[str, ...], list[str]] = {}
    for name, command in _walk(main):
        for option in _options(command) if name in _SERVERS else ():
            takers.setdefault(_row(option), []).append(name)
    rows = (
        (*row, "all" if len(names) == len(_SERVERS) else ", ".join(names))
        for row, names in sorted(takers.items())
    )
    return table((*_HEADS, "Taken by"), rows)


def _walk(group: click.Group, path: str = "") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from _walk(command, f"{path}{name} ")
        elif command:
            yield path + name, command


def _describe(name: str, command: click.Command) -> Iterator[str]:
    usage = ["tierlog", name, *command.collect_usage_pieces(click.Context(command))[1:]]
    options = _options(command)
    if name in _SERVERS:
        usage, options = [*usage, "[SERVER FLAGS]"], []
    for placeholder, flags in _SHARED.items():
        if flags <= {option.opts[0] for option in options}:
            usage.append(placeholder)
            options = [option for option in options if option.opts[0] not in flags]
    yield f"### {name}"
    yield code(" ".join(usage))
    yield inspect.cleandoc(command.help or "")
    if options:
        yield _table(options)


def _options(command: click.Command) -> list[click.Option]:
    return [each for each in command.params if isinstance(each, click.Option) and not each.hidden]


def _table(options: list[click.Option]) -> str:
    def row(option: click.Option) -> tuple[str, str, str]:
        flag, default, meaning = _row(option)
        return flag, default, meaning + (f" Variable: `{option.envvar}`." if option.envvar else "")

    return table(_HEADS, map(row, options))


def _row(option: click.Option) -> tuple[str, str, str]:
    meaning, _, default = (option.help or "").removesuffix("]").partition("  [default: ")
    if option.is_flag:
        default = "on" if option.default is True else ""
    elif isinstance(option.default, str | int | float):
        default = code(option.default)
    if isinstance(option.type, click.Choice):
        meaning += f" It is one of {code(*option.type.choices)}."
    elif isinstance(option.type, click.IntRange | click.FloatRange) and option.type.min:
        if option.type.max:
            meaning += f" The range is {option.type.min:,} to {option.type.max:,}."
        elif option.type.min > 1:
            meaning += f" It is at least {option.type.min:,}."
    flag = code(f"{option.opts[0]} {option.metavar or ''}".rstrip(), *option.secondary_opts)
    return flag, "required" if option.required else default, meaning
