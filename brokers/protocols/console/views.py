"""The figures that the console gathers from all brokers: throughput and lag."""

import heapq

from msgspec import Struct

from brokers.access.needs import Needs
from brokers.monitoring.lag_row import Lag
from brokers.monitoring.traffic import STEP_SECONDS, WIDTH, Scope
from brokers.protocols.console.listing import SearchQuery
from brokers.protocols.http.route import Call
from tierlog.monitoring.exporter import paced

BUSIEST_MAX = 6
LAGS_MAX = 200


class Throughput(Struct, frozen=True, kw_only=True):
    step_seconds: int
    end_ms: int
    steps: list[list[float]]
    busiest: list[tuple[str, list[float]]]
    silent_brokers: int


class LagRows(Struct, frozen=True, kw_only=True):
    lags: list[Lag]
    matches: int
    silent_brokers: int


async def cluster_throughput(call: Call) -> Throughput:
    return await _throughput(call, Scope())


async def topic_throughput(call: Call) -> Throughput:
    return await _throughput(call, await _topic_scope(call))


async def cluster_lag(call: Call) -> LagRows:
    return _lag_rows(call, *await call.core.monitor.cluster_lags(Scope()))


async def namespace_lag(call: Call) -> LagRows:
    return await _visible_lag(call, Scope(call.namespace))


async def topic_lag(call: Call) -> LagRows:
    return await _visible_lag(call, await _topic_scope(call))


async def _topic_scope(call: Call) -> Scope:
    return Scope(call.namespace, frozenset([(await call.topic()).name]))


async def _throughput(call: Call, scope: Scope) -> Throughput:
    rates, silent = await call.core.monitor.cluster_rates(scope)
    now_ms, history = call.core.runtime.clock.now_ms(), [round(rate, 1) for rate in rates.history]
    active = (item for item in rates.latest.items() if any(item[1]))
    return Throughput(
        step_seconds=STEP_SECONDS,
        end_ms=now_ms - now_ms % (STEP_SECONDS * 1000),
        steps=[history[at : at + WIDTH] for at in range(0, len(history), WIDTH)],
        busiest=heapq.nlargest(BUSIEST_MAX, active, key=lambda item: item[1][0] + item[1][2]),
        silent_brokers=silent,
    )


async def _visible_lag(call: Call, scope: Scope) -> LagRows:
    """Groups and subscriptions are the business of those who may consume, or monitor."""
    lags, silent = await call.core.monitor.cluster_lags(scope)
    may = call.caller.may
    if may(Needs.MONITOR):
        return _lag_rows(call, lags, silent)
    shown = [
        lag
        async for lag in paced(lags)
        if may(Needs.DESCRIBE, lag.namespace, lag.name, "groups")
        and may(Needs.CONSUME, lag.namespace, lag.topic)
    ]
    return _lag_rows(call, shown, silent)


def _lag_rows(call: Call, lags: list[Lag], silent: int) -> LagRows:
    query = call.query(SearchQuery)
    found = [lag for lag in lags if query.finds(lag.name, lag.topic)]
    worst = heapq.nsmallest(LAGS_MAX, found, key=lambda lag: (-lag.records, lag.name, lag.topic))
    return LagRows(lags=worst, matches=len(found), silent_brokers=silent)
