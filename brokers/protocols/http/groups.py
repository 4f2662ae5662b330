"""Routes that list, show, reset and delete consumer groups.

A group is named in the query and not in the path, since its name can be any text.
"""

from msgspec import convert
from msgspec.structs import asdict

from brokers.access.admin import positions_detail
from brokers.access.needs import Needs
from brokers.protocols.http.route import Call, Routes
from cursor.groups.changes import GroupKey
from cursor.groups.group import check_group_id
from tierlog.api import groups as api
from tierlog.api.messages import Request

ROUTES = Routes()


class GroupQuery(Request, frozen=True, kw_only=True):
    name: str


@ROUTES.add("GET", "/v1/groups", Needs.DESCRIBE, "List consumer groups", about="groups")
async def list_groups(call: Call) -> api.GroupList:
    every = await call.core.groups.overview(call.namespace)
    views = sorted((v for v in every if call.may(v.name, "groups")), key=lambda view: view.name)
    return api.GroupList(convert(views, list[api.GroupSummary], from_attributes=True))


@ROUTES.add(
    "GET", "/v1/group", Needs.DESCRIBE, "Show a group and its lag", query=GroupQuery, about="groups"
)
async def describe_group(call: Call) -> api.GroupDetail:
    view = await call.core.groups.describe(_key(call))
    return api.GroupDetail(
        **asdict(convert(view, api.GroupSummary, from_attributes=True)),
        protocol=view.protocol,
        members=[
            api.GroupMember(
                id=each.member_id,
                instance_id=each.instance_id,
                client_id=each.client_id,
                host=each.client_host,
                type=each.type,
            )
            for each in view.members
        ],
        positions=await call.core.positions.describe(call.namespace, view, call.may),
    )


@ROUTES.add("DELETE", "/v1/group", Needs.ADMIN, "Delete a group", query=GroupQuery)
async def delete_group(call: Call) -> None:
    if not await call.core.share_groups.delete(key := _key(call)):
        await call.core.groups.delete(key)


@ROUTES.add(
    "POST", "/v1/group/reset", Needs.ADMIN, "Move a group's positions", api.GroupReset, GroupQuery
)
async def reset_group(call: Call) -> api.MovedPositions:
    key, wanted = _key(call), await call.body(api.GroupReset)
    call.note.detail = ("a dry run in " if wanted.dry_run else "") + wanted.topic
    moved = await call.core.positions.reset(key, wanted)
    call.note.detail += " " + positions_detail((each.partition, each.offset) for each in moved)
    return api.MovedPositions([api.MovedPosition(each.partition, each.offset) for each in moved])


def _key(call: Call) -> GroupKey:
    check_group_id(name := call.query(GroupQuery).name)
    call.caller.require(call.needs, call.namespace, name, "groups")
    return GroupKey(call.namespace, name)
