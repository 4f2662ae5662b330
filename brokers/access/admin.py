"""The way in for every admin action: it is allowed or refused, and either is audited."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from brokers.access.audit import Audit, Note
from brokers.access.caller import Caller
from brokers.access.needs import Needs
from metadata.topics.settings import SETTINGS
from tierlog.errors import Forbidden


class Deed(NamedTuple):
    caller: Caller
    needs: Needs
    action: str
    namespace: str
    target: str
    detail: str = ""

    def require(self) -> None:
        """Only the grant to create can be narrowed, and its target is the topic, if known."""
        topic = self.target if self.needs is Needs.CREATE else ""
        self.caller.require(self.needs, self.namespace, topic or None)

    @property
    def audited_in(self) -> str:
        return self.namespace if self.needs.in_namespace else ""


def settings_detail(changes: Iterable[tuple[str, str | None]]) -> str:
    """Only known settings: a client's own, sent by mistake, may hold its password."""
    return ", ".join(f"{name}={value}" for name, value in changes if name in SETTINGS)


def positions_detail(positions: Iterable[tuple[int, int]]) -> str:
    return ", ".join(f"{partition}:{offset}" for partition, offset in positions)


async def authorize(audit: Audit, deed: Deed) -> None:
    try:
        deed.require()
    except Forbidden as refusal:
        who = deed.caller.name
        await audit.record(who, deed.action, deed.target, refusal.code, deed.audited_in)
        raise


@asynccontextmanager
async def administering(audit: Audit, deed: Deed) -> AsyncIterator[Note]:
    await authorize(audit, deed)
    who = deed.caller.name
    async with audit.action(who, deed.action, deed.target, deed.audited_in, deed.detail) as note:
        yield note
