"""Routes for topics in their grace period: listing them, bringing one back, and purging it now."""

import asyncio

from brokers.access.needs import Needs
from brokers.protocols.http.route import TOPIC, Call, Route
from brokers.protocols.http.topics import summary_of
from metadata.topics.deleted import begin_purge, is_purging, list_deleted
from tierlog.api.messages import DeletedSummary, DeletedTopics, Purge, TopicSummary, Undelete
from tierlog.errors import OutcomeUnknown

_LOOK_AGAIN_SECONDS = 0.2


async def list_deleted_topics(call: Call) -> DeletedTopics:
    found = await list_deleted(call.broker.store, call.namespace)
    return DeletedTopics(
        [DeletedSummary(summary_of(each.topic), each.deleted_ms) for each in found]
    )


async def undelete(call: Call) -> TopicSummary:
    new_name = (await call.body(Undelete)).name
    call.detail = f"as {new_name}" if new_name else ""
    return summary_of(await call.broker.topics.undelete(call.namespace, call.topic_name, new_name))


async def purge_topic(call: Call) -> None:
    seconds, clock = (await call.body(Purge)).timeout_seconds, call.broker.runtime.clock
    where, deadline = (
        (call.broker.store, call.namespace, call.topic_name),
        clock.monotonic() + seconds,
    )
    await begin_purge(*where)
    while await is_purging(*where):
        if clock.monotonic() > deadline:
            raise OutcomeUnknown(
                f"the purge goes on, and has not ended in {seconds:g} s: see `tierlog status`"
            )
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


ROUTES = [
    Route(
        "GET",
        "/v1/deleted-topics",
        list_deleted_topics,
        "List the deleted topics that can be brought back",
        DeletedTopics,
        needs=Needs.ADMIN,
    ),
    Route(
        "POST",
        TOPIC + "/undelete",
        undelete,
        "Bring a deleted topic back",
        TopicSummary,
        Undelete,
        needs=Needs.ADMIN,
    ),
    Route(
        "POST",
        TOPIC + "/purge",
        purge_topic,
        "Destroy the deleted topics of this name now, and wait",
        body=Purge,
        needs=Needs.ADMIN,
    ),
]
