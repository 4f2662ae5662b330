"""The HTTP routes and Kafka requests. No other part of the generator imports from the broker."""

from collections.abc import Iterator
from typing import Any

from brokers.protocols.http.openapi import openapi_document
from brokers.protocols.http.routes import ROUTES
from brokers.protocols.kafka.apis import APIS, NAMES
from brokers.protocols.registry import server as registry
from scripts.reference.markdown import code, paragraphs, table

Json = dict[str, Any]


def kafka_requests() -> str:
    rows = (
        (NAMES[key], _versions(api.first_version, api.last_version), _grant(api.needs.value))
        for key, api in APIS.items()
    )
    return table(("Request", "Versions", "Grant"), rows)


def registry_routes() -> str:
    rows = (
        (code(f"{route.method} {route.path.replace(':[^/]+', '')}"), _grant(route.needs.value))
        for route in registry.ROUTES
        if route.method != "*" and "{namespace}" not in route.path
    )
    return table(("Route", "Grant"), rows)


def http_routes() -> str:
    rows = (
        (code(f"{method.upper()} {path}"), _grant(each["x-needs"]), "<br>".join(_about(each)))
        for path, methods in openapi_document(ROUTES)["paths"].items()
        for method, each in methods.items()
    )
    return table(("Route", "Grant", "What it does"), rows)


def http_types() -> str:
    return paragraphs(
        paragraphs([f"## {name}", schema.get("description", ""), _fields(schema)])
        for name, schema in sorted(openapi_document(ROUTES)["components"]["schemas"].items())
    )


def _versions(first: int, last: int) -> str:
    return f"{first} to {last}" if first < last else str(first)


def _grant(needs: str) -> str:
    return {"describe": "any", "nothing": "none"}.get(needs, needs)


def _about(operation: Json) -> Iterator[str]:
    yield f"{operation['summary']}."
    for each in operation["parameters"]:
        if each["in"] == "header":
            yield f"Header `{each['name']}`: {each['description'].removesuffix('.')}."
        elif each["in"] == "query" and each["name"] != "namespace":
            yield f"Query `{each['name']}`: {_field(each['schema'], each['required'])}."
    if body := operation.get("requestBody"):
        yield f"Body: {_content(body)}."
    for status, reply in operation["responses"].items():
        if status == "200":
            yield f"Reply: {_content(reply)}."
        elif status == "101":
            yield f"The client sends {_type(reply['x-client-frames'])}."
            yield f"The broker sends {_type(reply['x-broker-frames'])}."
        elif status not in ("204", "default"):
            yield f"{status}: {reply['description']}."


def _content(message: Json) -> str:
    [(media_type, content)] = message["content"].items()
    return _type(content["schema"]) if content else code(media_type)


def _fields(schema: Json) -> str:
    fields = schema["properties"].items()
    rows = ((code(name), _field(field, name in schema["required"])) for name, field in fields)
    return table(("Field", "Type"), rows)


def _field(schema: Json, required: bool) -> str:
    if required:
        return _type(schema)
    if choices := schema.get("anyOf"):
        schema = {**schema, "anyOf": [each for each in choices if each.get("type") != "null"]}
    if (default := schema.get("default")) in (None, "", [], (), {}):
        return f"{_type(schema)}, optional"
    return f"{_type(schema)}, by default {code(str(default).lower())}"


def _type(schema: Json) -> str:
    match schema:
        case {"$ref": reference}:
            name = reference.rpartition("/")[2]
            return f"[{name}](http-types.md#{name.lower()})"
        case {"anyOf": choices}:
            return " or ".join(map(_type, choices))
        case {"enum": values}:
            return " or ".join(map(code, values))
        case {"items": dict(items)}:
            most = f"up to {schema['maxItems']:,} " if "maxItems" in schema else ""
            return f"array of {most}{_type(items)}"
        case {"additionalProperties": dict(values)}:
            return f"map to {_type(values)}"
        case {"minimum": least, "maximum": most} if most < 2**31 - 1:
            return f"{schema['type']} from {least:,} to {most:,}"
    return str(schema.get("type", "any JSON"))
