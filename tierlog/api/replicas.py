"""The JSON bodies of the routes that another cluster's mirror calls."""

from typing import Annotated

from msgspec import Meta, Struct

from tierlog.api.messages import Request
from tierlog.api.subscriptions import SubscriptionSummary

TOPICS_MAX = 5000
"""Of one mirror."""


class Replica(Request, frozen=True, kw_only=True):
    """A mirror that holds copies of these topics, so that their erasures wait for it. They hand it
    each key encrypted to `public_key`, which is X25519."""

    name: Annotated[str, Meta(max_length=255)]
    public_key: Annotated[bytes, Meta(min_length=32, max_length=32)]
    topic_ids: Annotated[
        tuple[Annotated[str, Meta(max_length=64)], ...], Meta(max_length=TOPICS_MAX)
    ]


class HandedErasure(Struct, frozen=True, kw_only=True):
    """The key's records up to `last_offset` are to be erased. With `origins`, only the dead
    letters among them that came from those topics. If the source had no key index, `last_offsets`
    has the last offset for each partition."""

    id: str
    topic_id: str
    sealed_key: bytes
    last_offset: int
    origins: tuple[str, ...] = ()
    last_offsets: tuple[int, ...] = ()


class ReplicaState(Struct, frozen=True, kw_only=True):
    """`erasures` have ended at the source, so no later read brings their records. `under_way`
    counts the others too. `erasing` has the ids of the topics with an erasure that began before
    the replica came."""

    topic_ids: tuple[str, ...]
    erasures: list[HandedErasure]
    under_way: int
    erasing: list[str]


class AckState(Struct, frozen=True, kw_only=True):
    """All before `floor` is acknowledged, and the offsets in `beyond`, which is a 64-bit Roaring
    bitmap. A seek changes the `generation`. `split` is another such bitmap, of the batches that
    Pulsar's consumers have got as lone messages."""

    generation: str
    floor: int
    beyond: bytes
    split: bytes = b""


class SubscriptionAcks(Struct, frozen=True, kw_only=True):
    subscription: SubscriptionSummary
    partitions: list[AckState]


class TopicAcks(Struct, frozen=True):
    subscriptions: list[SubscriptionAcks]
