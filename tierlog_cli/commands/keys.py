"""The KEY argument of the commands about one key."""

import base64
import functools
import os
from collections.abc import Callable
from typing import Any

import click


def key_options(command: Callable[..., None]) -> Callable[..., None]:
    """Passes the key on as bytes."""

    @click.argument("key")
    @click.option("--key-base64", is_flag=True, help="KEY is base64, for a key that is no text.")
    @functools.wraps(command)
    def keyed(key: str, key_base64: bool, **others: Any) -> None:
        try:
            raw = base64.b64decode(key, validate=True) if key_base64 else os.fsencode(key)
        except ValueError:
            raise click.BadParameter("it is not base64", param_hint="KEY") from None
        command(key=raw, **others)

    return keyed
