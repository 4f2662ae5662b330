"""Resolve a JSON Schema's references once, among the registered schemas only.

What comes out has no ids, anchors or URLs, so nothing after this step could fetch anything.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import urljoin

import referencing
import referencing.exceptions
import referencing.jsonschema

from tierlog.schemas.errors import InvalidSchema, excerpt
from tierlog.schemas.limits import SCHEMA_DEPTH_MAX, load_schema_json
from tierlog.schemas.source import Imports

Node = Any
"""A schema: a dict or a bool. Its `$ref` is an index into `Bundle.targets`."""

PATTERNS_MAX = 200
_DRAFTS: dict[str, referencing.Specification[Any]] = {
    "json-schema.org/draft-04/schema": referencing.jsonschema.DRAFT4,
    "json-schema.org/draft-06/schema": referencing.jsonschema.DRAFT6,
    "json-schema.org/draft-07/schema": referencing.jsonschema.DRAFT7,
    "json-schema.org/schema": referencing.jsonschema.DRAFT7,
    "json-schema.org/draft/2019-09/schema": referencing.jsonschema.DRAFT201909,
    "json-schema.org/draft/2020-12/schema": referencing.jsonschema.DRAFT202012,
}
_ON_SAME_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_SCHEMAS = (
    *_ON_SAME_VALUE, "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains",
    "additionalProperties", "unevaluatedProperties", "propertyNames",
)  # fmt: skip
_NAMED_ON_SAME_VALUE = ("dependencies", "dependentSchemas")
_NAMED_SCHEMAS = (*_NAMED_ON_SAME_VALUE, "properties", "patternProperties")
_PLAIN = (
    "title", "type", "enum", "const", "format", "pattern", "required", "dependentRequired",
    "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength",
    "maxLength", "minItems", "maxItems", "uniqueItems", "minContains", "maxContains",
    "minProperties", "maxProperties",
)  # fmt: skip


class Bundle(NamedTuple):
    targets: list[Node]
    """The schema itself, and then each schema that a `$ref` names."""
    draft: str


def bundle(document: Any, imports: Imports) -> Bundle:
    specification = _specification(document, referencing.jsonschema.DRAFT7)
    root = specification.create_resource(document)
    base = root.id() or ""
    registry: referencing.Registry[Any] = referencing.Registry()
    for name, source in imports:
        used = load_schema_json(source.text)
        resource = _specification(used, specification).create_resource(used)
        registry = registry.with_resources([(name, resource), (urljoin(base, name), resource)])
    resolver = registry.with_resource(base, root).crawl().resolver(base)
    targets = _Bundler(specification).run(document, resolver)
    _check_references_advance(targets)
    return Bundle(targets, specification.name)


def _specification(
    document: Any, default: referencing.Specification[Any]
) -> referencing.Specification[Any]:
    if not isinstance(document, dict | bool):
        raise InvalidSchema("a JSON Schema is an object")
    if isinstance(document, bool) or "$schema" not in document:
        return default
    dialect = str(document["$schema"])
    if known := _DRAFTS.get(dialect.partition("://")[2].rstrip("#")):
        return known
    raise InvalidSchema(f"unknown $schema {excerpt(dialect)!r}: use draft 4 to 2020-12")


class _Bundler:
    def __init__(self, specification: referencing.Specification[Any]) -> None:
        self._specification = specification
        self._indexes: dict[int, int] = {}
        self._originals: list[tuple[Any, Any]] = []
        self._patterns = 0

    def run(self, document: Any, resolver: Any) -> list[Node]:
        self._index(document, resolver)
        # Copying a target may find more of them.
        return [self._copy(original, scope) for original, scope in self._originals]

    def _index(self, original: Any, resolver: Any) -> int:
        if id(original) not in self._indexes:
            self._indexes[id(original)] = len(self._originals)
            self._originals.append((original, resolver))
        return self._indexes[id(original)]

    def _copy(self, original: Any, resolver: Any) -> Node:
        if isinstance(original, bool):
            return original
        if not isinstance(original, dict):
            raise InvalidSchema(f"{excerpt(original)} stands where a schema should")
        if "$dynamicRef" in original or "$recursiveRef" in original:
            raise InvalidSchema("$dynamicRef and $recursiveRef are not supported: use $ref")
        self._patterns += ("pattern" in original) + len(original.get("patternProperties", ()))
        if self._patterns > PATTERNS_MAX:
            raise InvalidSchema(f"a schema may have at most {PATTERNS_MAX} patterns")
        node: dict[str, Any] = {}
        for keyword, value in original.items():
            if keyword in _PLAIN:
                node[keyword] = value
            elif keyword in _SCHEMAS and isinstance(value, list):
                node[keyword] = [self._child(child, resolver) for child in value]
            elif keyword in _SCHEMAS:
                node[keyword] = self._child(value, resolver)
            elif keyword in _NAMED_SCHEMAS:
                node[keyword] = {
                    name: child if isinstance(child, list) else self._child(child, resolver)
                    for name, child in value.items()
                }
        if "$ref" in original:
            if self._specification.name in ("draft-04", "draft-06", "draft-07"):
                node.clear()  # These drafts ignore all that stands beside a $ref.
            node["$ref"] = self._resolve(original["$ref"], resolver)
        return _with_numeric_bounds(node)

    def _child(self, child: Any, resolver: Any) -> Node:
        if isinstance(child, dict):
            resolver = resolver.in_subresource(self._specification.create_resource(child))
            # These check their neighbours again. The validator counts its steps at references.
            if "unevaluatedProperties" in child or "unevaluatedItems" in child:
                return {"$ref": self._index(child, resolver)}
        return self._copy(child, resolver)

    def _resolve(self, reference: str, resolver: Any) -> int:
        try:
            resolved = resolver.lookup(reference)
        except referencing.exceptions.Unresolvable:
            raise InvalidSchema(
                f"$ref {excerpt(reference)!r} is neither in the schema nor among its references"
            ) from None
        return self._index(resolved.contents, resolved.resolver)


def _with_numeric_bounds(node: dict[str, Any]) -> dict[str, Any]:
    """Draft 4 makes a bound exclusive with a flag beside it."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    return node


def subschemas(node: Node, same_value_only: bool = False) -> Iterator[dict[str, Any]]:
    """The schemas written directly inside this one."""
    if isinstance(node, bool):
        return
    children = []
    for keyword in _ON_SAME_VALUE if same_value_only else _SCHEMAS:
        value = node.get(keyword)
        children += value if isinstance(value, list) else [value]
    for keyword in _NAMED_ON_SAME_VALUE if same_value_only else _NAMED_SCHEMAS:
        children += node.get(keyword, {}).values()
    yield from (child for child in children if isinstance(child, dict))


def _check_references_advance(targets: list[Node]) -> None:
    """A chain of references that never steps into the value would overflow a validator's stack."""

    @functools.cache
    def check_target(index: int, depth: int) -> None:
        check(targets[index], depth)

    def check(node: Node, depth: int) -> None:
        if depth > SCHEMA_DEPTH_MAX:
            raise InvalidSchema(
                f"references run in a circle, or more than {SCHEMA_DEPTH_MAX} deep on one value"
            )
        if isinstance(node, dict) and "$ref" in node:
            check_target(node["$ref"], depth + 1)
        for child in subschemas(node, same_value_only=True):
            check(child, depth + 1)

    for index in range(len(targets)):
        check_target(index, 0)
