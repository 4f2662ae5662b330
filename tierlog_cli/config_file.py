"""Reads a server's TOML file of flags."""

import tomllib
from collections.abc import Collection
from pathlib import Path

from tierlog.errors import Invalid
from tierlog_cli.input.text import whole_text

_BYTES_MAX = 1 << 20


def read_config(path: Path, known: Collection[str]) -> dict[str, str]:
    """Each value as it would be written after its flag."""
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"it is not TOML: {error}") from None
    settings = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            raise Invalid(f"[{key}] is a table: write all settings at the top level")
        if name not in known:
            raise Invalid(f"no server has the setting {key!r}")
        if name in settings:
            raise Invalid(f"{name} is set twice")
        if not isinstance(value, str | int | float):
            raise Invalid(f"{key} takes one value, as its flag does")
        settings[name] = str(value)
    return settings


def read_text(path: Path) -> str:
    """A small file, however an editor has saved it."""
    try:
        with path.open("rb") as file:
            text = whole_text(file, _BYTES_MAX)
    except OSError as error:
        raise Invalid(f"cannot read it: {error.strerror}") from None
    # The last line ending lets an error on the last line name its number too.
    return text.replace("\r\n", "\n").replace("\r", "\n") + "\n"
