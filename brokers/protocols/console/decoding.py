"""Keys and values as their schemas read them. One that fails says why, and is shown as stored."""

import contextlib

from msgspec import Struct

from brokers.protocols.http.route import Call
from metadata.topics.topic import Topic
from tierlog.errors import NotFound, Unavailable
from tierlog.records.plain import Record
from tierlog.schemas.decoding import Decoder, Frame, Part, find_frame
from tierlog.schemas.errors import Misfit
from tierlog.schemas.source import SchemaType

SHOWN_VALUES_MAX = 100_000
"""In a record that is opened."""
PREVIEW_VALUES_MAX = 5000
_VALUE_BYTES = 200
_JSON_INFLATION = 8


class Decoded(Struct, frozen=True, kw_only=True, omit_defaults=True):
    text: str = ""
    """JSON. As text, since a browser would round large numbers."""
    type: SchemaType | None = None
    schema_id: int | None = None
    problem: str = ""


class Decoders:
    """For one request. With `chars_max` it gives only the beginning, of smaller records."""

    def __init__(self, call: Call, topic: Topic, chars_max: int | None = None) -> None:
        self._call = call
        self._topic = topic
        self._chars_max = chars_max
        self._values_max = PREVIEW_VALUES_MAX if chars_max else SHOWN_VALUES_MAX
        self._known: dict[str, tuple[Decoder, str] | str] = {}
        """Each with its doubt, or else why there is none."""

    async def key(self, record: Record) -> Decoded | None:
        # Many keys are numbers, which only seem to name a schema.
        with contextlib.suppress(Misfit):
            return await self._decode(record.key, record, "key")
        return None

    async def value(self, record: Record) -> Decoded | None:
        try:
            return await self._decode(record.value, record, "value")
        except Misfit as misfit:
            return Decoded(problem=str(misfit))

    async def _decode(self, data: bytes | None, record: Record, part: Part) -> Decoded | None:
        if (frame := find_frame(data, record.headers, part)) is None:
            return None
        if frame.schema not in self._known:
            self._known[frame.schema] = await self._find(frame.schema)
        if isinstance(known := self._known[frame.schema], str):
            raise Misfit(known)
        memory = self._call.reading
        before = memory.size_bytes
        try:
            work_bytes = self._values_max * _VALUE_BYTES + len(frame.payload) * _JSON_INFLATION
            await memory.grow(work_bytes, finishing=True)
            async with memory.turn:
                decoded = await self._call.core.runtime.blocking(self._as_text, *known, frame)
        finally:
            memory.resize(before)
        memory.add(len(decoded.text))
        return decoded

    async def _find(self, name: str) -> tuple[Decoder, str] | str:
        core = self._call.core
        try:
            writer = await core.schemas.writer_schema(self._topic, name)
            return await core.runtime.blocking(Decoder, writer), writer.doubt
        except (NotFound, Unavailable, Misfit) as error:
            return str(error)

    def _as_text(self, decoder: Decoder, doubt: str, frame: Frame) -> Decoded:
        text, _, problem = decoder.decode(frame, self._values_max)
        return Decoded(
            text=text.decode()[: self._chars_max],
            type=decoder.type,
            schema_id=decoder.schema_id,
            problem="; ".join(filter(None, (doubt, problem))),
        )
