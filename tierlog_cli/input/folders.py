"""Finds the data files in a folder, such as one that Spark, DuckDB, Polars or pandas wrote."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import msgspec

from tierlog.errors import Invalid
from tierlog_cli.input.fields import Fields, Note, listed

_MARKER = re.compile(r"_(SUCCESS|(common_)?metadata|(started|committed)_.*)|\..*\.crc")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_TABLES = {
    "_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg",
}  # fmt: skip


class Found(NamedTuple):
    name: str
    folder_fields: Fields = {}  # noqa: RUF012
    """The columns that only its folders' names hold, as in `day=2025-01-31`."""
    folder: str | None = None
    """The argument that it was found in."""


class _Committed(msgspec.Struct):
    path: str


def find_files(arguments: Sequence[str], note: Note) -> list[Found]:
    found: list[Found] = []
    left_out: list[Path] = []
    for argument in arguments:
        path = Path(argument)
        if len(arguments) > 1 and (_is_bookkeeping(path) or _MARKER.fullmatch(path.name)):
            continue  # The shell made `out/*` into these.
        if argument == "-" or not path.is_dir():
            found.append(Found(argument))
            continue
        try:
            for file in _walk(path, left_out, ()):
                folders = (path.name, *file.relative_to(path).parent.parts)
                found.append(Found(str(file), _fields_of(folders), argument))
        except OSError as error:
            raise Invalid(f"cannot read {error.filename}: {error.strerror}") from None
    if left_out:
        note(f"Left out, as they begin with . or _: {listed(each.name for each in left_out)}.")
    if not found:
        note("There are no data files.")
    _type_numbers(found)
    return found


def _is_bookkeeping(path: Path) -> bool:
    """Raises if it shows that the files beside it are not the whole of the data, or more."""
    if path.name == "_spark_metadata":
        raise Invalid(f"name the folder {path.parent} itself, which lists its finished files")
    if path.name in ("_delta_log", "_temporary", "metadata"):
        _check_plain(path.parent)
    return path.name == "_temporary"


def _walk(folder: Path, left_out: list[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    if folder.resolve() in above:
        raise Invalid(f"{folder} links to a folder that holds it")
    _check_plain(folder)
    committed = _committed_names(folder / "_spark_metadata")
    for path in sorted(folder.iterdir(), key=_by_number):
        if path.name.startswith(".") or (path.name.startswith("_") and "=" not in path.name):
            if not (_MARKER.fullmatch(path.name) or path.name == "_spark_metadata"):
                left_out.append(path)
            continue
        inner = _walk(path, left_out, (*above, folder.resolve())) if path.is_dir() else [path]
        for file in inner:
            if not file.is_file():
                raise Invalid(f"{file} is no ordinary file")
            if committed is None or file.name in committed:
                yield file


def _check_plain(folder: Path) -> None:
    for pattern, kind in _TABLES.items():
        if any(folder.glob(pattern)):
            raise Invalid(
                f"{folder} is {kind} table, whose files also hold deleted rows: "
                "export it as Parquet first"
            )
    if any(files for _, _, files in os.walk(folder / "_temporary")):
        raise Invalid(f"the job that writes {folder} has not finished: it has files in _temporary")


def _committed_names(log: Path) -> set[str] | None:
    """Spark's streams leave the files of failed tasks lying, and list the others."""
    if not log.is_dir():
        return None
    names = set()
    for part in log.glob("[0-9]*"):
        for line in part.read_bytes().splitlines()[1:]:
            try:
                url = msgspec.json.decode(line, type=_Committed).path
            except msgspec.DecodeError as error:
                raise Invalid(f"{part} is no list of Spark's files: {error}") from None
            names.add(unquote(url.rpartition("/")[2]))
    return names


def _by_number(path: Path) -> tuple[list[str | int], str]:
    """`part-2` comes before `part-10`."""
    pieces = re.split("([0-9]+)", path.name)
    return [int(piece) if at % 2 else piece for at, piece in enumerate(pieces)], path.name


def _fields_of(folders: Sequence[str]) -> Fields:
    pairs = (name.partition("=") for name in folders)
    return {
        unquote(name): None if value == _NULL_FOLDER else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _type_numbers(found: Sequence[Found]) -> None:
    """A column of whole numbers gets numbers, as it does in the programs that write such names."""
    holders: dict[str, list[Fields]] = defaultdict(list)
    for file in found:
        for name, value in file.folder_fields.items():
            if value is not None:
                holders[name].append(file.folder_fields)
    for name, all_fields in holders.items():
        if all(_WHOLE_NUMBER.fullmatch(fields[name]) for fields in all_fields):
            for fields in all_fields:
                fields[name] = int(fields[name])
