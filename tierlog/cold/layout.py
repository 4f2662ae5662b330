"""Where everything lies in a store. A namespace is spelt `tenant/name`.

cluster                                Which cluster owns the store
@admin/stamp                           A serial number that tells how recent the store is
@admin/tenancy                         A copy of the tenants, users and grants
@admin/audit/<day>/                    The audit log
@admin/restore                         Which bookies the last restore used
@erasures/<uuid>/<partition>/<id>      An erasure that is under way, for a restore
@erasures/keys/<uuid>/<partition>/     The encrypted keys that erasures are searching for
@logs/<log>/<partition>                A copy of consumers' positions, for a restore
@probes/<id>                           There while an offloader asks the brokers for it
<namespace>/progress                   Up to what time it is complete, and the longest transaction
<namespace>/names/<topic>              The topic's UUID, partition count and settings
<namespace>/schemas/                   The registry's subjects, and each schema
<namespace>/<uuid>/<partition>/        manifest.json, its pages, and the Parquet files
<namespace>/<uuid>/schema              The topic's typed columns
<namespace>/<uuid>/iceberg/            An Iceberg table over the same files
<namespace>/<uuid>/backfills/          What a backfill that is under way has written
<namespace>/<uuid>/checked-backfills/  The lists of its files, once they are checked
<namespace>/<uuid>/copies/<partition>  An earlier manifest, for a rebuild
<namespace>/<uuid>/transactions/       The offsets of recent transactions, for a restore
"""

from typing import NamedTuple

from tierlog.names import PartitionId

CLAIM_KEY = "cluster"
PRIVATE_MARK = "@"
"""Begins the folders that belong to no namespace. No tenant's name holds it."""
LOGS_PREFIX = "@logs/"
STAMP_KEY = "@admin/stamp"
TENANCY_KEY = "@admin/tenancy"
AUDIT_PREFIX = "@admin/audit/"
MANIFEST_NAME = "manifest.json"
PAGE_SUFFIX, KEY_RUN_SUFFIX, REPLACED_SUFFIX = ".page", ".keys", ".replaced"
RESERVED_SUFFIX = ".put.parquet"


class ColdPartition(NamedTuple):
    namespace: str
    topic_id: str
    number: int

    @property
    def id(self) -> PartitionId:
        return PartitionId(self.topic_id, self.number)

    @property
    def prefix(self) -> str:
        return f"{topic_prefix(self.namespace, self.topic_id)}{self.number}/"

    @property
    def manifest_key(self) -> str:
        return self.prefix + MANIFEST_NAME

    @property
    def copy_key(self) -> str:
        return f"{topic_prefix(self.namespace, self.topic_id)}copies/{self.number}"

    def file_key(self, name: str) -> str:
        return self.prefix + name


def probe_key(probe_id: str) -> str:
    return f"@probes/{probe_id}"


def topic_prefix(namespace: str, topic_id: str) -> str:
    return f"{namespace}/{topic_id}/"


def names_prefix(namespace: str) -> str:
    return f"{namespace}/names/"


def names_key(namespace: str, topic_name: str) -> str:
    return names_prefix(namespace) + topic_name


def progress_key(namespace: str) -> str:
    return f"{namespace}/progress"


def file_name(first_offset: int, fresh_id: str, schema_version: int = 0) -> str:
    return f"{name_prefix(first_offset)}{fresh_id}{name_suffix(schema_version)}"


def reserved_name(first_offset: int, cluster_id: str) -> str:
    """Of a file that an offload writes in one request."""
    return f"{name_prefix(first_offset)}{cluster_id}{RESERVED_SUFFIX}"


def is_plug(key: str, size_bytes: int) -> bool:
    """Whether the object only keeps a late writer from its name."""
    return not size_bytes and key.endswith(RESERVED_SUFFIX)


def name_suffix(schema_version: int) -> str:
    """It tells a typed file with a fresh name from one that the first release wrote."""
    return f".v{schema_version}.parquet" if schema_version else ".parquet"


def name_prefix(first_offset: int) -> str:
    """The names of a partition's objects sort by their first offset."""
    return f"{first_offset:020d}-"


def offset_of(name: str) -> int:
    """0 for a name that tierlog did not give."""
    digits = name.partition("-")[0]
    return int(digits) if len(digits) == 20 and digits.isascii() and digits.isdigit() else 0
