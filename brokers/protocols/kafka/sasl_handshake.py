"""SaslHandshake: the client names its mechanism."""

from kafka.protocol.sasl import SaslHandshakeResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal


async def handle(call: Call, request: Message) -> Message:
    code = Code.NONE
    try:
        call.sign_in.choose(request.mechanism, bare=call.version == 0)
    except Refusal as refusal:
        code = refusal.kafka_code
    return SaslHandshakeResponse(error_code=code, mechanisms=call.sign_in.mechanisms)
