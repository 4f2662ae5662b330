"""Removing the subscriptions of a topic that is being purged."""

from metadata.store import Delete, Unchanged, delete_prefix, list_items
from metadata.topics.dead_letters import holders_prefix
from metadata.topics.partitions import PARTITIONS, decode_partition
from metadata.topics.subscriptions import BACKLOGS, SEEDS, cursor_logs, subscription_key
from metadata.topics.topic import Topic
from offloader.context import Context, Superseded
from tierlog.cold.layout import LOGS_PREFIX
from tierlog.errors import Unavailable


async def purge_subscriptions(context: Context, topic: Topic) -> None:
    store, logs_id = context.store, cursor_logs(topic).id
    for item in await list_items(store, f"{PARTITIONS}{logs_id}/"):
        if decode_partition(item).record.open_segment:
            raise Unavailable("no broker has closed the open segment of a subscription log")
        if not await store.transact([Unchanged(item.key, item.revision)], [Delete(item.key)]):
            raise Superseded("a subscription log changed under the purge")
    by_partition = (f"{kind}{topic.id}/" for kind in (SEEDS, BACKLOGS))
    for prefix in (subscription_key(topic.id), *by_partition, holders_prefix(topic)):
        await delete_prefix(store, prefix)
    await context.objects.delete(await context.objects.list_keys(f"{LOGS_PREFIX}{logs_id}/"))
