"""A JSON Schema."""

from typing import Self

import msgspec

from tierlog.schemas import shapes
from tierlog.schemas.json_schema.bundle import bundle
from tierlog.schemas.json_schema.compatibility import Comparison
from tierlog.schemas.json_schema.shape import Shapes
from tierlog.schemas.json_schema.validator import Validator
from tierlog.schemas.limits import load_schema_json
from tierlog.schemas.parsed import Event
from tierlog.schemas.source import Imports, Source


class JsonSchema:
    def __init__(self, source: Source, imports: Imports) -> None:
        document = load_schema_json(source.text)
        self.canonical = msgspec.json.encode(document, order="sorted")
        bundled = bundle(document, imports)
        self.targets = bundled.targets
        self.validator = Validator(bundled)
        shape = Shapes(self.targets).of_target(0) or shapes.JSON
        self.wraps = shape.kind != "struct"
        """Its values are not records, so they go into one field."""
        self.title = document.get("title") if isinstance(document, dict) else None
        if not isinstance(self.title, str):
            self.title = None
        event = shapes.struct_of([(shapes.WRAPPED, shape)]) if self.wraps else shape
        self.events = [Event(self.title, event)]

    def cannot_read(self, writer: Self) -> list[str]:
        comparison = Comparison(self.targets, writer.targets)
        return comparison.problems(self.targets[0], writer.targets[0])
