"""DeleteAcls: each that a filter matches is taken out of the grants that it shows."""

from kafka.protocol.admin import DeleteAclsResponse

from brokers.protocols.kafka import acls
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, error_fields
from metadata.tenancy.users import User
from tierlog.api.access import Grant
from tierlog.errors import TierlogError

_Result = DeleteAclsResponse.DeleteAclsFilterResult


async def handle(call: Call, request: Message) -> Message:
    return DeleteAclsResponse(filter_results=[await _apply(call, each) for each in request.filters])


async def _apply(call: Call, asked: Message) -> Message:
    try:
        acls.check_enforced(call)
        namespace = await call.inspecting("delete_acl")
        found = [acl async for acl in acls.find(call, namespace, acls.Filter(asked))]
    except TierlogError as error:
        return _Result(matching_acls=[], **error_fields(error, ADMIN_CODES))
    deleted = [
        _Result.DeleteAclsMatchingAcl(
            **acl._asdict(), **error_fields(await _delete(call, namespace, acl), ADMIN_CODES)
        )
        for acl in found
    ]
    return _Result(matching_acls=deleted, **error_fields(None))


async def _delete(call: Call, namespace: str, acl: acls.Acl) -> TierlogError | None:
    def take_out(_: User, grants: list[Grant]) -> list[Grant]:
        return [rest for grant in grants if (rest := acls.without(grant, acl))]

    refusal, detail = Code.CLUSTER_AUTHORIZATION_FAILED, f"{acl} in {namespace}"
    try:
        async with call.administering("delete_acl", acl.principal, refusal, detail=detail):
            await call.core.users.change_grants(acls.user_named(acl.principal), namespace, take_out)
    except TierlogError as error:
        return error
    return None
