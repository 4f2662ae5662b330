"""ListTransactions: the transactional ids that this broker coordinates."""

from kafka.protocol.admin import ListTransactionsResponse

from brokers.protocols.kafka.call import Call, Message
from brokers.protocols.kafka.codes import Code, Refusal
from brokers.transactions.machine import (
    Phase,
)
from tierlog.errors import TierlogError


async def handle(call: Call, request: Message) -> Message:
    try:
        namespace = call.namespace(
            refusal=Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED, of="transactional_ids"
        )
        shards = await call.core.transactions.led_here()
        listed = [each for shard in shards for each in await shard.overview(namespace)]
    except Refusal as refusal:
        return ListTransactionsResponse(error_code=refusal.kafka_code)
    except TierlogError:
        return ListTransactionsResponse(error_code=Code.COORDINATOR_LOAD_IN_PROGRESS)
    states, producer_ids = set(request.state_filters), set(request.producer_id_filters)
    now_ms = call.core.runtime.clock.now_ms()
    return ListTransactionsResponse(
        error_code=Code.NONE,
        unknown_state_filters=sorted(states.difference(Phase)),
        transaction_states=[
            ListTransactionsResponse.TransactionState(
                transactional_id=each.key.name,
                producer_id=each.producer.id,
                transaction_state=each.phase.value,
            )
            for each in listed
            if call.may(each.key.name, of="transactional_ids")
            and (not states or each.phase in states)
            and (not producer_ids or each.producer.id in producer_ids)
            and (
                request.duration_filter < 0
                or (each.targets and now_ms - each.began_ms > request.duration_filter)
            )
        ],
    )
