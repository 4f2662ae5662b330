"""The brokers' internal logs, from the bookies or else from the bucket's copies."""

from metadata.topics.coordinator_logs import TRANSACTION_LOGS
from metadata.topics.topic import is_internal
from offloader.backup.restore.chain import last_run
from offloader.backup.restore.plan import Plan
from offloader.backup.restore.survivors import Survivors
from offloader.context import Context
from offloader.files.group_logs import without_reasons
from tierlog.cold.documents import encode_document, fetch_document
from tierlog.cold.layout import LOGS_PREFIX
from tierlog.cold.log_copy import LogCopy, log_copy_key
from tierlog.names import PartitionId


async def transaction_logs(survivors: Survivors, plan: Plan) -> list[bytes]:
    """None unless they are whole: an old decision could commit the producer's next transaction."""
    logs = [log for log in survivors.held if log.topic_id == TRANSACTION_LOGS.id and plan.certain]
    return [(await _read(survivors, log)).batches for log in logs]


async def position_logs(
    context: Context, survivors: Survivors, plan: Plan, wanted: set[str]
) -> dict[PartitionId, LogCopy]:
    """The logs of the `wanted` internal topics. The bucket's copies are brought up to date."""
    objects, copies = context.objects, {}
    for key in await objects.list_keys(LOGS_PREFIX):
        log = PartitionId.parse(key.removeprefix(LOGS_PREFIX))
        is_replaced = plan.certain and log in survivors.held
        if not is_replaced and (found := await fetch_document(objects, key, LogCopy)):
            copies[log] = found.document
    for log in [log for log in survivors.held if is_internal(log) and log.topic_id in wanted]:
        old, new = copies.get(log), await _read(survivors, log)
        if plan.certain:
            new = LogCopy(as_of_ms=plan.began_ms, batches=new.batches)
        elif old and old.as_of_ms >= new.as_of_ms:
            continue
        elif old:
            # What survives may lack its snapshot. A change does no harm if it is applied again.
            new = LogCopy(as_of_ms=new.as_of_ms, batches=old.batches + new.batches)
        copies[log] = new
        await objects.put(log_copy_key(log), await context.runtime.blocking(encode_document, new))
    return copies


async def _read(survivors: Survivors, log: PartitionId) -> LogCopy:
    """What lies before a hole was dropped after a snapshot, and may undo a deletion in the hole."""
    pieces = last_run(await survivors.log_of(log))
    entries = [entry async for some in survivors.read(log, pieces) for entry in some]
    batches = without_reasons(log, b"".join(entry.batches for entry in entries))
    return LogCopy(as_of_ms=entries[-1].arrival_ms if entries else 0, batches=batches)
