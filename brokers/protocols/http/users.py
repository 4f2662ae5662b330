"""Routes for users, and their passwords, tokens and grants."""

from typing import Annotated

from msgspec import Meta

from brokers.access.needs import Needs
from brokers.protocols.http.route import AfterQuery, Call, Routes
from tierlog.api import access as api
from tierlog.api.messages import Request

USER = "/v1/users/{user}"
ROUTES = Routes()
_ROOT = Needs.CLUSTER_ADMIN


class TokenQuery(Request, frozen=True, kw_only=True):
    """Checked before it is audited, since a token may be sent for its id by mistake."""

    id: Annotated[str, Meta(pattern=api.TOKEN_ID)]


@ROUTES.add("GET", "/v1/whoami", Needs.SIGN_IN, "Show the caller")
async def show_identity(call: Call) -> api.Identity:
    caller, auth = call.caller, call.core.access.on
    grants = [grant.stated for grant in caller.grants()]
    return api.Identity(user=caller.name, namespace=caller.namespace, grants=grants, auth=auth)


@ROUTES.add("GET", "/v1/users", _ROOT, "List users", query=AfterQuery)
async def list_users(call: Call) -> api.UserPage:
    return await call.core.users.page(call.query(AfterQuery).after)


@ROUTES.add("POST", "/v1/users", _ROOT, "Create a user", api.NewUser)
async def create_user(call: Call) -> None:
    name = (await call.body(api.NewUser)).name
    call.note.target, call.note.detail = name, f"home {call.namespace}"
    await call.core.users.create(name, call.namespace)


@ROUTES.add("GET", USER, _ROOT, "Show a user")
async def describe_user(call: Call) -> api.UserDetail:
    return await call.core.users.describe(call.path("user"))


@ROUTES.add("DELETE", USER, _ROOT, "Delete a user")
async def delete_user(call: Call) -> None:
    await call.core.users.delete(call.path("user"), call.caller)


@ROUTES.add("PUT", USER + "/password", _ROOT, "Set the password", api.NewPassword)
async def set_password(call: Call) -> None:
    await call.core.users.set_password(call.path("user"), await call.body(api.NewPassword))


@ROUTES.add("DELETE", USER + "/password", _ROOT, "Remove the password")
async def remove_password(call: Call) -> None:
    await call.core.users.remove_password(call.path("user"))


@ROUTES.add("POST", USER + "/tokens", _ROOT, "Create a token", api.NewToken)
async def create_token(call: Call) -> api.IssuedToken:
    wanted = await call.body(api.NewToken)
    return await call.core.users.create_token(call.path("user"), wanted, call.note)


@ROUTES.add("DELETE", USER + "/tokens", _ROOT, "Revoke a token", query=TokenQuery)
async def revoke_token(call: Call) -> None:
    token_id = call.note.detail = call.query(TokenQuery).id
    await call.core.users.revoke_token(call.path("user"), token_id)


@ROUTES.add("POST", USER + "/grants", _ROOT, "Add a grant", api.Grant)
async def add_grant(call: Call) -> None:
    await call.core.users.add_grant(call.path("user"), await call.body(api.Grant), call.note)


@ROUTES.add("DELETE", USER + "/grants", _ROOT, "Revoke a grant", query=api.Grant)
async def revoke_grant(call: Call) -> None:
    grant = call.query(api.Grant)
    await call.core.users.revoke_grant(call.path("user"), grant, call.caller, call.note)
