"""One entry from a Pulsar producer, on its way to becoming a batch of records."""

import zlib
from collections.abc import Callable

import cramjam
import msgspec

from tierlog.records.batch import NO_PRODUCER, Batch, BatchHeader, write_header
from tierlog.records.errors import InflatesTooFar, InvalidBatch, InvalidTimestamp, UnknownCodec
from tierlog.records.kernel.decode import TIMESTAMP_MS_MAX
from tierlog.records.kernel.from_pulsar import Converter
from tierlog.records.pulsar_headers import BATCH_MESSAGES_MAX
from tierlog.runtime.network import Buffer

ZSTD = 3
PAYLOAD_BYTES_MAX = 16 << 20


def _lz4(data: Buffer, size: int) -> Buffer:
    inflated = bytearray(size)
    return memoryview(inflated)[: cramjam.lz4.decompress_block_into(data, inflated, size)]


def _zlib(data: Buffer, size: int) -> Buffer:
    """Java's client flushes the stream, and never ends it."""
    return zlib.decompressobj().decompress(data, size + 1)


_CODECS: dict[int, Callable[[Buffer, int], Buffer]] = {
    1: _lz4,
    2: _zlib,
    ZSTD: lambda data, size: memoryview(cramjam.zstd.decompress(data, max_output_size=size)),
    4: lambda data, size: memoryview(cramjam.snappy.decompress_raw(data, max_output_size=size)),
}


class Incoming(msgspec.Struct, gc=False):
    metadata: memoryview
    payload: memoryview
    codec: int
    inflated_bytes: int
    """As the producer says. It is 0 for a payload that is not compressed."""
    batch_size: int
    """0 for a lone message."""
    producer: bytes
    sequence: int
    publish_ms: int
    deliver_at: bytes = b""
    schema_version: int = -1
    schema_id: bytes = b""

    def check(self) -> None:
        if not 0 <= self.batch_size <= BATCH_MESSAGES_MAX:
            raise InvalidBatch(f"a batch may hold {BATCH_MESSAGES_MAX} messages at most")
        if not 0 <= self.publish_ms <= TIMESTAMP_MS_MAX:
            raise InvalidTimestamp("a publish time is not in the years 1970 to 9999")
        if self.codec and self.codec not in _CODECS:
            raise UnknownCodec(f"compression type {self.codec} is unknown")
        if self.inflated_bytes > PAYLOAD_BYTES_MAX:
            raise InflatesTooFar(f"a payload may inflate to {PAYLOAD_BYTES_MAX} bytes at most")

    def inflate(self) -> None:
        """It may run in a thread."""
        if self.codec and self.inflated_bytes:
            try:
                self.payload = memoryview(_CODECS[self.codec](self.payload, self.inflated_bytes))
            except (cramjam.DecompressionError, cramjam.OutputLimitExceededError, zlib.error):
                raise InvalidBatch("a compressed payload is damaged") from None
            if len(self.payload) != self.inflated_bytes:
                raise InvalidBatch("a compressed payload does not have the size that it claims")
        elif self.codec:
            self.payload = self.payload[:0]
        self.codec = self.inflated_bytes = 0

    def to_batch(
        self, salt: int, offset: int, producer: tuple[int, int, int] = NO_PRODUCER
    ) -> Batch:
        """Once it is inflated. The batch is good for that offset alone."""
        data = Converter(self, self.metadata, self.payload, salt + offset).convert()
        count, time_ms = self.batch_size or 1, self.publish_ms
        header = BatchHeader(0, len(data), 0, count - 1, time_ms, time_ms, *producer, count)
        write_header(data, header)
        return Batch(header, data, time_ms, None, time_ms)
