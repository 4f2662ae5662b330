"""A package's public names, from their signatures and docstrings."""

import functools
import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from scripts.reference.markdown import code, paragraphs, table
from scripts.reference.source import field_docs


def package(name: str) -> str:
    module = importlib.import_module(name)
    public = {name: getattr(module, name) for name in module.__all__}
    errors = {name: each for name, each in public.items() if _is_error(each)}
    rest = [each for name, each in public.items() if name not in errors and callable(each)]
    rest.sort(key=lambda each: not hasattr(each, "close"))
    rows = (
        (code(name), code(kind.__base__.__name__), code(kind.code), _doc(kind))
        for name, kind in errors.items()
    )
    sections = [text for each in rest for text in _section(each)]
    return paragraphs(
        [*sections, f"### Errors of {name}", table(("Error", "Base", "Code", "Meaning"), rows)]
    )


def _is_error(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Exception)


def _section(value: Any) -> Iterator[str]:
    yield f"### {value.__name__}"
    if not isinstance(value, type):
        yield from (_signature(value.__name__, value), _doc(value))
        return
    yield _doc(value)
    if fields := _fields(value):
        yield table(("Field", "Type"), fields)
    elif value.__name__.startswith("Async"):  # Its blocking twin has the same methods.
        if value.__name__ == "AsyncClient":
            yield from (_signature(value.__name__, value.__init__), _doc(value.__init__))
        for name, method in inspect.getmembers(value, inspect.isfunction):
            if not name.startswith("_"):
                yield from (f"#### {name}", _signature(name, method), _doc(method))


def _fields(kind: type) -> list[tuple[str, str]]:
    own = [base for base in reversed(kind.__mro__) if inspect.get_annotations(base)]
    fields = [
        (name, base.__annotations__[name], doc)
        for base in own
        for name, doc in field_docs(base).items()
    ]
    for name, each in vars(kind).items():
        if isinstance(each, functools.cached_property):
            fields.append((name, each.func.__annotations__["return"], _doc(each)))
    return [
        (code(name), f"{code(_plain(inspect.formatannotation(annotation)))} {doc}")
        for name, annotation, doc in fields
    ]


def _signature(name: str, function: Callable[..., Any]) -> str:
    signature = inspect.signature(function)
    parameters = [each for each in signature.parameters.values() if each.name != "self"]
    text = _plain(f"{name}{signature.replace(parameters=parameters)}")
    if len(text) > 96:
        text = re.sub(r"(?<=\w\()|, (?=\*|\w+:)", lambda found: f"{found[0][:1]}\n    ", text)
    return f"```text\n{'async ' if inspect.iscoroutinefunction(function) else ''}{text}\n```"


def _plain(annotation: str) -> str:
    """Without the modules' names."""
    return re.sub(r"\b(?:[a-z_]+\.)+(?=[A-Za-z])", "", annotation)


def _doc(value: object) -> str:
    return inspect.cleandoc(value.__doc__ or "")
