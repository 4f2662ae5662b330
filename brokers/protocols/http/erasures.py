"""Routes that erase a key, and show how far that is."""

import contextlib
from collections.abc import Sequence

from brokers.access.needs import Needs
from brokers.protocols.http.route import TOPIC, Call, Route
from metadata.jobs import erasures
from tierlog.api.erasures import Erasure, NewErasure
from tierlog.api.messages import from_data
from tierlog.errors import NotFound


async def erase(call: Call) -> Erasure:
    key = from_data((await call.body(NewErasure)).key) or b""
    erasure_id, job = await call.broker.erasures.erase_key(await call.topic(), key)
    call.detail = erasure_id
    return await _describe(call, erasure_id, job)


async def show_erasure(call: Call) -> Erasure:
    erasure_id = call.path("erasure")
    job = await erasures.load_erasure(call.broker.store, call.namespace, erasure_id)
    return await _describe(call, erasure_id, job)


async def _describe(call: Call, erasure_id: str, job: erasures.Erasure) -> Erasure:
    """Together with its jobs in dead-letter topics."""
    others = []
    for other_id in job.letter_jobs:
        # Only an old one is gone, or one of a request that failed, and so gave nobody this id.
        with contextlib.suppress(NotFound):
            others.append(await erasures.load_erasure(call.broker.store, call.namespace, other_id))
    jobs = [job, *others]
    failed = [each for each in jobs if each.stage == "failed"]
    running = [each for each in jobs if each.ended_ms is None]
    problem = next((each.problem for each in (*failed, *running) if each.problem), "")
    if running and not failed and not call.broker.nodes.offloaders:
        problem = "no offloader is running: start `tierlog offloader`"
    return Erasure(
        id=erasure_id,
        topic=job.topic,
        state="failed" if failed else "running" if running else "done",
        problem=problem,
        requested_ms=job.requested_ms,
        ended_ms=None if running and not failed else max(each.ended_ms or 0 for each in jobs),
        records=_removed([job]),
        dead_letters=_removed(others),
        not_covered=job.not_covered or await call.broker.erasures.uncovered_before_upgrade(job),
    )


def _removed(jobs: Sequence[erasures.Erasure]) -> int | None:
    counts = [0 if job.last_offset < 0 else job.records for job in jobs]
    return None if None in counts else sum(filter(None, counts))


ROUTES = [
    Route(
        "POST",
        TOPIC + "/erasures",
        erase,
        "Begin to erase a key",
        Erasure,
        NewErasure,
        needs=Needs.ADMIN,
    ),
    Route(
        "GET", "/v1/erasures/{erasure}", show_erasure, "Show an erasure", Erasure, needs=Needs.ADMIN
    ),
]
