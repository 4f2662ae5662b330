"""Beginning an erasure. The offloader does the rest."""

import asyncio
import logging

from msgspec.structs import replace

from brokers.admin.dead_letter_copies import Holder, find_holders, find_letters
from brokers.broker import Broker
from metadata.jobs.erasure_copies import ErasureCopy, copy_key
from metadata.jobs.erasures import Erasure, begin_erasure, erasure_partition, new_erasure_id
from metadata.topics.topic import Topic
from tierlog.api.partitioner import partition_for
from tierlog.cold.documents import encode_document
from tierlog.errors import OutcomeUnknown, TierlogError, Unavailable

_COPY_SECONDS_MAX = 2.0
_NAMED_RECORDS_MAX = 64
log = logging.getLogger(__name__)


async def erase_key(broker: Broker, topic: Topic, key: bytes) -> tuple[str, Erasure]:
    """The job and its id. It covers every record of the key that was acknowledged before."""
    last_offset = await broker.logs.version(topic, key)
    holders = await find_holders(broker, topic) if broker.format.current >= 2 else []
    searchable = [each for each in holders if each.topic.settings.indexes_keys]
    erasure_id, *letter_jobs = (
        new_erasure_id(broker.runtime, each.partition(partition_for(key, each.partitions)))
        for each in (topic, *(holder.topic for holder in searchable))
    )
    erasure = replace(
        await _sealed_job(broker, topic, erasure_id, last_offset),
        letter_jobs=tuple(letter_jobs),
        not_covered=tuple(each.topic.name for each in holders if each not in searchable),
    )
    await _begin(broker, topic, key, erasure_id, erasure)
    try:
        for holder, job_id in zip(searchable, letter_jobs, strict=True):
            await _erase_letters(broker, holder, key, job_id)
        if broker.format.current >= 2 and await find_holders(broker, topic) != holders:
            raise Unavailable("they have just changed")
    except TierlogError as error:
        raise OutcomeUnknown(
            f"the erasure has begun, but not in all dead-letter topics; ask again: {error}"
        ) from error
    return erasure_id, erasure


async def uncovered_before_upgrade(broker: Broker, job: Erasure) -> tuple[str, ...]:
    """In format 1 a job can neither cover dead letters, nor say so."""
    topic = broker.topics.get(job.namespace, job.topic)
    if broker.format.current >= 2 or topic is None:
        return ()
    return tuple(each.topic.name for each in await find_holders(broker, topic))


async def _erase_letters(broker: Broker, holder: Holder, key: bytes, job_id: str) -> None:
    await broker.logs.revoke_permits(holder.topic, erasure_partition(job_id).number)
    letters = await find_letters(broker, holder, key)
    job = await _sealed_job(broker, holder.topic, job_id, letters.last_offset)
    if letters.among_others and letters.last_offset >= 0:
        job = replace(job, origins=holder.origins)
    await _begin(broker, holder.topic, key, job_id, job)


async def _sealed_job(broker: Broker, topic: Topic, job_id: str, last_offset: int) -> Erasure:
    """The seal comes after the look-up, so the key's last record is in a segment to evict."""
    return Erasure(
        namespace=topic.namespace,
        topic=topic.name,
        last_offset=last_offset,
        end_offset=await broker.logs.seal(topic, erasure_partition(job_id).number),
        requested_ms=broker.runtime.clock.now_ms(),
    )


async def _begin(broker: Broker, topic: Topic, key: bytes, job_id: str, job: Erasure) -> None:
    await begin_erasure(broker.store, job_id, job)
    try:
        async with asyncio.timeout(_COPY_SECONDS_MAX):
            await _copy_to_bucket(broker, topic, key, job_id, job)
    except (TierlogError, TimeoutError) as error:
        log.warning("erasure %s is left for the offloader to copy: %s", job_id, error)


async def _copy_to_bucket(
    broker: Broker, topic: Topic, key: bytes, erasure_id: str, erasure: Erasure
) -> None:
    """Retention spares the key's latest records, and its first is the first to be offloaded."""
    first = await broker.logs.history(topic, key, 0, 1)
    latest = await broker.logs.history(topic, key, 0, _NAMED_RECORDS_MAX, latest=True)
    offsets = sorted({record.offset for record in (*first.records, *latest.records)})
    copy = ErasureCopy(erasure=erasure, offsets=tuple(offsets))
    await broker.cold.objects.put(copy_key(erasure_id), encode_document(copy))
