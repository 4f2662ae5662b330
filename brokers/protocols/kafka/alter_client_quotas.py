"""AlterClientQuotas: the byte rates of a namespace or a tenant."""

from kafka.protocol.admin import AlterClientQuotasResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.client_quotas import QUOTAS, in_words, scope_of
from brokers.protocols.kafka.codes import ADMIN_CODES, Code, error_fields
from brokers.protocols.kafka.each import each, failure
from tierlog.errors import Invalid

_RATE_MAX = 2**63 - 1
_Entry = AlterClientQuotasResponse.EntryData


async def handle(call: Call, request: Message) -> Message:
    async def alter(asked: Message) -> None:
        refusal, dry_run = Code.CLUSTER_AUTHORIZATION_FAILED, request.validate_only
        known = (op for op in asked.ops[: len(QUOTAS)] if op.key in QUOTAS)
        detail = " ".join(f"{op.key}={'' if op.remove else f'{op.value:.0f}'}" for op in known)
        target = in_words(asked.entity)
        async with call.administering(
            "alter_quotas", target, refusal, dry_run, detail
        ) as namespace:
            scope = scope_of(asked.entity, namespace)
            await call.core.tenants.set_quotas(scope, _quotas(asked.ops), dry_run)

    outcomes = await each(request.entries, alter, lambda asked: frozenset(_entity(asked)))
    return AlterClientQuotasResponse(
        entries=[
            _Entry(
                entity=[_Entry.EntityData(*part) for part in _entity(asked)],
                **error_fields(failure(outcome), ADMIN_CODES),
            )
            for asked, outcome in zip(request.entries, outcomes, strict=True)
        ]
    )


def _entity(asked: Message) -> list[tuple[str, str | None]]:
    return [(part.entity_type, part.entity_name) for part in asked.entity]


def _quotas(ops: list[Message]) -> dict[str, int | None]:
    quotas: dict[str, int | None] = {}
    for op in ops:
        if op.key not in QUOTAS:
            raise Invalid(f"there is no quota {op.key[:100]!r}: use {' or '.join(QUOTAS)}")
        if QUOTAS[op.key] in quotas:
            raise Invalid(f"the request changes {op.key} twice")
        if not op.remove and not (op.value.is_integer() and 0 < op.value <= float(_RATE_MAX)):
            raise Invalid(f"{op.key} is a positive whole number below 2^63, not {op.value}")
        # As a float, the largest long is one too large.
        quotas[QUOTAS[op.key]] = None if op.remove else min(int(op.value), _RATE_MAX)
    return quotas
