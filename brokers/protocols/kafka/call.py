"""What a handler is given, and what it returns."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from brokers.access.admin import Deed, administering, authorize
from brokers.access.needs import Needs
from brokers.core.publish_session import PublishSession
from brokers.core.read_session import ReadSession
from brokers.core.services import Core
from brokers.core.share_consumer import ShareLink
from brokers.protocols.kafka.codes import Code, Denial
from brokers.protocols.kafka.sign_in import SaslSignIn
from brokers.protocols.kafka.stale_requests import StaleRequests
from brokers.transactions.machine import Transaction, TransactionKey
from cursor.groups.changes import GroupKey
from tierlog.api.access import Resource
from tierlog.api.writers import SLOT_PREFIX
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
    sharing: ShareLink
    stale_requests: StaleRequests
    connection_number: int
    version: int = 0
    client_id: str = ""
    needs: Needs = Needs.CLUSTER_ADMIN

    def namespace(
        self,
        name: str | None = None,
        refusal: Code = Code.TOPIC_AUTHORIZATION_FAILED,
        needs: Needs | None = None,
        of: Resource = "topics",
    ) -> str:
        """Without a name it is for a list, and the handler shows only what `may` allows."""
        caller = self.sign_in.caller
        try:
            caller.require(needs or self.needs, caller.namespace, name, of)
        except (Forbidden, Unauthenticated) as error:
            raise Denial(refusal, str(error)) from None
        return caller.namespace

    def may(self, name: str | None, needs: Needs | None = None, of: Resource = "topics") -> bool:
        caller = self.sign_in.caller
        return caller.may(needs or self.needs, caller.namespace, name, of)

    def group(self, name: str, needs: Needs | None = None) -> GroupKey:
        refusal = Code.GROUP_AUTHORIZATION_FAILED
        return GroupKey(self.namespace(name, refusal, needs, "groups"), name)

    def is_own(self, transaction: Transaction) -> bool:
        """Not if a deleted namespace of the same name has left it."""
        return transaction.changed_ms >= self.core.tenants.life_began_ms(transaction.key.namespace)

    def transaction(self, name: str, needs: Needs | None = None) -> TransactionKey:
        refusal = Code.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
        if (needs or self.needs) is Needs.PRODUCE and name.startswith(SLOT_PREFIX):
            raise Denial(refusal, f"ids that begin with {SLOT_PREFIX} serve the brokers themselves")
        return TransactionKey(self.namespace(name, refusal, needs, "transactional_ids"), name)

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
        deed = self._deed(action, target, detail)
        with _denied_as(refusal):
            if dry_run:
                deed.require()
                yield deed.namespace
                return
            async with administering(self.core.audit, deed):
                yield deed.namespace

    async def inspecting(self, action: str) -> str:
        """Gives the namespace to an admin who changes nothing. Only a refusal is audited."""
        deed = self._deed(action, self.sign_in.caller.namespace)
        with _denied_as(Code.CLUSTER_AUTHORIZATION_FAILED):
            await authorize(self.core.audit, deed)
        return deed.namespace

    def throttle(self, seconds: float) -> int:
        """Returns the reply's throttle_time_ms."""
        if seconds:
            self.mute(seconds)
        return math.ceil(1000 * seconds)

    def _deed(self, action: str, target: str, detail: str = "") -> Deed:
        caller, needs = self.sign_in.caller, self.needs if self.needs.is_admin else Needs.ADMIN
        return Deed(caller, needs, action, caller.namespace, target, detail)


@contextmanager
def _denied_as(refusal: Code) -> Iterator[None]:
    try:
        yield
    except (Forbidden, Unauthenticated) as error:
        raise Denial(refusal, str(error)) from None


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
