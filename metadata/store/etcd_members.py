"""Calls to an etcd cluster that go on when one member is dead, frozen or cut off.

gRPC fails over from a closed connection only. A frozen member keeps its connection open, so each
member has a channel of its own here, and silence moves a call to the next one.
"""

import asyncio
import contextlib
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import grpc
from aetcd import rpc

from metadata.store import HistoryCompacted, LeaseExpired
from metadata.store.etcd_channel import Member
from tierlog.errors import OutcomeUnknown, Unavailable
from tierlog.runtime import Clock
from tierlog.runtime.certificates import Certificates

CALL_SECONDS_MAX = 4.0
PATIENCE_SECONDS = 0.5
"""How long a member may be silent before the next one is asked too."""
TRUST_SECONDS = 1.5
"""A write goes only to a member that has answered this recently."""
NEEDS_LEADER = (("hasleader", "true"),)
"""Makes a member without a leader refuse a call and end a watch, where it would fall silent."""

_RETRY_SECONDS = 0.1
_PROBE_SECONDS = 1.0
_LATE_SECONDS_MAX = 1.0
_TOO_BUSY = "this server was short of CPU, or paused, and could not listen for the answer"
_REFUSED_BEFORE_PROPOSAL = ("etcdserver: no leader", "etcdserver: too many requests")
_CONNECT_FAULTS = (
    ("Connection refused", "connection refused"),
    ("VERIFY_FAILED.*expired", "its certificate has expired"),
    ("VERIFY_FAILED", "its certificate is not from a CA in --tls-ca"),
    ("Hostname Verification|not in peer certificate", "its certificate does not name that host"),
    ("Handshake read failed|WRONG_VERSION", "it hung up in the TLS handshake: has it got TLS on?"),
    (
        "failed to connect.*(Unwrap failed|ALERT|Socket closed|reset by peer|Broken pipe)",
        "it hung up at once: does it want a certificate (--tls-cert) from a CA that it trusts?",
    ),
)
"""gRPC's words, and ours."""


class FutureRevision(Unavailable):
    """etcd has not reached the revision, as after a restore from a backup."""


Call = Callable[[Member], Awaitable[Any]]


