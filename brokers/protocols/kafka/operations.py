"""Kafka's operations, and which of them a caller's grants allow."""

from collections.abc import Mapping
from enum import IntEnum

from brokers.access.needs import Needs
from brokers.protocols.kafka.call import Call
from tierlog.api.access import Resource


class Operation(IntEnum):
    ANY = 1
    ALL = 2
    READ = 3
    WRITE = 4
    CREATE = 5
    DELETE = 6
    ALTER = 7
    DESCRIBE = 8
    CLUSTER_ACTION = 9
    DESCRIBE_CONFIGS = 10
    ALTER_CONFIGS = 11
    IDEMPOTENT_WRITE = 12
    CREATE_TOKENS = 13
    DESCRIBE_TOKENS = 14
    TWO_PHASE_COMMIT = 15


_ON_GROUP = {
    Operation.READ: Needs.CONSUME,
    Operation.DESCRIBE: Needs.DESCRIBE,
    Operation.DESCRIBE_CONFIGS: Needs.DESCRIBE,
    Operation.DELETE: Needs.ADMIN,
    Operation.ALTER_CONFIGS: Needs.ADMIN,
}
_ON_TOPIC = {
    **_ON_GROUP,
    Operation.WRITE: Needs.PRODUCE,
    Operation.CREATE: Needs.CREATE,
    Operation.ALTER: Needs.ADMIN,
}
_ON_CLUSTER = {
    Operation.IDEMPOTENT_WRITE: Needs.PRODUCE,
    Operation.CREATE: Needs.ADMIN,
    Operation.DESCRIBE_CONFIGS: Needs.DESCRIBE,
    Operation.DESCRIBE: Needs.MONITOR,
    Operation.ALTER: Needs.CLUSTER_ADMIN,
    Operation.ALTER_CONFIGS: Needs.CLUSTER_ADMIN,
    Operation.CLUSTER_ACTION: Needs.CLUSTER_ADMIN,
}


def on_topic(call: Call, name: str) -> set[int]:
    return _allowed(call, _ON_TOPIC, name, "topics")


def on_group(call: Call, name: str) -> set[int]:
    return _allowed(call, _ON_GROUP, name, "groups")


def on_cluster(call: Call) -> set[int]:
    return _allowed(call, _ON_CLUSTER, None, "topics")


def _allowed(
    call: Call, needed: Mapping[Operation, Needs], name: str | None, of: Resource
) -> set[int]:
    return {int(operation) for operation, needs in needed.items() if call.may(name, needs, of)}
