"""FindCoordinator: the broker that owns the log of a group or a transactional id."""

from kafka.protocol.metadata import FindCoordinatorResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, error_fields
from metadata.topics.coordinator_logs import log_of
from tierlog.errors import Invalid, TierlogError, Unavailable
from tierlog.runtime.network import split_address

_GROUP, _TRANSACTION = 0, 1
_BATCHED_FROM = 4
_CODES = {Unavailable: Code.COORDINATOR_NOT_AVAILABLE, Invalid: Code.INVALID_REQUEST}


async def handle(call: Call, request: Message) -> Message:
    if call.version < _BATCHED_FROM:
        return FindCoordinatorResponse(**_find(call, request.key_type, request.key))
    return FindCoordinatorResponse(
        coordinators=[
            FindCoordinatorResponse.Coordinator(key=key, **_find(call, request.key_type, key))
            for key in request.coordinator_keys
        ]
    )


def _find(call: Call, key_type: int, key: str) -> dict[str, object]:
    try:
        if key_type not in (_GROUP, _TRANSACTION):
            raise Invalid("only groups and transactions have coordinators")
        shards = call.core.groups if key_type == _GROUP else call.core.transactions
        node = shards.leader(log_of(*(call.group if key_type == _GROUP else call.transaction)(key)))
    except TierlogError as error:
        return {"node_id": -1, "host": "", "port": -1, **error_fields(error, _CODES)}
    host, port = split_address(node.kafka_address)
    return {"node_id": node.id, "host": host, "port": port, **error_fields(None)}
