"""Kafka's features, by which a client learns what the whole cluster can do."""

from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    level: int
    """The highest that this broker supports."""
    from_format: int
    """The level is finalized once the cluster has this format. Until then the feature is off."""
    api_keys: tuple[int, ...] = ()
    """Requests that are not listed while it is off."""


GROUP_VERSION = Feature("group.version", level=1, from_format=2, api_keys=(68, 69))
SHARE_VERSION = Feature("share.version", 1, from_format=2, api_keys=(76, 77, 78, 79, 90, 91, 92))
FEATURES: list[Feature] = [
    GROUP_VERSION,
    SHARE_VERSION,
    Feature("transaction.version", level=2, from_format=2),
]


def finalized(cluster_format: int) -> dict[str, int]:
    """They change only with the format, which never falls. So that is their epoch too."""
    return {each.name: each.level for each in FEATURES if cluster_format >= each.from_format}
