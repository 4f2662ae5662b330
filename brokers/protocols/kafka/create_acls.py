"""CreateAcls: each becomes a grant in the connection's namespace, or is refused by name."""

from kafka.protocol.admin import CreateAclsResponse

from brokers.protocols.kafka import acls
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, error_fields
from metadata.tenancy.users import User
from tierlog.api.access import Grant
from tierlog.errors import Invalid, TierlogError

_Result = CreateAclsResponse.AclCreationResult


async def handle(call: Call, request: Message) -> Message:
    results = []
    # One at a time, since most of them change the same user's record.
    for asked in request.creations:
        try:
            await _create(call, asked)
            results.append(_Result(**error_fields(None)))
        except TierlogError as error:
            results.append(_Result(**error_fields(error, ADMIN_CODES)))
    return CreateAclsResponse(results=results)


async def _create(call: Call, asked: Message) -> None:
    acls.check_enforced(call)
    acl = acls.Acl(
        asked.resource_type,
        asked.resource_name,
        asked.resource_pattern_type,
        asked.principal,
        asked.operation,
        asked.host,
        asked.permission_type,
    )
    refusal = Code.CLUSTER_AUTHORIZATION_FAILED
    detail = f"{acl} in {call.sign_in.caller.namespace}"
    async with call.administering("create_acl", acl.principal, refusal, detail=detail) as namespace:
        name, wanted = acls.user_named(acl.principal), acls.grant_for(acl, namespace)

        def add(user: User, grants: list[Grant]) -> list[Grant]:
            if acl.principal != (principal := acls.principal_of(user, namespace)):
                raise Invalid(
                    f"user {name!r} is at home in {user.namespace}, and this connection is to "
                    f"{namespace}: write {principal} for a grant here, or sign in as "
                    f"{call.sign_in.caller.name}@TENANT/NAMESPACE for one elsewhere"
                )
            own = (grant for grant in grants if grant.scope == namespace)
            return grants if acl in acls.acls_of(own, principal) else [*grants, wanted]

        await call.core.users.change_grants(name, namespace, add)
