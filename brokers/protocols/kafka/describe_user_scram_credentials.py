"""DescribeUserScramCredentials: of the users who are at home in the connection's namespace."""

from collections import Counter

from kafka.protocol.admin import DescribeUserScramCredentialsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, Refusal, error_fields
from brokers.protocols.kafka.sign_in import SCRAM_MECHANISMS
from metadata.tenancy.users import User
from tierlog.errors import TierlogError

_Result = DescribeUserScramCredentialsResponse.DescribeUserScramCredentialsResult


async def handle(call: Call, request: Message) -> Message:
    try:
        namespace = await call.inspecting("describe_scram_credentials")
        known = {
            user.name: infos
            async for user in call.core.users.every()
            if user.namespace == namespace and (infos := _infos(call, user))
        }
    except TierlogError as error:
        return DescribeUserScramCredentialsResponse(results=[], **error_fields(error, ADMIN_CODES))
    results = []
    for name, count in Counter([each.name for each in request.users or ()] or list(known)).items():
        refusal = None
        if count > 1:
            refusal = Refusal(Code.DUPLICATE_RESOURCE, "the request names this more than once")
        elif name not in known:
            refusal = Refusal(
                Code.RESOURCE_NOT_FOUND, f"no such user of {namespace} has a password"
            )
        infos = [] if refusal else known[name]
        results.append(_Result(user=name, credential_infos=infos, **error_fields(refusal)))
    return DescribeUserScramCredentialsResponse(results=results, **error_fields(None))


def _infos(call: Call, user: User) -> list[Message]:
    now_ms = call.core.runtime.clock.now_ms()
    return [
        _Result.CredentialInfo(mechanism=number, iterations=user.salting(name).iterations)
        for number, name in SCRAM_MECHANISMS.items()
        if any(name in each.keys and each.holds_at(now_ms) for each in user.passwords)
    ]
