"""DescribeAcls: the grants that reach the connection's namespace."""

from collections import defaultdict

from kafka.protocol.admin import DescribeAclsResponse

from brokers.protocols.kafka import acls
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import ADMIN_CODES, error_fields
from tierlog.errors import TierlogError

_Resource = DescribeAclsResponse.DescribeAclsResource


async def handle(call: Call, request: Message) -> Message:
    found = defaultdict(list)
    try:
        acls.check_enforced(call)
        namespace = await call.inspecting("describe_acls")
        async for acl in acls.find(call, namespace, acls.Filter(request)):
            found[acl.resource_type, acl.resource_name, acl.pattern_type].append(
                _Resource.AclDescription(
                    principal=acl.principal,
                    host=acl.host,
                    operation=acl.operation,
                    permission_type=acl.permission_type,
                )
            )
    except TierlogError as error:
        return DescribeAclsResponse(resources=[], **error_fields(error, ADMIN_CODES))
    resources = [
        _Resource(resource_type=kind, resource_name=name, pattern_type=pattern, acls=entries)
        for (kind, name, pattern), entries in found.items()
    ]
    return DescribeAclsResponse(resources=resources, **error_fields(None))
