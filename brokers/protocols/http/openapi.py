"""The OpenAPI document, generated from the routes and their types."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec

from brokers.protocols.http.route import JSON, Route
from tierlog.api.messages import Failure
from tierlog.names import DEFAULT_NAMESPACE

_REFERENCE = "#/components/schemas/{name}"
_NAMESPACE = {
    "name": "namespace",
    "in": "query",
    "description": f"By default the user's home, or without authentication {DEFAULT_NAMESPACE}",
    "schema": {"type": "string"},
}
_SCHEMES = {name: {"type": "http", "scheme": name} for name in ("bearer", "basic")}

Json = dict[str, Any]


def openapi_document(routes: Sequence[Route]) -> Json:
    used = (kind for route in routes for kind in (route.body, route.reply, *(route.frames or ())))
    kinds = [Failure, *(kind for kind in used if kind and not isinstance(kind, str))]
    references, components = msgspec.json.schema_components(kinds, ref_template=_REFERENCE)
    schemas = dict(zip(kinds, references, strict=True))
    paths: Json = {}
    for route in routes:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "tierlog", "version": "1"},
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": _SCHEMES},
        "security": [{name: []} for name in _SCHEMES],
    }


def _operation(route: Route, schemas: dict[Any, Json]) -> Json:
    def content(kind: Any) -> Json:
        return {
            "content": {kind: {}} if isinstance(kind, str) else {JSON: {"schema": schemas[kind]}}
        }

    done: Json = {"description": "Done"}
    success = {"200": done | content(route.reply)} if route.reply else {"204": done}
    if route.frames:
        sent, received = (schemas[kind] for kind in route.frames)
        frames = {"x-client-frames": sent, "x-broker-frames": received}
        success = {
            "101": {"description": "A WebSocket with one JSON value in each frame", **frames}
        }
    operation = {
        "operationId": route.handler.__name__,
        "summary": route.summary,
        "x-needs": route.needs.value,
        "parameters": [
            *_path_parameters(route),
            *([] if "{namespace}" in route.path else [_NAMESPACE]),
            *_query_parameters(route),
            *_header_parameters(route),
        ],
        "responses": {
            **success,
            **{
                str(status): {"description": text, **(content(Failure) if status >= 400 else {})}
                for status, text in route.statuses.items()
            },
            "default": {"description": "An error", **content(Failure)},
        },
    }
    return operation | ({"requestBody": content(route.body)} if route.body else {})


def _path_parameters(route: Route) -> list[Json]:
    return [
        {
            "name": name,
            "in": "path",
            "required": True,
            "schema": {"type": "integer" if name == "partition" else "string"},
        }
        for name in re.findall(r"{(\w+)}", route.path)
    ]


def _header_parameters(route: Route) -> list[Json]:
    return [
        {"name": name, "in": "header", "description": text, "schema": {"type": "string"}}
        for name, text in route.headers.items()
    ]


def _query_parameters(route: Route) -> list[Json]:
    if route.query is None:
        return []
    schema = msgspec.json.schema(route.query)["$defs"][route.query.__name__]
    return [
        {"name": name, "in": "query", "required": name in schema["required"], "schema": field}
        for name, field in schema["properties"].items()
    ]
