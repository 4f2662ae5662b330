"""AlterUserScramCredentials: passwords that the client has salted. A new name makes a user."""

from collections import defaultdict

from kafka.protocol.admin import AlterUserScramCredentialsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, Codes, Refusal, error_fields
from brokers.protocols.kafka.sign_in import SCRAM_MECHANISMS
from metadata.tenancy.credentials import Hash, Salted, Salting, UnacceptableCredential
from tierlog.errors import NotFound, TierlogError
from tierlog.names import InvalidName

_CODES: Codes = {
    **ADMIN_CODES,
    NotFound: Code.RESOURCE_NOT_FOUND,
    InvalidName: Code.UNACCEPTABLE_CREDENTIAL,
    UnacceptableCredential: Code.UNACCEPTABLE_CREDENTIAL,
}
_Result = AlterUserScramCredentialsResponse.AlterUserScramCredentialsResult
_Change = tuple[int, Salted | None]


async def handle(call: Call, request: Message) -> Message:
    by_user: defaultdict[str, list[_Change]] = defaultdict(list)
    for each in request.deletions:
        by_user[each.name].append((each.mechanism, None))
    for each in request.upsertions:
        salted = Salted(Salting(each.salt, each.iterations), each.salted_password)
        by_user[each.name].append((each.mechanism, salted))
    results = []
    for name, changes in by_user.items():
        try:
            await _alter(call, name, changes)
            results.append(_Result(user=name, **error_fields(None)))
        except TierlogError as error:
            results.append(_Result(user=name, **error_fields(error, _CODES)))
    return AlterUserScramCredentialsResponse(results=results)


async def _alter(call: Call, name: str, changes: list[_Change]) -> None:
    action = "set_password" if any(salted for _, salted in changes) else "remove_password"
    detail = ", ".join(
        f"{'set' if salted else 'remove'} SCRAM {SCRAM_MECHANISMS.get(number, number)}"
        for number, salted in changes
    )
    refusal = Code.CLUSTER_AUTHORIZATION_FAILED
    async with call.administering(action, name, refusal, detail=detail) as namespace:
        wanted: dict[Hash, Salted | None] = {}
        for number, salted in changes:
            if number not in SCRAM_MECHANISMS:
                raise Refusal(Code.UNSUPPORTED_SASL_MECHANISM, f"no SCRAM mechanism is {number}")
            if SCRAM_MECHANISMS[number] in wanted:
                raise Refusal(Code.DUPLICATE_RESOURCE, "the request changes a credential twice")
            wanted[SCRAM_MECHANISMS[number]] = salted
        if any(wanted.values()) and not await call.core.users.exists(name):
            await _create_user(call, name, namespace, wanted)
        else:
            await call.core.users.change_salted(name, namespace, wanted)


async def _create_user(call: Call, name: str, home: str, wanted: dict[Hash, Salted | None]) -> None:
    refusal = Code.CLUSTER_AUTHORIZATION_FAILED
    async with call.administering("create_user", name, refusal, detail=f"home {home}"):
        await call.core.users.create(name, home, wanted)
