"""The client's method that makes it a consumer of a subscription."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal

from tierlog.api.messages import RECORDS_PER_REQUEST_MAX
from tierlog.api.subscriptions import Subscribe, SubscriptionType
from tierlog.client.base import Base
from tierlog.client.subscription import AsyncSubscription
from tierlog.errors import Invalid
from tierlog.runtime.tasks import gather


class Subscribing(Base):
    def subscribe(
        self,
        topic: str,
        subscription: str,
        *,
        type: SubscriptionType | None = None,
        start: Literal["earliest", "latest"] = "latest",
        routing_keys: Sequence[str] | None = None,
        headers: Mapping[str, str | None] | None = None,
        match: Literal["all", "any"] | None = None,
        ack_on_delivery: bool | None = None,
        ack_timeout_ms: int | None = None,
        consumer_timeout_ms: int | None = None,
        backoff_ms: int | None = None,
        backoff_max_ms: int | None = None,
        max_deliveries: int | None = None,
        dead_letter_topic: str | None = None,
        prefetch: int = 0,
    ) -> AsyncSubscription:
        """Attach a consumer to the subscription, which is created at `start` if it is missing.

        A setting that is left out stays as it is, or takes its default in a new subscription.

        `prefetch` belongs to this consumer alone. From its first `receive` on, messages are sent
        ahead until it has that many, counting the last that it received until it acknowledges them.
        """
        if not isinstance(prefetch, int) or not 0 <= prefetch <= RECORDS_PER_REQUEST_MAX:
            raise Invalid(f"prefetch is from 0 to {RECORDS_PER_REQUEST_MAX}, not {prefetch!r}")
        texts = [*(routing_keys or ()), *(v for v in (headers or {}).values() if v is not None)]
        if isinstance(routing_keys, str) or not all(isinstance(text, str) for text in texts):
            raise TypeError("routing_keys is a list of strings, and headers maps names to strings")
        wanted = Subscribe(
            start=start,
            type=type,
            routing_keys=None if routing_keys is None else tuple(routing_keys),
            headers=None if headers is None else dict(headers),
            match=match,
            ack_on_delivery=ack_on_delivery,
            ack_timeout_ms=ack_timeout_ms,
            consumer_timeout_ms=consumer_timeout_ms,
            backoff_ms=backoff_ms,
            backoff_max_ms=backoff_max_ms,
            max_deliveries=max_deliveries,
            dead_letter_topic=dead_letter_topic,
        )
        return AsyncSubscription(
            self._session, topic, subscription, wanted, prefetch, self._attached
        )

    @cached_property
    def _attached(self) -> set[AsyncSubscription]:
        self._closing.push_async_callback(self._detach_all)
        return set()

    async def _detach_all(self) -> None:
        await gather([each.close(failed=self._failed) for each in self._attached])
