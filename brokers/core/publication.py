"""One request's writes to a topic, forwarded to the owners of their partitions."""

from collections.abc import Mapping, Sequence

from brokers.core.admission import Admission, is_refusal
from brokers.log.keyed import AppendResult, AtomicResult, Condition, Part
from brokers.log.parts import AtomicPart, Expected
from brokers.log.receipts import REMEMBERED_SECONDS
from brokers.memory.decoding import inspect
from brokers.memory.pool import Reservation
from brokers.ownership.routing import partition_of
from metadata.topics.topic import Topic
from tierlog.errors import OutcomeUnknown, TierlogError
from tierlog.records.batch import Batch
from tierlog.records.entry import REQUEST_ID_BYTES
from tierlog.records.validate import validate
from tierlog.runtime.network import Buffer
from tierlog.runtime.tasks import each_of, gather, outcomes

__all__ = [
    "REQUEST_ID_BYTES",
    "AppendResult",
    "AtomicPart",
    "Condition",
    "Expected",
    "Publication",
    "partition_of",
]

_CLOCK_ERROR_SECONDS = 60

Batches = Mapping[int, Batch]
"""By partition."""


class Publication:
    """A request id is the same in every retry of a write, and in no other. It may be empty."""

    def __init__(
        self,
        admission: Admission,
        topic: Topic,
        memory: Reservation,
        size_bytes: int,
        first_sent_ms: int | None,
    ) -> None:
        self.topic = topic
        self.over_quota: TierlogError | None = None
        """The refusal for those of its writes that are not stored already."""
        self._admission = admission
        self._memory = memory
        self._unpaid_bytes: int | None = size_bytes
        self._first_sent_ms = first_sent_ms
        self._in_doubt: set[bytes] = set()
        """The keys whose appends a shared batch may have stored."""

    async def pay(self) -> None:
        """Wait for the namespace's quota, once for the whole request."""
        size_bytes, self._unpaid_bytes = self._unpaid_bytes, None
        try:
            if size_bytes is not None:
                await self._admission.tenants.admit_write(self.topic.namespace, size_bytes)
        except TierlogError as refusal:
            self.over_quota = refusal

    async def append(self, batches: Batches, request_id: bytes = b"") -> dict[int, int]:
        """Each batch's first offset. A failure is definite only if no partition took its batch."""
        if stored := await self._admit(batches, request_id):
            return stored
        append = self._admission.logs.append
        results = await outcomes(append(self.topic, *each, request_id) for each in batches.items())
        offsets, failures = {}, []
        for number, result in zip(batches, results, strict=True):
            if isinstance(result, TierlogError):
                failures.append(result)
            else:
                offsets[number] = result.offset
        if not failures:
            return offsets
        if offsets or any(isinstance(failure, OutcomeUnknown) for failure in failures):
            raise OutcomeUnknown(f"some of the records may be stored: {failures[0]}")
        raise failures[0]

    async def append_encoded(self, number: int, data: Buffer) -> int:
        """A batch as a client has made it."""
        batch = await inspect(self._admission.runtime.blocking, self._memory, validate, data)
        return (await self.append({number: batch}))[number]

    def new_request_id(self) -> bytes:
        """For an append that came without one. Only the broker's own retries can then repeat it."""
        return self._admission.runtime.random.randbytes(REQUEST_ID_BYTES)

    async def append_if(self, condition: Condition, batch: Batch) -> AppendResult:
        number = partition_of(self.topic, condition.key)
        try:
            if stored := await self._admit({number: batch}, condition.request_id):
                return AppendResult(True, stored[number] + batch.header.span - 1)
            return await self._admission.logs.append_if(self.topic, number, condition, batch)
        except TierlogError as error:
            if condition.key in self._in_doubt:
                raise OutcomeUnknown(f"the append may be stored or not: {error}") from error
            raise

    async def append_together(
        self, number: int, parts: list[Part], batch: Batch
    ) -> dict[bytes, int]:
        """The new versions of the keys that it has written. `append_if` settles the others."""
        if await self._refusal({number: batch}):
            return {}
        try:
            return await self._admission.logs.append_together(self.topic, number, parts, batch)
        except OutcomeUnknown:
            self._in_doubt.update(condition.key for condition, _ in parts)
            return {}

    async def append_atomically(self, parts: Sequence[AtomicPart]) -> AtomicResult:
        """The parts have one request id, and are in the order of their partitions."""
        appends, request_id = self._admission.atomic_appends, parts[0].request_id
        batches = {each.number: each.batch for each in parts}
        if len(parts) == 1:
            if stored := await self._admit(batches, request_id):
                return AtomicResult(tuple(stored.values()))
        elif refusal := await self._refusal(batches):
            if (first := await appends.first_try(self.topic, request_id)).offsets:
                return first
            raise refusal
        return await appends.append(self.topic, parts)

    def earlier_partition_counts(self) -> list[int]:
        """Those by which a first try that is still remembered may have shared out its records."""
        since_ms = self._admission.runtime.clock.now_ms() - 2 * REMEMBERED_SECONDS * 1000
        return [each.partitions_before for each in self.topic.growth if each.at_ms > since_ms]

    async def find_stored(self, batches: Batches, request_id: bytes) -> dict[int, int]:
        """The offsets of those that their partitions have."""
        numbers, topic, find = list(batches), self.topic, self._admission.logs.first_try
        found = await each_of(
            numbers, lambda n: find(topic, n, batches[n].header, request_id), gather
        )
        return {number: each.offset for number, each in zip(numbers, found, strict=True) if each}

    async def _admit(self, batches: Batches, request_id: bytes) -> dict[int, int] | None:
        """None if the write may go on. Otherwise each batch's offset from its first try.

        All that can refuse a record comes first, so that a refusal stores nothing. A limit may have
        changed since the first try, so a refusal stands only if none of the batches is stored.
        """
        if (refusal := await self._refusal(batches)) is None:
            return None
        offsets = await self.find_stored(batches, request_id)
        if len(offsets) == len(batches):
            return offsets
        if offsets:
            raise OutcomeUnknown(f"an earlier try stored some of the records: {refusal}")
        raise refusal

    async def _refusal(self, batches: Batches) -> TierlogError | None:
        now_ms, sent_ms = self._admission.runtime.clock.now_ms(), self._first_sent_ms
        age_ms = 0 if sent_ms is None else now_ms - sent_ms
        if age_ms > (REMEMBERED_SECONDS - _CLOCK_ERROR_SECONDS) * 1000:
            return OutcomeUnknown(
                f"a write is remembered for {REMEMBERED_SECONDS} s, and this one was first sent "
                "earlier: read the topic to see whether it is stored"
            )
        if not self.over_quota:
            try:
                for batch in batches.values():
                    await self._admission.check(self.topic, batch, self._memory)
            except TierlogError as error:
                if is_refusal(error):
                    return error
                raise
            await self.pay()
        return self.over_quota
