"""DescribeClientQuotas: the byte rates of the namespaces and tenants that the caller may see."""

from kafka.protocol.admin import DescribeClientQuotasResponse

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.client_quotas import ENTITY_TYPES, QUOTAS, USER, entity_name
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, error_fields
from metadata.tenancy.tenants import tenant_of
from tierlog.api.tenants import ScopeSummary
from tierlog.errors import Invalid, TierlogError

_EXACT, _DEFAULT, _ANY_NAME = range(3)
_Entry = DescribeClientQuotasResponse.EntryData


async def handle(call: Call, request: Message) -> Message:
    try:
        call.namespace(refusal=Code.CLUSTER_AUTHORIZATION_FAILED)
        _check(request.components)
        scopes = _visible(call, await call.core.tenants.scopes())
    except TierlogError as error:
        return DescribeClientQuotasResponse(entries=None, **error_fields(error, ADMIN_CODES))
    entries = []
    for scope in scopes:
        name, quotas = entity_name(scope.name), scope.quotas
        values = [
            _Entry.ValueData(key=key, value=float(quotas[ours]))
            for key, ours in QUOTAS.items()
            if ours in quotas
        ]
        if values and _matches(request, name):
            entity = [_Entry.EntityData(entity_type=USER, entity_name=name)]
            entries.append(_Entry(entity=entity, values=values))
    return DescribeClientQuotasResponse(entries=entries, **error_fields(None))


def _check(components: list[Message]) -> None:
    for each in components:
        if each.entity_type not in ENTITY_TYPES:
            raise Invalid(f"there is no entity type {each.entity_type[:100]!r}")
        if each.match_type not in (_EXACT, _DEFAULT, _ANY_NAME):
            raise Invalid(f"there is no match type {each.match_type}")
    if len({each.entity_type for each in components}) < len(components):
        raise Invalid("the filter names an entity type more than once")


def _visible(call: Call, scopes: list[ScopeSummary]) -> list[ScopeSummary]:
    """As over HTTP, a namespace shows its tenant's quotas too."""
    may = call.sign_in.caller.may
    own = {each.name for each in scopes if "/" in each.name and may(Needs.DESCRIBE, each.name)}
    own |= set(map(tenant_of, own))
    return [each for each in scopes if each.name in own or may(Needs.MONITOR)]


def _matches(request: Message, name: str) -> bool:
    if not request.components:
        return not request.strict
    return all(
        each.entity_type == USER
        and (each.match_type == _ANY_NAME or (each.match_type, each.match) == (_EXACT, name))
        for each in request.components
    )
