"""ApiVersions."""

from collections.abc import Iterable, Mapping

from kafka.protocol.metadata import ApiVersionsResponse

from brokers.protocols.kafka.call import Api, Message
from brokers.protocols.kafka.codes import Code


async def handle(apis: Mapping[int, Api]) -> Message:
    return _response(Code.NONE, (apis[key] for key in sorted(apis)))


async def refuse(own: Api) -> Message:
    """The answer to a version that is too new: it tells the client which ones to try."""
    return _response(Code.UNSUPPORTED_VERSION, [own])


def _response(code: Code, apis: Iterable[Api]) -> Message:
    offered = [(api.request.API_KEY, api.first_version, api.last_version) for api in apis]
    return ApiVersionsResponse(
        error_code=code, api_keys=[ApiVersionsResponse.ApiVersion(*fields) for fields in offered]
    )
