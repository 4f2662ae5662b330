"""What a handler is given, and what it returns."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from brokers.access.admin import Deed, administering
from brokers.access.needs import Needs
from brokers.core.publish_session import PublishSession
from brokers.core.read_session import ReadSession
from brokers.core.services import Core
from brokers.protocols.kafka.codes import Code, Denial
from brokers.protocols.kafka.sign_in import SaslSignIn
from brokers.protocols.kafka.stale_requests import StaleRequests
from brokers.transactions.machine import TransactionKey
from cursor.groups.changes import GroupKey
from tierlog.errors import Forbidden, Unauthenticated

Message = Any
"""A kafka-python request or response. The library makes their fields at run time."""


@dataclass(slots=True)
class Call:
    """A connection, and the header of the request that it is starting.

    A handler can reach nothing without the namespace, and gets that only from the methods here,
    which hold the caller to what the API needs. So a handler cannot forget the check.
    """

    core: Core
    sign_in: SaslSignIn
    peer_host: str
    mute: Callable[[float], None]
    publishing: PublishSession
    reading: ReadSession
    stale_requests: StaleRequests
    connection_number: int
    version: int = 0
    client_id: str = ""
    needs: Needs = Needs.CLUSTER_ADMIN

    def namespace(
        self,
        topic: str | None = None,
        refusal: Code = Code.TOPIC_AUTHORIZATION_FAILED,
        needs: Needs | None = None,
    ) -> str:
        caller = self.sign_in.caller
        try:
            caller.require(needs or self.needs, caller.namespace, topic)
        except (Forbidden, Unauthenticated) as error:
            raise Denial(refusal, str(error)) from None
        return caller.namespace

    def may(self, topic: str, needs: Needs | None = None) -> bool:
        caller = self.sign_in.caller
        return caller.may(needs or self.needs, caller.namespace, topic)

    def group(self, name: str, needs: Needs | None = None) -> GroupKey:
        return GroupKey(self.namespace(None, Code.GROUP_AUTHORIZATION_FAILED, needs), name)

    def transaction(self, name: str, needs: Needs | None = None) -> TransactionKey:
        refusal = Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        return TransactionKey(self.namespace(None, refusal, needs), name)

    @asynccontextmanager
    async def administering(
        self,
        action: str,
        target: str,
        refusal: Code = Code.TOPIC_AUTHORIZATION_FAILED,
        dry_run: bool = False,
        detail: str = "",
    ) -> AsyncIterator[str]:
        """Gives the namespace for one admin action, which goes to the audit log."""
        if dry_run:
            yield self.namespace(None, refusal, Needs.ADMIN)
            return
        caller = self.sign_in.caller
        deed = Deed(caller, Needs.ADMIN, action, caller.namespace, target, detail)
        try:
            async with administering(self.core.audit, deed):
                yield caller.namespace
        except (Forbidden, Unauthenticated) as error:
            raise Denial(refusal, str(error)) from None

    def throttle(self, seconds: float) -> int:
        """Returns the reply's throttle_time_ms."""
        if seconds:
            self.mute(seconds)
        return math.ceil(1000 * seconds)


Handler = Callable[[Call, Message], Awaitable[Message]]
"""Returns a response, which is encoded in the request's version, or a list of encoded buffers.

The connection starts nothing else until it returns, and does not cancel it if the client leaves.
Only Produce requests overlap one another.
"""


class Api(NamedTuple):
    request: Message
    first_version: int
    last_version: int
    handle: Handler
    needs: Needs
