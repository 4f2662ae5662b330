"""One Kafka client's frames: which handler each goes to, and the header of its reply."""

import asyncio
import functools
from collections.abc import Callable

from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    ProduceRequest,
)
from kafka.protocol.sasl import SaslAuthenticateRequest
from msgspec.structs import replace

from brokers.access.needs import Needs
from brokers.listeners.connections import Connections
from brokers.listeners.pipeline import Pipeline, Started
from brokers.protocols.kafka import api_versions, produce, sasl_authenticate
from brokers.protocols.kafka.apis import APIS, NAMES
from brokers.protocols.kafka.call import Api, Call, Message
from brokers.protocols.kafka.decoding import (
    Header,
    Malformed,
    NeedsRoom,
    decode_header,
    decode_request,
)
from brokers.protocols.kafka.produce_request import decode_produce
from brokers.protocols.kafka.sign_in import SaslSignIn
from tierlog.runtime.network import Buffer, Link

AFTER_ADD_OFFSETS_SECONDS_MAX = 8
"""librdkafka may wait for ever for a group's coordinator that has left the cluster. It looks for
the new one only when some connection closes. This is long enough for a lease to run out."""

_API_VERSIONS = ApiVersionsRequest.API_KEY
_PRODUCE = ProduceRequest.API_KEY
_LAST_PRODUCE_VERSION = APIS[_PRODUCE].last_version
_SIGN_IN = Needs.SIGN_IN
_FETCH = FetchRequest.API_KEY
_ADD_OFFSETS = AddOffsetsToTxnRequest.API_KEY
_ADD_PARTITIONS = AddPartitionsToTxnRequest.API_KEY
_END_TXN = EndTxnRequest.API_KEY
_BARE = Header(SaslAuthenticateRequest.API_KEY, -1, 0)
"""Stands in for the header that a bare SASL message and its reply lack."""


class Connection(Pipeline):
    def __init__(
        self,
        connections: Connections,
        link: Link,
        new_call: Callable[[Pipeline, SaslSignIn, Link], Call],
    ) -> None:
        sign_in = SaslSignIn(connections, link)
        super().__init__(connections, link, sign_in)
        self._call = new_call(self, sign_in, link)
        self._adds_offsets = False

    def start(self, frame: memoryview, overlapping: bool) -> Started | None:
        call = self._call
        header = _BARE if call.sign_in.bare else decode_header(frame)
        if header.api_key == _PRODUCE and 0 <= header.version <= _LAST_PRODUCE_VERSION:
            return None if overlapping and call.publishing.full else self._produce(header, frame)
        if overlapping:
            return None
        api = APIS.get(header.api_key)
        if not self.open and header.api_key == _FETCH:  # Nobody is there to read the reply.
            self.intake.drop_decoded()
            return Started(NAMES[_FETCH], header, self.run(asyncio.sleep(0)))
        if api and api.first_version <= header.version <= api.last_version:
            return self._handle(api, header, frame)
        if api and header is _BARE:
            response = self.run(sasl_authenticate.handle_bare(call, frame))
        elif api and header.api_key == _API_VERSIONS:
            header, response = replace(header, version=0), self.run(api_versions.refuse(api))
        else:
            raise Malformed(f"version {header.version} of API {header.api_key} is not offered")
        return Started(NAMES[header.api_key], header, response)

    def encode(self, header: Header, response: Message) -> list[list[Buffer]]:
        if header is _BARE:
            return [list(response)]
        if header.api_key in (_ADD_OFFSETS, _END_TXN):
            self._adds_offsets = header.api_key == _ADD_OFFSETS
        # The transaction's partitions may be added just after its offsets, while the client waits.
        if self._adds_offsets and header.api_key in (_ADD_OFFSETS, _ADD_PARTITIONS):
            self.expect_request(AFTER_ADD_OFFSETS_SECONDS_MAX)
        head = header.correlation_id.to_bytes(4, signed=True)
        if _has_tags(header.api_key, header.version):
            head += b"\0"
        if isinstance(response, list):
            return [[head, *response]]
        return [[head, response.encode(version=header.version)]]

    def ended(self) -> None:
        self._call.publishing.close()
        self._call.reading.close()
        self._call.core.share_consumers.unlink(self._call.sharing)

    def _produce(self, header: Header, frame: memoryview) -> Started:
        """Writing it is what frees its frame, so it waits for no memory."""
        call = self._call
        call.sign_in.caller.require(_SIGN_IN)
        call.version, request = header.version, decode_produce(frame, header.version)
        response = produce.handle(call, request)
        self.intake.unsettled_bytes += request.size_bytes
        return Started("Produce", header, response, True, request.size_bytes)

    def _handle(self, api: Api, header: Header, frame: memoryview) -> Started | None:
        call, intake = self._call, self.intake
        if api.needs is not Needs.NOTHING:
            call.sign_in.caller.require(Needs.SIGN_IN)
        call.version, call.needs = header.version, api.needs
        try:
            decoded = decode_request(frame, api.request, header.version, intake.decoding_room_bytes)
        except NeedsRoom as need:
            has_room = intake.reserve_for_decoding(need.size_bytes)
            return self._handle(api, header, frame) if has_room else None
        call.client_id, request, size_bytes = decoded
        size_bytes += len(frame)  # For the copies of its strings.
        intake.count_decoded(size_bytes)
        try:
            work = api.handle(call, request)
        except BaseException:
            intake.unsettled_bytes -= size_bytes
            raise
        return Started(NAMES[header.api_key], header, self.run(work), False, size_bytes)


@functools.cache
def _has_tags(api_key: int, version: int) -> bool:
    """ApiVersions keeps the oldest header, so that a client of any age can read the reply."""
    return api_key != _API_VERSIONS and bool(APIS[api_key].request.flexible_version_q(version))
