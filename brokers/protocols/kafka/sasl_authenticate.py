"""SaslAuthenticate: one message of the exchange.

No session lifetime is told. A connection is closed when its credentials end, and the client opens
another.
"""

from kafka.protocol.sasl import SaslAuthenticateResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Refusal, error_fields


async def handle(call: Call, request: Message) -> Message:
    try:
        reply = await call.sign_in.answer(request.auth_bytes)
    except Refusal as refusal:
        return SaslAuthenticateResponse(auth_bytes=b"", **error_fields(refusal))
    return SaslAuthenticateResponse(auth_bytes=reply, **error_fields(None))


async def handle_bare(call: Call, frame: memoryview) -> list[bytes]:
    return [await call.sign_in.answer(bytes(frame))]
