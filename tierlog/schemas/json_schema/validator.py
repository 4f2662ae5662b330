"""Check values against a JSON Schema, in bounded time."""

import copy
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import jsonschema_rs

from tierlog.schemas.errors import InvalidSchema, Misfit, excerpt
from tierlog.schemas.json_schema.bundle import Bundle, subschemas
from tierlog.schemas.limits import JSON_DEPTH_MAX, nests_too_deep

_PATTERNS = jsonschema_rs.RegexOptions(size_limit=1 << 20)
"""This engine takes linear time. It has no look-around and no back-references."""
_STEPS_LEAST = 10_000
_STEPS_PER_BYTE = 4
_EXPLAINING_STEPS_MAX = 1000
_EXPLAINING_BYTES_MAX = 4 << 20
_STEP = "x-tierlog-step"
_DIALECTS = {
    "draft2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}
_DRAFT_7 = "http://json-schema.org/draft-07/schema#"
_allowance = threading.local()


class _Step:
    """References under `anyOf` can double the work at each level, so following one has a price."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: Any) -> None:
        pass

    def validate(self, instance: Any) -> None:
        _allowance.steps -= 1
        if _allowance.steps < 0:
            raise ValueError("out of steps")


class Validator:
    def __init__(self, bundle: Bundle) -> None:
        targets = copy.deepcopy(bundle.targets)
        nodes = [target for target in targets if isinstance(target, dict)]
        for node in nodes:
            nodes.extend(subschemas(node))
            if "$ref" in node:
                node["$ref"] = f"#/definitions/{node['$ref']}"
        self._targets, self._draft = targets, bundle.draft
        self._validator = self._compile({"allOf": [{"$ref": "#/definitions/0"}]})

    def allows_all(self, values: list[Any], size_bytes: int) -> bool:
        """In one call. If it does not, `check` tells which value is wrong."""
        _allowance.steps = _STEPS_LEAST + _STEPS_PER_BYTE * size_bytes
        return bool(self._list_validator.is_valid(values) and _allowance.steps >= 0)

    def check(self, value: Any, size_bytes: int) -> None:
        if size_bytes > 2 * JSON_DEPTH_MAX and nests_too_deep(value):
            raise Misfit(f"the value nests more than {JSON_DEPTH_MAX} deep")
        _allowance.steps = _STEPS_LEAST + _STEPS_PER_BYTE * size_bytes
        valid = self._validator.is_valid(value)
        if _allowance.steps < 0:
            raise Misfit("the value takes too long to check against its schema")
        if not valid:
            raise self._explain(value, size_bytes)

    @cached_property
    def _list_validator(self) -> Any:
        return self._compile({"items": self._targets[0]})

    def _compile(self, keywords: dict[str, Any]) -> Any:
        document = keywords | {
            "$schema": _DIALECTS.get(self._draft, _DRAFT_7),
            "definitions": {
                str(index): {"if": {_STEP: True}, "then": target, "else": False}
                for index, target in enumerate(self._targets)
            },
        }
        try:
            return jsonschema_rs.validator_for(
                document,
                offline=True,
                mask="the value",
                validate_formats=False,
                keywords={_STEP: _Step},
                pattern_options=_PATTERNS,
            )
        except jsonschema_rs.ValidationError as error:
            raise InvalidSchema(f"not a JSON Schema: {_flaw(error)}") from None

    def _explain(self, value: Any, size_bytes: int) -> Misfit:
        # An explanation keeps a copy of the value for each branch that failed.
        _allowance.steps = min(_EXPLAINING_STEPS_MAX, _EXPLAINING_BYTES_MAX // size_bytes)
        try:
            self._validator.validate(value)
        except jsonschema_rs.ValidationError as error:
            if _allowance.steps >= 0:
                misfit = Misfit(error.message)
                for step in reversed(error.instance_path):
                    misfit.inside(str(step))
                return misfit
        return Misfit("the value breaks its schema")


def pattern_matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tells whether a text matches any of a schema's patterns."""
    schema = {"anyOf": [{"pattern": pattern} for pattern in patterns]}
    return jsonschema_rs.validator_for(schema, offline=True, pattern_options=_PATTERNS).is_valid


def _flaw(error: jsonschema_rs.ValidationError) -> str:
    # The path starts with definitions/N/then, which `Validator` puts around each target.
    place = ".".join(map(str, error.instance_path[3:]))
    if "regex" in error.message:
        why = "patterns cannot look around or refer back"
    else:
        why = "no such type" if place.rpartition(".")[2] == "type" else excerpt(error.message)
    return f"{excerpt(place) or 'a keyword'} cannot be {excerpt(repr(error.instance))}: {why}"
