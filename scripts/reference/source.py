"""What only the text of the source knows."""

import ast
import functools
import inspect
import itertools
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PACKAGES = ("tierlog", "metadata", "bookies", "cursor", "brokers", "offloader", "tierlog_cli")


@functools.cache
def modules() -> dict[str, str]:
    """The text of each, by its path without the suffix, such as `tierlog/names`."""
    paths = (path for package in _PACKAGES for path in sorted((ROOT / package).rglob("*.py")))
    return {str(path.relative_to(ROOT).with_suffix("")): path.read_text("utf-8") for path in paths}


def field_docs(kind: type) -> dict[str, str]:
    """The docstring under each of the class's own public fields, or an empty one."""
    [definition] = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    docs = {}
    for statement, following in itertools.pairwise([*definition.body, None]):
        match statement, following:
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docs[name] = text
            case ast.AnnAssign(ast.Name(name)), _:
                docs[name] = ""
    return {name: text for name, text in docs.items() if not name.startswith("_")}
