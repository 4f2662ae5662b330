"""Routes about the cluster and its servers."""

from brokers.access.needs import Needs
from brokers.admin.nodes import DrainProgress, declare_lost, drain_node
from brokers.admin.status import Status, cluster_status
from brokers.protocols.http.route import Call, Route
from tierlog.api.messages import ClockTime, Drain
from tierlog.errors import Invalid

NODE = "/v1/nodes/{node}"
_CLOCKS_APART_MS_MAX = 60_000


async def show_status(call: Call) -> Status:
    return await cluster_status(call.broker.store)


async def drain(call: Call) -> DrainProgress:
    broker, cancel = call.broker, (await call.body(Drain)).cancel
    copies = broker.config.copies
    return await drain_node(broker.store, broker.peers, copies, call.path("node"), cancel)


async def declare_bookie_lost(call: Call) -> None:
    await declare_lost(call.broker.store, call.path("node"))


async def confirm_clock(call: Call) -> ClockTime:
    clock, time_ms = call.broker.clock, (await call.body(ClockTime)).time_ms
    if (apart_ms := abs(clock.wall_ms() - time_ms)) > _CLOCKS_APART_MS_MAX:
        raise Invalid(
            f"the broker's clock and yours are {apart_ms // 1000} s apart: correct the wrong one"
        )
    await clock.confirm()
    return ClockTime(time_ms=clock.now_ms())


ROUTES = [
    Route(
        "GET",
        "/v1/status",
        show_status,
        "Show the servers and their problems",
        Status,
        needs=Needs.MONITOR,
    ),
    Route(
        "POST",
        NODE + "/drain",
        drain,
        "Drain a server; repeat to follow",
        DrainProgress,
        Drain,
        needs=Needs.CLUSTER_ADMIN,
    ),
    Route(
        "POST",
        NODE + "/declare-lost",
        declare_bookie_lost,
        "Give up a dead bookie for good",
        needs=Needs.CLUSTER_ADMIN,
    ),
    Route(
        "POST",
        "/v1/clock/confirm",
        confirm_clock,
        "Make this broker's clock the cluster's time",
        ClockTime,
        ClockTime,
        needs=Needs.CLUSTER_ADMIN,
    ),
]
