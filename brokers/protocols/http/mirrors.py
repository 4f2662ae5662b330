"""Routes for this cluster's mirrors, and for other clusters' mirrors of this one."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Routes
from tierlog.api.mirrors import (
    MirrorDetail,
    MirrorList,
    MirrorSummary,
    NewMirror,
    Promote,
    Promotion,
    Resume,
    Resumed,
)
from tierlog.api.replicas import Replica, ReplicaState

MIRROR = "/v1/mirrors/{mirror}"
REPLICA = "/v1/replicas/{replica}"
ROUTES = Routes()
_ROOT = Needs.CLUSTER_ADMIN


@ROUTES.add("GET", "/v1/mirrors", Needs.MONITOR, "List mirrors, with their lag")
async def list_mirrors(call: Call) -> MirrorList:
    return MirrorList(await call.core.mirrors.all())


@ROUTES.add("POST", "/v1/mirrors", _ROOT, "Mirror topics into the namespace", NewMirror)
async def create_mirror(call: Call) -> MirrorSummary:
    new = await call.body(NewMirror)
    call.note.target = new.name
    created = await call.core.mirrors.create(call.namespace, new)
    call.note.detail = f"from {created.source} into {created.namespace}"
    return created


@ROUTES.add("GET", MIRROR, Needs.MONITOR, "Show a mirror and its partitions")
async def describe_mirror(call: Call) -> MirrorDetail:
    return await call.core.mirrors.describe(call.path("mirror"))


@ROUTES.add("DELETE", MIRROR, _ROOT, "Delete a mirror, and keep its topics")
async def delete_mirror(call: Call) -> None:
    await call.core.mirrors.delete(call.path("mirror"))


@ROUTES.add("POST", MIRROR + "/promote", _ROOT, "Open its topics; repeat to follow", Promote)
async def promote_mirror(call: Call) -> Promotion:
    now = (await call.body(Promote)).now
    promotion = await call.core.mirrors.promote(call.namespace, call.path("mirror"), now)
    call.note.detail = "now" if now else "" if promotion.done else "not yet"
    return promotion


@ROUTES.add("POST", MIRROR + "/resume", _ROOT, "Accept why a topic has stopped", Resume)
async def resume_mirror(call: Call) -> Resumed:
    call.note.detail = topic = (await call.body(Resume)).topic
    return Resumed(await call.core.mirrors.resume(call.path("mirror"), topic))


@ROUTES.add("PUT", REPLICA, Needs.ADMIN, "Have erasures wait for another cluster", Replica)
async def enlist_replica(call: Call) -> None:
    replica = await call.body(Replica)
    await call.core.erasures.replicas.enlist(call.namespace, call.path("replica"), replica)


@ROUTES.add("GET", REPLICA, Needs.ADMIN, "List the erasures that wait for a replica")
async def show_replica(call: Call) -> ReplicaState:
    return await call.core.erasures.replicas.state(call.namespace, call.path("replica"))


@ROUTES.add("DELETE", REPLICA, Needs.ADMIN, "Stop waiting for a replica")
async def release_replica(call: Call) -> None:
    await call.core.erasures.replicas.release(call.namespace, call.path("replica"))


@ROUTES.add("DELETE", REPLICA + "/erasures/{erasure}", Needs.ADMIN, "Confirm a replica's erasure")
async def confirm_erasure(call: Call) -> None:
    ids = call.path("replica"), call.path("erasure")
    await call.core.erasures.replicas.confirm(call.namespace, *ids)
