"""ListTransactions: the transactional ids that this broker coordinates."""

from kafka.protocol.admin import ListTransactionsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.transactions.machine import Phase, Transaction
from cursor.groups.errors import InvalidPattern
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    now_ms, duration_ms = call.core.runtime.clock.now_ms(), request.duration_filter

    def is_wanted(each: Transaction) -> bool:
        return (
            (not states or each.phase in states)
            and (not producer_ids or each.producer.id in producer_ids)
            and (duration_ms < 0 or (bool(each.targets) and now_ms - each.began_ms > duration_ms))
            and call.is_own(each)
            and call.may(each.key.name, of="transactional_ids")
        )

    try:
        namespace = call.namespace(
            refusal=Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, of="transactional_ids"
        )
        pattern = request.transactional_id_pattern or ""
        listed = await call.core.transactions.overview(namespace, is_wanted, pattern)
    except Refusal as refusal:
        return ListTransactionsResponse(error_code=refusal.kafka_code)
    except InvalidPattern:
        return ListTransactionsResponse(error_code=Code.INVALID_REGULAR_EXPRESSION)
    except TierlogError:
        return ListTransactionsResponse(error_code=Code.COORDINATOR_LOAD_IN_PROGRESS)
    unknown_states = sorted(states.difference(Phase))
    return [await call.core.runtime.blocking(_encode, listed, unknown_states, call.version)]


def _encode(listed: list[Transaction], unknown_states: list[str], version: int) -> Message:
    """A tenant may have over a million ids."""
    return ListTransactionsResponse(
        error_code=Code.NONE,
        unknown_state_filters=unknown_states,
        transaction_states=[(each.key.name, each.producer.id, each.phase.value) for each in listed],
    ).encode(version=version)
