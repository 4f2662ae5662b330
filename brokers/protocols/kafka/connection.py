"""One Kafka client's frames: which handler each goes to, and the header of its reply."""

import asyncio
import sys
from collections.abc import Callable

from kafka.protocol.consumer import FetchRequest
from kafka.protocol.metadata import ApiVersionsRequest
from kafka.protocol.producer import AddOffsetsToTxnRequest
from kafka.protocol.sasl import SaslAuthenticateRequest

from brokers.access.needs import Needs
from brokers.listeners.connections import Connections
from brokers.listeners.pipeline import Pipeline, Started
from brokers.protocols.kafka import api_versions, sasl_authenticate
from brokers.protocols.kafka.apis import APIS, NAMES
from brokers.protocols.kafka.call import Api, Call, Message
from brokers.protocols.kafka.decoding import (
    Header,
    Malformed,
    NeedsRoom,
    decode_header,
    decode_request,
)
from brokers.protocols.kafka.sign_in import SaslSignIn
from tierlog.runtime.network import Buffer, Link

AFTER_ADD_OFFSETS_SECONDS_MAX = 8
"""librdkafka may wait for ever for a group's coordinator that has left the cluster. It looks for
the new one only when some connection closes. This is long enough for a lease to run out."""

_API_VERSIONS = ApiVersionsRequest.API_KEY
_FETCH = FetchRequest.API_KEY
_ADD_OFFSETS = AddOffsetsToTxnRequest.API_KEY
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

    def start(self, frame: memoryview, overlapping: bool) -> Started | None:
        call = self._call
        header = _BARE if call.sign_in.bare else decode_header(frame)
        api = APIS.get(header.api_key)
        if overlapping and not (api and api.pipelined and not call.publishing.full):
            return None
        if not self.open and header.api_key == _FETCH:  # Nobody is there to read the reply.
            self.intake.drop_decoded()
            return Started(NAMES[_FETCH], header, self.run(asyncio.sleep(0)))
        if api and api.first_version <= header.version <= api.last_version:
            return self._handle(api, header, frame)
        if api and header is _BARE:
            response = self.run(sasl_authenticate.handle_bare(call, frame))
        elif api and header.api_key == _API_VERSIONS:
            header, response = header._replace(version=0), self.run(api_versions.refuse(api))
        else:
            raise Malformed(f"version {header.version} of API {header.api_key} is not offered")
        return Started(NAMES[header.api_key], header, response)

    def encode(self, header: Header, response: Message) -> list[Buffer]:
        if header is _BARE:
            return list(response)
        if header.api_key == _ADD_OFFSETS:
            self.expect_request(AFTER_ADD_OFFSETS_SECONDS_MAX)
        head = header.correlation_id.to_bytes(4, signed=True)
        # ApiVersions keeps the oldest header, so that a client of any age can read the reply.
        flexible = APIS[header.api_key].request.flexible_version_q(header.version)
        if flexible and header.api_key != _API_VERSIONS:
            head += b"\0"
        if isinstance(response, list):
            return [head, *response]
        return [head, response.encode(version=header.version)]

    def ended(self) -> None:
        self._call.publishing.close()
        self._call.reading.close()

    def _handle(self, api: Api, header: Header, frame: memoryview) -> Started | None:
        call, intake = self._call, self.intake
        if api.needs is not Needs.NOTHING:
            call.sign_in.caller.require(Needs.SIGN_IN)
        call.version, call.needs = header.version, api.needs
        # Writing it is what frees a Produce request's frame, so that one must not wait.
        room_bytes = sys.maxsize if api.pipelined else intake.decoding_room_bytes
        try:
            decoded = decode_request(frame, api.request, header.version, room_bytes)
        except NeedsRoom as need:
            has_room = intake.reserve_for_decoding(need.size_bytes)
            return self._handle(api, header, frame) if has_room else None
        call.client_id, request, size_bytes = decoded
        size_bytes += 0 if api.pipelined else len(frame)  # For the copies of its strings.
        intake.count_decoded(size_bytes)
        try:
            work = api.handle(call, request)
        except BaseException:
            intake.finished(size_bytes)
            raise
        response = asyncio.ensure_future(work) if api.pipelined else self.run(work)
        return Started(NAMES[header.api_key], header, response, api.pipelined, size_bytes)
