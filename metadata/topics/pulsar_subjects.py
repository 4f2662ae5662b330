"""The registry's subjects that hold Pulsar's schemas.

A topic's Pulsar versions are the versions of one subject, so the bucket's copy, a restore and a
mirror carry them as they do any other. Its name has the topic's id, since records name versions by
number: they must follow a topic that is undeleted under another name, and no namesake may get them.
"""

from metadata.store import Store, list_records
from metadata.topics.deleted import list_deleted
from metadata.topics.schemas import Registries, Subject
from metadata.topics.topic import Topic, topic_key
from tierlog.errors import Unavailable

PULSAR_PREFIX = "__pulsar."


def pulsar_subject(topic: Topic) -> str:
    """A mirrored topic has its source's."""
    return PULSAR_PREFIX + (topic.id, *topic.origins)[-1]


async def forget_pulsar_versions(store: Store, registries: Registries, purged: Topic) -> None:
    registry, name = await registries.load(purged.namespace), pulsar_subject(purged)
    if name not in registry.subjects:
        return
    # A topic that has been mirrored back shares the subject with the one that it replaces.
    others = [each.topic for each in await list_deleted(store, purged.namespace)]
    others += await list_records(store, topic_key(purged.namespace, ""), Topic)
    if any(other.id != purged.id and pulsar_subject(other) == name for other in others):
        return
    if not await registries.commit(registry, Subject(name=name)):
        raise Unavailable("the registry has just changed; try again")
