"""DescribeCluster."""

from typing import Any

from kafka.protocol.admin import DescribeClusterResponse

from brokers.protocols.kafka import operations
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code
from tierlog.runtime.network import split_address

_BROKER_ENDPOINTS = 1


async def handle(call: Call, request: Message) -> Message:
    if request.endpoint_type != _BROKER_ENDPOINTS:
        return DescribeClusterResponse(
            error_code=Code.UNSUPPORTED_ENDPOINT_TYPE, error_message="tierlog has no controllers"
        )
    response = DescribeClusterResponse(
        **cluster_fields(call, DescribeClusterResponse.DescribeClusterBroker)
    )
    if request.include_cluster_authorized_operations:
        response.authorized_operations = operations.on_cluster(call)
    return response


def cluster_fields(call: Call, describe_broker: Message) -> dict[str, Any]:
    """This broker is listed even between two leases. librdkafka drops every broker that is left
    out, and with none left it may never turn to its bootstrap addresses again."""
    cluster = call.core.cluster
    nodes = {node.id: node for node in (cluster.this_broker, *cluster.brokers.values())}
    return {
        "cluster_id": cluster.id,
        # Any broker takes admin requests, and this one is known to be alive.
        "controller_id": cluster.this_broker.id,
        "brokers": [
            describe_broker(node.id, *split_address(node.kafka_address), node.zone or None)
            for _, node in sorted(nodes.items())
        ],
    }
