"""ApiVersions."""

from collections.abc import Iterable, Mapping

from brokers.protocols.kafka.call import Api, Call, Message
from brokers.protocols.kafka.codes import Code
from brokers.protocols.kafka.declaring import declare
from brokers.protocols.kafka.features import FEATURES, finalized
from brokers.protocols.kafka.topic_ids import LAST_BY_NAME

ApiVersionsRequest = declare(
    "ApiVersionsRequest",
    key=18,
    last_version=5,
    flexible_from=3,
    fields="""
    client_software_name     string   3+
    client_software_version  string   3+
    cluster_id               string?  5+  =null
    node_id                  int32    5+  =-1
    """,
)
ApiVersionsResponse = declare(
    "ApiVersionsResponse",
    key=18,
    last_version=5,
    flexible_from=3,
    fields="""
    error_code                int16
    api_keys                  []ApiVersion
        api_key               int16
        min_version           int16
        max_version           int16
    throttle_time_ms          int32                  1+
    supported_features        []SupportedFeatureKey  3+  tag:0
        name                  string
        min_version           int16
        max_version           int16
    finalized_features_epoch  int64                  3+  tag:1  =-1
    finalized_features        []FinalizedFeatureKey  3+  tag:2
        name                  string
        max_version_level     int16
        min_version_level     int16
    """,
)


async def handle(call: Call, request: Message, apis: Mapping[int, Api]) -> Message:
    cluster = call.core.cluster
    # A client may name the broker that it means to reach, whose address another may have now.
    if (request.cluster_id is None) != (request.node_id == -1):
        return ApiVersionsResponse(error_code=Code.INVALID_REQUEST)
    if (request.cluster_id, request.node_id) not in [
        (None, -1),
        (cluster.id, cluster.this_broker.id),
    ]:
        return ApiVersionsResponse(error_code=Code.REBOOTSTRAP_REQUIRED)
    # Before version 4, clients fail on a feature that can be off.
    supported = [(each.name, 0, each.level) for each in FEATURES if call.version >= 4]
    levels = finalized(cluster.format.current)
    off = {key for each in FEATURES if each.name not in levels for key in each.api_keys}
    offered = _versions(apis[key] for key in sorted(apis.keys() - off))
    if cluster.format.current < 2:
        # The client's metadata may come from a broker of the release that knows no topic ids.
        offered = [(key, low, min(top, LAST_BY_NAME.get(key, top))) for key, low, top in offered]
    return ApiVersionsResponse(
        api_keys=offered,
        supported_features=supported,
        finalized_features_epoch=cluster.format.current,
        finalized_features=[(name, level, level) for name, level in levels.items()],
    )


async def refuse(own: Api) -> Message:
    """The answer to a version that is too new: it tells the client which ones to try."""
    return ApiVersionsResponse(error_code=Code.UNSUPPORTED_VERSION, api_keys=_versions([own]))


def _versions(apis: Iterable[Api]) -> list[tuple[int, int, int]]:
    return [(api.request.API_KEY, api.first_version, api.last_version) for api in apis]
