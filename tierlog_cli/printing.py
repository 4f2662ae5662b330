"""Records on standard output, as they are or decoded by their schemas."""

import contextlib
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click
import msgspec

from tierlog.api.messages import StoredRecord, from_data
from tierlog.api.paths import topic_path
from tierlog.client.connection import Connection
from tierlog.errors import Invalid, NotFound
from tierlog.schemas.errors import Misfit
from tierlog.schemas.source import WriterSchema
from tierlog_cli.output import counted, printable

if TYPE_CHECKING:
    from tierlog.schemas.decoding import Decoded, Decoder, Part

_SCHEMAS_KEPT_MAX = 1000
_WARNINGS_MAX = 10
_NULL = msgspec.Raw(b"null")

whole_records_option = click.option(
    "--json", "as_json", is_flag=True, help="Print whole records, as JSON Lines."
)
decode_option = click.option(
    "--decode", is_flag=True, help="Print what names an Avro, Protobuf or JSON schema as JSON."
)


class DecodedRecord(StoredRecord, frozen=True, kw_only=True):
    """The fields of the value are named as the typed columns are."""

    key_data: msgspec.Raw
    data: msgspec.Raw
    data_type: str | None
    data_error: str | None


class Printer:
    def __init__(self, connection: Connection, topic: str, as_json: bool, decodes: bool) -> None:
        self._connection = connection
        self._topic = topic
        self._as_json = as_json
        self._decodes = decodes
        self._decoders: dict[str, Decoder | str] = {}
        """Or why there is none."""
        self._faults = 0

    def print(self, records: Sequence[StoredRecord], with_offsets: bool = False) -> None:
        output = sys.stdout.buffer
        if self._as_json:
            whole = [*map(self._whole, records)] if self._decodes else records
            output.write(msgspec.json.Encoder().encode_lines(whole))
        elif with_offsets:
            output.writelines(b"%d\t%s\n" % (each.offset, self._value(each)) for each in records)
        else:
            output.writelines(self._value(each) + b"\n" for each in records)
        output.flush()
        # A schema may yet arrive, as from a mirror.
        self._decoders = {k: v for k, v in self._decoders.items() if not isinstance(v, str)}

    def check(self) -> None:
        """At the end, so that a script does not take what was printed for all of it."""
        if self._faults:
            raise Invalid(f"{counted(self._faults, 'value')} could not be decoded in full")

    def _value(self, record: StoredRecord) -> bytes:
        decoded = self._decoded_value(record)[0] if self._decodes else None
        return decoded.json if decoded else from_data(record.value) or b""

    def _whole(self, record: StoredRecord) -> DecodedRecord:
        (value, problem), key = self._decoded_value(record), None
        # Many keys are numbers, which only seem to name a schema.
        with contextlib.suppress(Misfit):
            key = self._decode(record, "key")
        return DecodedRecord(
            **msgspec.structs.asdict(record),
            key_data=msgspec.Raw(key.json) if key and not key.problem else _NULL,
            data=msgspec.Raw(value.json) if value else _NULL,
            data_type=value.event_type if value else None,
            data_error=problem,
        )

    def _decoded_value(self, record: StoredRecord) -> "tuple[Decoded | None, str | None]":
        try:
            decoded = self._decode(record, "value")
            problem = decoded.problem if decoded else None
        except Misfit as misfit:
            decoded, problem = None, str(misfit)
        if problem:
            self._faults += 1
            if self._faults <= _WARNINGS_MAX:
                _warn(f"Offset {record.offset} of partition {record.partition}: {problem}")
        return decoded, problem

    def _decode(self, record: StoredRecord, part: "Part") -> "Decoded | None":
        from tierlog.schemas.decoding import find_frame  # It loads Arrow.

        headers = [(each.key, from_data(each.value)) for each in record.headers]
        if (frame := find_frame(from_data(getattr(record, part)), headers, part)) is None:
            return None
        if frame.schema not in self._decoders:
            if len(self._decoders) >= _SCHEMAS_KEPT_MAX:
                self._decoders.clear()
            self._decoders[frame.schema] = self._fetch(frame.schema)
        if isinstance(decoder := self._decoders[frame.schema], str):
            raise Misfit(decoder)
        return decoder.decode(frame)

    def _fetch(self, name: str) -> "Decoder | str":
        from tierlog.schemas.decoding import Decoder

        try:
            writer = self._connection.get(f"{topic_path(self._topic)}/schemas/{name}", WriterSchema)
            if writer.doubt:
                _warn(f"Warning: {writer.doubt}")
            return Decoder(writer)
        except (NotFound, Misfit) as error:
            return str(error)


def _warn(text: str) -> None:
    click.echo(printable(text), err=True)
