"""UpdateFeatures. The levels follow the cluster's format, so only the present ones are accepted."""

from kafka.protocol.admin import UpdateFeaturesResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, Refusal, error_fields
from brokers.protocols.kafka.features import FEATURES, finalized
from tierlog.errors import TierlogError

_Result = UpdateFeaturesResponse.UpdatableFeatureResult


async def handle(call: Call, request: Message) -> Message:
    updates, refusal = request.feature_updates, Code.CLUSTER_AUTHORIZATION_FAILED
    target = ", ".join(f"{each.feature}={each.max_version_level}" for each in updates)
    try:
        async with call.administering("update_features", target, refusal, request.validate_only):
            for each in updates:
                _check(each.feature, each.max_version_level, call.core.cluster.format.current)
    except TierlogError as error:
        return UpdateFeaturesResponse(results=[], **error_fields(error, ADMIN_CODES))
    results = [_Result(feature=each.feature, **error_fields(None)) for each in updates]
    return UpdateFeaturesResponse(results=results, **error_fields(None))


def _check(name: str, level: int, cluster_format: int) -> None:
    if level == (present := finalized(cluster_format).get(name, 0)):
        return
    supported = next((each.level for each in FEATURES if each.name == name), None)
    if supported is None:
        cause = "tierlog has no such feature"
    elif level == supported:
        cause = "it comes with the newest format, so run `tierlog upgrade`"
    else:
        cause = f"it is {present}, and follows the cluster's format, which never goes back"
    raise Refusal(Code.INVALID_UPDATE_VERSION, f"{name[:100]} cannot be {level}: {cause}")
