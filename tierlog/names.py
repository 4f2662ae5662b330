"""How namespaces, topics and partitions are named."""

import re
from typing import NamedTuple

from tierlog.errors import Invalid

DEFAULT_NAMESPACE = "public/default"
NAME_CHARS_MAX = 249
_NAME = re.compile(r"[A-Za-z0-9._-]+")


class InvalidName(Invalid):
    code = "invalid_name"


class PartitionId(NamedTuple):
    """A partition, by its topic's UUID: a deleted and recreated name shares nothing."""

    topic_id: str
    number: int

    def __str__(self) -> str:
        return f"{self.topic_id}/{self.number}"

    @classmethod
    def parse(cls, text: str) -> "PartitionId":
        topic_id, _, number = text.partition("/")
        return cls(topic_id, int(number))


def check_name(name: str, what: str = "topic") -> None:
    """Kafka's rule for topic names, which also keeps a name safe in a path or a key."""
    if len(name) > NAME_CHARS_MAX or not _NAME.fullmatch(name) or name in (".", ".."):
        raise InvalidName(
            f"illegal {what} name {name[: NAME_CHARS_MAX + 1]!r}: use 1 to {NAME_CHARS_MAX} ASCII "
            "letters, digits, '.', '_' and '-', and not '.' or '..' alone"
        )


def check_namespace(namespace: str) -> None:
    tenant, slash, name = namespace.partition("/")
    if not slash:
        raise InvalidName(f"illegal namespace {namespace[:NAME_CHARS_MAX]!r}: write tenant/name")
    check_name(tenant, "tenant")
    if tenant == "cluster":
        raise InvalidName("the tenant name 'cluster' is taken by a file in the bucket")
    check_name(name, "namespace")