class Members:
    def __init__(
        self, clock: Clock, addresses: Sequence[str], probe_key: bytes, tls: Certificates | None
    ) -> None:
        self._clock = clock
        self._members = [Member(address, tls) for address in addresses]
        self._name = f"etcd at {','.join(addresses)}"
        self._probe = rpc.RangeRequest(key=probe_key, count_only=True)
        self._trusted_until = float("-inf")
        self._closed = False
        self._silences: dict[Member, asyncio.Task[None]] = {}
        self.current = self._members[0]
        """The member that answered last."""

    async def read(self, call: Call) -> Any:
        """For calls that are safe to repeat. The first member to answer wins.

        A slow attempt is not cancelled, since on a busy machine the next would be no faster.
        """
        deadline, late_seconds = self._clock.monotonic() + CALL_SECONDS_MAX, 0.0
        attempts: dict[asyncio.Future[Any], Member] = {}
        member, cause = self.current, "no answer"
        try:
            while (left := deadline - self._clock.monotonic()) > 0 and not self._closed:
                member.renew()
                attempts[asyncio.ensure_future(call(member))] = member
                due = self._clock.monotonic() + (seconds := min(left, PATIENCE_SECONDS))
                done, _ = await asyncio.wait(
                    attempts, timeout=seconds, return_when="FIRST_COMPLETED"
                )
                late_seconds += max(0, self._clock.monotonic() - due)
                for attempt in done:
                    asked = attempts.pop(attempt)
                    if attempt.cancelled():
                        continue
                    try:
                        return self._answered(asked, attempt.result())
                    except grpc.aio.AioRpcError as error:
                        _raise_if_final(error)
                        cause = _cause(error)
                self._trusted_until = float("-inf")
                member = self._after(member)
                if done and member is self.current:
                    await asyncio.sleep(_RETRY_SECONDS)
        finally:
            for attempt in attempts:
                # gRPC may turn the cancellation into an error, which nobody else will see.
                attempt.cancel()
                attempt.add_done_callback(lambda ended: ended.cancelled() or ended.exception())
        if cause == "no answer" and late_seconds > _LATE_SECONDS_MAX and not self._closed:
            raise Unavailable(f"cannot ask {self._name}: {_TOO_BUSY}")
        raise Unavailable(f"cannot reach {self._name}: {'closed' if self._closed else cause}")

    async def write(self, call: Call) -> Any:
        """Sends the call once. A read goes first when in doubt, as its failure changes nothing."""
        if self._closed or not self._trusted():
            await self.read(lambda member: member.kv.Range(self._probe, metadata=NEEDS_LEADER))
        member, due = self.current, self._clock.monotonic() + CALL_SECONDS_MAX
        try:
            async with asyncio.timeout(CALL_SECONDS_MAX):
                return self._answered(member, await call(member))
        except TimeoutError:
            late = self._clock.monotonic() - due > PATIENCE_SECONDS
            cause = _TOO_BUSY if late else "no answer"
        except grpc.aio.AioRpcError as error:
            _raise_if_final(error)
            cause = _cause(error)
        self.distrust(member)
        if cause in _REFUSED_BEFORE_PROPOSAL:
            raise Unavailable(f"{self._name} refused a write: {cause}")
        # This includes "database space exceeded", which etcd may say after it has applied a write.
        raise OutcomeUnknown(f"{self._name} did not confirm a write: {cause}")

    def keep_alive_blocking(self, request: Any) -> Any:
        first, cause = self._members.index(self.current), "closed"
        seconds = max(2 * PATIENCE_SECONDS, CALL_SECONDS_MAX / 2 / len(self._members))
        for member in [] if self._closed else self._members[first:] + self._members[:first]:
            try:
                return member.keep_alive_blocking(request, timeout=seconds, metadata=NEEDS_LEADER)
            except grpc.RpcError as error:
                cause = _cause(error)
        raise Unavailable(f"cannot reach {self._name}: {cause}")

    def silence(self, member: Member) -> asyncio.Task[None]:
        """Ends once the member stops answering. All watches share it: do not cancel it."""
        task = self._silences.get(member)
        if task is None or task.done():
            task = self._silences[member] = asyncio.create_task(self._ask_until_silent(member))
        return task

    async def _ask_until_silent(self, member: Member) -> None:
        """Asks the member alone, which costs its peers nothing."""
        request = rpc.RangeRequest(key=self._probe.key, count_only=True, serializable=True)
        with contextlib.suppress(grpc.aio.AioRpcError):
            while not self._closed:
                await asyncio.sleep(_PROBE_SECONDS)
                await member.kv.Range(request, metadata=NEEDS_LEADER, timeout=2 * PATIENCE_SECONDS)

    def distrust(self, member: Member) -> None:
        if member is self.current:
            self.current, self._trusted_until = self._after(member), float("-inf")

    async def close(self) -> None:
        self._closed = True
        for task in self._silences.values():
            task.cancel()
        for member in self._members:
            await member.close()

    def _trusted(self) -> bool:
        return self._clock.monotonic() < self._trusted_until and self.current.connected

    def _answered(self, member: Member, reply: Any) -> Any:
        self.current, self._trusted_until = member, self._clock.monotonic() + TRUST_SECONDS
        return reply

    def _after(self, member: Member) -> Member:
        return self._members[(self._members.index(member) + 1) % len(self._members)]


def _raise_if_final(error: Any) -> None:
    """Raise the answers that every member would give."""
    details = error.details() or ""
    if "required revision has been compacted" in details:
        raise HistoryCompacted("that revision of the metadata is compacted") from None
    if "required revision is a future revision" in details:
        raise FutureRevision("the metadata has not reached that revision") from None
    if "requested lease not found" in details:
        raise LeaseExpired("the lease has expired") from None


def _cause(error: Any) -> str:
    details: str = error.details() or error.code().name
    return next((cause for sign, cause in _CONNECT_FAULTS if re.search(sign, details)), details)
