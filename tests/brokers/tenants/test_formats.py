"""The bytes of the records that tenants, quotas and the audit log store."""

import pytest

from metadata.cluster.bucket import Attached
from metadata.tenancy.audit import Entry
from metadata.tenancy.audit_archive import Archived, archive_key
from metadata.tenancy.tenants import Gate, Scope
from metadata.tenancy.usage import StoredBytes
from offloader.backup.tenancy_copy import Copies, TenancyCopy
from tierlog import formats

ENTRY = Entry(id="00000086400000-ab", time_ms=86_400_000, who="ada", action="a", outcome="ok")
RECORDS = {
    b'{"format":1,"name":"acme/shop","id":"i","created_ms":1,"defaults":{"segment.ms":"2"},'
    b'"quotas":{"topics":3},"deleting":false}': Scope(
        name="acme/shop", id="i", created_ms=1, defaults={"segment.ms": "2"}, quotas={"topics": 3}
    ),
    b'{"format":1,"scope_id":"i","size_bytes":4}': StoredBytes(scope_id="i", size_bytes=4),
    b'{"format":1,"store_id":"s"}': Attached(store_id="s"),
    b'{"format":1,"topics_max":7}': Gate(topics_max=7),
    b'{"format":1,"number":5}': Copies(number=5),
    b'{"format":1,"cluster_id":"c","number":5,"copied_ms":6,"records":{"tenancy/k":"e30="}}': (
        TenancyCopy(cluster_id="c", number=5, copied_ms=6, records={"tenancy/k": b"{}"})
    ),
    b'{"format":1,"entries":[{"format":1,"id":"00000086400000-ab","time_ms":86400000,"who":"ada",'
    b'"action":"a","namespace":"","target":"","detail":"","outcome":"ok"}]}': Archived(
        entries=(ENTRY,)
    ),
}


@pytest.mark.parametrize(("data", "record"), RECORDS.items())
def test_a_record_keeps_its_bytes(data, record):
    assert formats.encode(record) == data
    assert formats.decode(data, type(record), "it") == record


def test_archived_entries_keep_their_place():
    expected = "@admin/audit/1970-01-02/00000086400000-ab_00000086400000-ab_12345678"
    assert archive_key([ENTRY], "123456789") == expected
