"""Routes about the cluster, its servers and its audit log."""

from typing import Annotated

from msgspec import Meta, convert

from brokers.access.needs import Needs
from brokers.admin.nodes import DrainProgress
from brokers.admin.status import Status
from brokers.monitoring.traffic import Scope
from brokers.protocols.http.route import Call, Routes
from metadata.tenancy.audit import id_prefix
from metadata.tenancy.audit_archive import PAGE_ENTRIES_MAX
from tierlog.api.messages import ClockTime, Drain, Request
from tierlog.api.tenants import AuditEntry, AuditPage

NODE = "/v1/nodes/{node}"
ROUTES = Routes()
_ROOT = Needs.CLUSTER_ADMIN


class AuditQuery(Request, frozen=True, kw_only=True):
    since_ms: Annotated[int, Meta(ge=0, lt=10**14)] = 0
    after: Annotated[str, Meta(pattern=r"^([0-9]{14}-[0-9a-f]{1,32})?$")] = ""


class StatusQuery(Request, frozen=True, kw_only=True):
    lag: bool = False


@ROUTES.add(
    "GET", "/v1/status", Needs.MONITOR, "Show the servers and their problems", query=StatusQuery
)
async def show_status(call: Call) -> Status:
    wanted, status = call.query(StatusQuery), await call.core.cluster.status()
    if wanted.lag:
        status.add_lags(*await call.core.monitor.cluster_lags(Scope()))
    return status


@ROUTES.add("POST", NODE + "/drain", _ROOT, "Drain a server; repeat to follow", Drain)
async def drain(call: Call) -> DrainProgress:
    return await call.core.cluster.drain(call.path("node"), (await call.body(Drain)).cancel)


@ROUTES.add("POST", NODE + "/declare-lost", _ROOT, "Give up a dead bookie for good")
async def declare_bookie_lost(call: Call) -> None:
    await call.core.cluster.declare_lost(call.path("node"))


@ROUTES.add(
    "POST", "/v1/clock/confirm", _ROOT, "Make this broker's clock the cluster's time", ClockTime
)
async def confirm_clock(call: Call) -> ClockTime:
    time_ms = (await call.body(ClockTime)).time_ms
    return ClockTime(time_ms=await call.core.cluster.confirm_clock(time_ms))


@ROUTES.add("GET", "/v1/audit", _ROOT, "Read the audit log, oldest first", query=AuditQuery)
async def list_audit(call: Call) -> AuditPage:
    query = call.query(AuditQuery)
    entries = await call.core.cluster.read_audit(max(query.after, id_prefix(query.since_ms)))
    return AuditPage(
        convert(entries, list[AuditEntry], from_attributes=True),
        entries[-1].id if len(entries) == PAGE_ENTRIES_MAX else None,
    )
