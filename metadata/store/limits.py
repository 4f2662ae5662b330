"""What one transaction may hold. Both stores check it here, so that they refuse the same ones."""

from collections.abc import Sequence

from metadata.store import OPERATIONS_MAX, Condition, Operation, Put
from tierlog.errors import Invalid, require

TRANSACTION_BYTES_MAX = 1400 << 10
"""Leaves room for framing under etcd's default limit of 1.5 MiB."""


def check_transaction(conditions: Sequence[Condition], operations: Sequence[Operation]) -> None:
    require(
        max(len(conditions), len(operations)) <= OPERATIONS_MAX,
        f"a transaction has at most {OPERATIONS_MAX} conditions and as many operations",
    )
    require(
        len({operation.key for operation in operations}) == len(operations),
        "a key is in one operation of a transaction only",
    )
    size_bytes = sum(len(put.key) + len(put.value) for put in operations if isinstance(put, Put))
    if size_bytes > TRANSACTION_BYTES_MAX:
        raise Invalid(
            f"a metadata change of {size_bytes} bytes is over the limit of {TRANSACTION_BYTES_MAX}"
        )


def check_key_count(keys: Sequence[str]) -> None:
    require(len(keys) <= OPERATIONS_MAX, f"one read names at most {OPERATIONS_MAX} keys")
