"""The route that reads the audit log. None writes or deletes it."""

from typing import Annotated

from msgspec import Meta, convert

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Route
from metadata.tenancy.audit import id_prefix
from metadata.tenancy.audit_archive import PAGE_ENTRIES_MAX, read_audit
from tierlog.api.messages import Request
from tierlog.api.tenants import AuditEntry, AuditPage


class AuditQuery(Request, frozen=True, kw_only=True):
    since_ms: Annotated[int, Meta(ge=0, lt=10**14)] = 0
    after: Annotated[str, Meta(pattern=r"^([0-9]{14}-[0-9a-f]{1,32})?$")] = ""


async def list_audit(call: Call) -> AuditPage:
    query = call.query(AuditQuery)
    after = max(query.after, id_prefix(query.since_ms))
    entries = await read_audit(call.broker.store, call.broker.cold.objects, after)
    return AuditPage(
        convert(entries, list[AuditEntry], from_attributes=True),
        entries[-1].id if len(entries) == PAGE_ENTRIES_MAX else None,
    )


ROUTES = [
    Route(
        "GET",
        "/v1/audit",
        list_audit,
        "Read the audit log, oldest first",
        AuditPage,
        query=AuditQuery,
        needs=Needs.CLUSTER_ADMIN,
    )
]
