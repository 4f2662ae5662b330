"""A broker's schemas: the registry, and the check for topics that refuse unfit records."""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from brokers.memory.decoding import inspect
from brokers.memory.pool import Reservation
from brokers.schemas.pulsar_versions import PulsarVersions
from brokers.schemas.registrar import Registrar
from brokers.schemas.writers import writer_schema
from metadata.store import Store
from metadata.topics.columns import CACHED_TOPICS_MAX, NoSchema, TopicSchemas
from metadata.topics.topic import Topic
from tierlog.errors import Unavailable
from tierlog.records.arrow import batch_to_arrow
from tierlog.records.batch import Batch
from tierlog.records.compression import inflate
from tierlog.records.kernel.json_text import count_values
from tierlog.records.plain import iterate_values
from tierlog.records.pulsar_headers import SCHEMA_ID
from tierlog.runtime import Runtime
from tierlog.schemas.bulk import BulkDecoder
from tierlog.schemas.errors import Misfit, RecordDoesNotFit, excerpt
from tierlog.schemas.json_schema.schema import JsonSchema
from tierlog.schemas.naming import Naming
from tierlog.schemas.records import RecordConverter
from tierlog.schemas.topic import TopicSchema

TRUSTED_SECONDS = 1.0
"""How long a schema accepts records before the broker looks for a newer one."""
OUTAGE_TRUSTED_SECONDS = 30.0
"""The same after a look has failed, so that producers seldom wait for a store that is down."""
CHECKS_MAX = 2
"""At once. The other threads are for disks."""
VALUES_MAX = 2_000_000
"""In one record of JSON."""
_HEADER_KEY = re.compile(SCHEMA_ID.encode())
_STEP_ROWS = 1024


@dataclass(slots=True)
class _Check:
    schema: TopicSchema
    converter: RecordConverter
    bulk: BulkDecoder
    naming: Naming
    trusted_until: float


class Schemas:
    def __init__(self, runtime: Runtime, store: Store) -> None:
        self.topics = TopicSchemas(store, runtime.blocking)
        self.registries = self.topics.registries
        self.writer_schema = partial(writer_schema, self.topics)
        self.registrar = Registrar(runtime, self.registries)
        self.pulsar = PulsarVersions(runtime, self.topics, self.registrar)
        self.runtime = runtime
        self._checks: dict[str, _Check] = {}
        self._threads = asyncio.Semaphore(CHECKS_MAX)

    async def check(self, topic: Topic, batch: Batch, memory: Reservation | None = None) -> None:
        """Raise RecordDoesNotFit for the first record that breaks the topic's schema.

        A compressed batch inflates into `memory`.
        """
        known = self._checks.get(topic.id)
        if known and self.runtime.clock.monotonic() >= known.trusted_until:
            try:
                known = await self._refresh(topic)
            except Unavailable:
                known.trusted_until = self.runtime.clock.monotonic() + OUTAGE_TRUSTED_SECONDS
        problem = await self._first_problem(known, batch, memory) if known else None
        if known is None or problem:
            # The producer may have registered its schema a moment ago, through another broker.
            fresh = await self._refresh(topic)
            problem = problem if fresh is known else await self._first_problem(fresh, batch, memory)
        if problem:
            raise RecordDoesNotFit(f"topic {topic.name!r} refuses {problem}")

    async def _first_problem(
        self, check: _Check, batch: Batch, memory: Reservation | None
    ) -> str | None:
        if memory and batch.header.codec:
            return await inspect(self.runtime.blocking, memory, _first_problem, check, batch)
        async with self._threads:
            return await self.runtime.blocking(_first_problem, check, batch)

    async def _refresh(self, topic: Topic) -> _Check:
        schema = (await self.topics.resolve(topic)).schema
        if schema is None:
            raise RecordDoesNotFit(f"value.schema.validation is on, and {NoSchema.of(topic)}")
        check = self._checks.get(topic.id)
        if check is None or check.schema.version != schema.version:
            converter = await self.runtime.blocking(RecordConverter, schema, True)
            naming = Naming(schema, converter)
            check = _Check(schema, converter, BulkDecoder(schema, converter), naming, 0)
        check.trusted_until = self.runtime.clock.monotonic() + TRUSTED_SECONDS
        self._checks.pop(topic.id, None)
        self._checks[topic.id] = check
        if len(self._checks) > CACHED_TOPICS_MAX:
            del self._checks[next(iter(self._checks))]
        return check


def _check_values(converter: RecordConverter, value: bytes) -> None:
    """JSON is parsed whole, into some 30 times its size, before anything else can refuse it."""
    if len(value) > VALUES_MAX:
        schema_id, start = converter.identify(value)
        is_json = isinstance(converter.schema(schema_id), JsonSchema)
        if is_json and count_values(memoryview(value)[start:]) > VALUES_MAX:
            raise Misfit(f"it has more than {VALUES_MAX} JSON values")


def _values(naming: Naming, batch: Batch) -> Iterator[list[bytes | None] | Misfit]:
    """A few at a time, each with its schema's id in front. A Misfit stands for one record."""
    records = inflate(batch.header, memoryview(batch.data))
    if not _HEADER_KEY.search(records):
        yield from iterate_values(batch.header, records)
        return
    for chunk in batch_to_arrow(batch.header, records):
        for at in range(0, len(chunk), _STEP_ROWS):
            rows = chunk.slice(at, _STEP_ROWS)
            values, errors = naming.by_header(rows.column("value"), rows.column("headers"))
            if errors is not None and (bad := errors.is_valid().index(True).as_py()) >= 0:
                yield values[:bad].to_pylist()
                yield Misfit(errors[bad].as_py())
                return
            yield values.to_pylist()


def _doubtful(check: _Check, batch: Batch) -> Iterator[tuple[int, bytes | Misfit]]:
    """The values that the kernel does not vouch for, each with its place in the batch."""
    first = 0
    for values in _values(check.naming, batch):
        if isinstance(values, Misfit):
            yield first, values
            return
        check.bulk.strike(values)
        if values.count(None) < len(values):
            yield from ((at, each) for at, each in enumerate(values, first) if each is not None)
        first += len(values)


def _first_problem(check: _Check, batch: Batch) -> str | None:
    for index, value in _doubtful(check, batch):
        try:
            if isinstance(value, Misfit):
                raise value
            _check_values(check.converter, value)
            check.converter.convert(value)
        except Misfit as misfit:
            return f"record {index} of the batch: {misfit}"
        except MemoryError:
            raise Unavailable("the broker has no memory left to check a record") from None
        except Exception as error:
            # Whatever a library makes of a strange value, it must not stop the broker.
            return f"record {index} of the batch: {excerpt(ascii(error))}"
    return None
