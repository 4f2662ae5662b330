"""What a Kafka API or an HTTP route asks of its caller."""

from enum import Enum


class Needs(Enum):
    NOTHING = "nothing"
    """Not even credentials."""
    SIGN_IN = "sign-in"
    DESCRIBE = "describe"
    """Any grant that reaches the topic, the group or the transactional id."""
    PRODUCE = "produce"
    CONSUME = "consume"
    CREATE = "create"
    ADMIN = "admin"
    MONITOR = "monitor"
    CLUSTER_ADMIN = "cluster admin"

    @property
    def in_namespace(self) -> bool:
        return self in _IN_NAMESPACE

    @property
    def is_admin(self) -> bool:
        """What needs this goes to the audit log."""
        return self in (Needs.CREATE, Needs.ADMIN, Needs.CLUSTER_ADMIN)


_IN_NAMESPACE = (Needs.DESCRIBE, Needs.PRODUCE, Needs.CONSUME, Needs.CREATE, Needs.ADMIN)
