"""A plain HTTP client that holds every reply to the OpenAPI document."""

import http.client
import json
import re
import uuid
from typing import NamedTuple
from urllib.parse import urlsplit

import jsonschema


class Reply(NamedTuple):
    status: int
    body: object

    @property
    def error(self):
        return self.status, self.body["error"]["code"]


class Api:
    def __init__(self, url):
        self.address = urlsplit(url).netloc
        self.document = self._send("GET", "/v1/openapi.json", None, {}).body

    def __call__(self, method, path, body=None, **headers):
        """A body that is a dictionary goes as JSON."""
        headers = {name.replace("_", "-"): text for name, text in headers.items()}
        if body is not None:
            headers.setdefault("Content-Type", "application/json")
        data = json.dumps(body) if isinstance(body, dict) else body
        reply = self._send(method, path, data, headers)
        self._check(method, path.partition("?")[0], reply)
        return reply

    def new_topic(self, partitions=1, config=None):
        """Returns its path."""
        new = {"name": uuid.uuid4().hex, "partitions": partitions, "config": config or {}}
        assert self("POST", "/v1/topics", new).status == 200
        return f"/v1/topics/{new['name']}"

    def ends(self, topic):
        return [state["end_offset"] for state in self("GET", topic).body["partition_states"]]

    def _send(self, method, path, data, headers):
        link = http.client.HTTPConnection(self.address, timeout=60)
        try:
            link.request(method, path, data, headers)
            reply = link.getresponse()
            content = reply.read()
        finally:
            link.close()
        is_json = reply.headers.get_content_type() == "application/json"
        return Reply(reply.status, json.loads(content) if is_json else content)

    def _check(self, method, path, reply):
        for pattern, operations in self.document["paths"].items():
            if re.fullmatch(re.sub(r"{\w+}", "[^/]+", pattern), path):
                if operation := operations.get(method.lower()):
                    described = operation["responses"]
                    response = described["default" if reply.status >= 400 else str(reply.status)]
                    if content := response.get("content", {}).get("application/json"):
                        schema = {**content["schema"], "components": self.document["components"]}
                        jsonschema.Draft202012Validator(schema).validate(reply.body)
                return
