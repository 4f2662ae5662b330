"""Kafka's client quotas as a view of the byte rates of namespaces and tenants.

Kafka's tools know only users, client ids and addresses. So a namespace poses as the user
TENANT/NAMESPACE and a tenant as TENANT/*, names that no real user can have.
"""

from collections.abc import Sequence

from brokers.protocols.kafka.call import Message
from metadata.tenancy.tenants import CONSUME_RATE, PRODUCE_RATE, check_tenant
from tierlog.errors import Invalid
from tierlog.names import check_namespace

USER = "user"
ENTITY_TYPES = (USER, "client-id", "ip")
QUOTAS = {"producer_byte_rate": PRODUCE_RATE, "consumer_byte_rate": CONSUME_RATE}
_WHOLE_TENANT = "/*"


def entity_name(scope: str) -> str:
    return scope if "/" in scope else scope + _WHOLE_TENANT


def scope_of(entity: Sequence[Message], namespace: str) -> str:
    name: str = (entity[0].entity_name or "") if len(entity) == 1 else ""
    if "/" not in name or entity[0].entity_type != USER:
        raise Invalid(
            f"there is no quota for {in_words(entity)}: all clients of a namespace or a tenant "
            f"share one. Name it as a user, such as {namespace} or "
            f"{entity_name(namespace.partition('/')[0])}"
        )
    scope = name.removesuffix(_WHOLE_TENANT)
    (check_namespace if scope == name else check_tenant)(scope)
    return scope


def in_words(entity: Sequence[Message]) -> str:
    parts = (
        f"{each.entity_type[:20]} {'<default>' if each.entity_name is None else each.entity_name}"
        for each in entity[: len(ENTITY_TYPES)]
    )
    return " and ".join(part[:300] for part in parts) or "an empty entity"
