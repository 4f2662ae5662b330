"""ListPartitionReassignments. None is ever in progress."""

from kafka.protocol.admin import ListPartitionReassignmentsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import error_fields


async def handle(call: Call, request: Message) -> Message:
    return ListPartitionReassignmentsResponse(topics=[], **error_fields(None))
