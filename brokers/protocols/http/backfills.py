"""Routes that publish Parquet files which a Spark job has written into the store."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import TOPIC, Call, Routes
from tierlog.api.backfills import Backfill, BackfillCommit, NewBackfill

ROUTES = Routes()
_BACKFILL = TOPIC + "/backfills/{backfill}"


@ROUTES.add("POST", TOPIC + "/backfills", Needs.ADMIN, "Begin a backfill", NewBackfill)
async def begin_backfill(call: Call) -> Backfill:
    new = await call.body(NewBackfill)
    call.note.detail = new.id
    await call.topic()
    return await call.core.backfills.begin(await call.current_topic(), new)


# An admin route would put every heartbeat into the audit log.
@ROUTES.add("POST", _BACKFILL + "/heartbeat", Needs.PRODUCE, "Keep a backfill open")
async def keep_backfill_open(call: Call) -> Backfill:
    return await call.core.backfills.heartbeat(await call.topic(), call.path("backfill"))


@ROUTES.add(
    "POST",
    _BACKFILL + "/commit",
    Needs.ADMIN,
    "Commit a backfill, and wait a while",
    BackfillCommit,
)
async def commit_backfill(call: Call) -> Backfill:
    commit = await call.body(BackfillCommit)
    call.note.detail = f"{sum(commit.records)} records"
    return await call.core.backfills.commit(await call.topic(), call.path("backfill"), commit)


@ROUTES.add("DELETE", _BACKFILL, Needs.ADMIN, "Abort a backfill, unless it is committed")
async def abort_backfill(call: Call) -> Backfill:
    return await call.core.backfills.abort(await call.topic(), call.path("backfill"))
