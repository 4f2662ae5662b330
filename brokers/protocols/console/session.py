"""Who is looking at the console, and what it should offer them."""

from msgspec import Struct

from brokers.access.needs import Needs
from brokers.protocols.http.route import Call
from tierlog.api.access import CLUSTER


class Session(Struct, frozen=True, kw_only=True):
    auth: bool
    user: str
    namespace: str | None
    """Where to begin: its home if it has a grant there, or else where it has one."""
    sees_cluster: bool
    administers: list[str]
    """Namespaces, or `cluster` for all."""


async def show_session(call: Call) -> Session:
    caller = call.caller
    scopes = sorted({grant.scope for grant in caller.grants()})
    places = [caller.namespace, *(scope for scope in scopes if scope != CLUSTER)]
    return Session(
        auth=call.core.access.on,
        user=caller.name,
        namespace=next((each for each in places if caller.may(Needs.DESCRIBE, each)), None),
        sees_cluster=caller.may(Needs.MONITOR),
        administers=[scope for scope in scopes if caller.may(Needs.ADMIN, scope)],
    )
