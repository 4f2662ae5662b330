"""The hot offset at which a time of arrival lies. The files tell this for the cold ones."""

from msgspec import Struct

from brokers.access.needs import Needs
from brokers.protocols.http.arrow import SameTopic
from brokers.protocols.http.route import PARTITION, Call, Routes
from tierlog.api.messages import Int64

ROUTES = Routes()


class ArrivalQuery(SameTopic, frozen=True, kw_only=True):
    start: Int64
    time_ms: Int64


class Arrival(Struct, frozen=True):
    """The first offset from `start` on that arrived at the time or later, or else the end.
    Null if the search met records that have left the hot tier."""

    offset: int | None


@ROUTES.add(
    "GET",
    PARTITION + "/arrival",
    Needs.CONSUME,
    "Find a hot offset by its time of arrival",
    query=ArrivalQuery,
)
async def find_arrival(call: Call) -> Arrival:
    wanted = call.query(ArrivalQuery)
    search = (*await call.partition(), wanted.start, wanted.time_ms)
    return Arrival(await call.core.reader.find_arrival(call.caller, *search))
