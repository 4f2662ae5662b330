"""Routes that erase a key, and show how far that is."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import TOPIC, Call, Routes
from tierlog.api.erasures import Erasure, NewErasure
from tierlog.api.messages import from_data

ROUTES = Routes()


@ROUTES.add("POST", TOPIC + "/erasures", Needs.ADMIN, "Begin to erase a key", NewErasure)
async def erase(call: Call) -> Erasure:
    key = from_data((await call.body(NewErasure)).key) or b""
    erasure_id, job = await call.core.erasures.erase_key(await call.topic(), key)
    call.note.detail = erasure_id
    return await call.core.erasures.describe(erasure_id, job)


@ROUTES.add("GET", "/v1/erasures/{erasure}", Needs.ADMIN, "Show an erasure")
async def show_erasure(call: Call) -> Erasure:
    erasure_id, erasures = call.path("erasure"), call.core.erasures
    return await erasures.describe(erasure_id, await erasures.load(call.namespace, erasure_id))
