"""The memory that one connection's requests take, from their first byte to their answer."""

import asyncio
import contextlib
from collections.abc import Callable

from brokers.memory.budget import MemoryBudget
from brokers.memory.pool import FREE_BYTES, NoRoom, Reservation
from tierlog.runtime.network import Link
from tierlog.runtime.tasks import Tasks

FRAME_OBJECT_BYTES = 256
"""What even an empty frame takes."""
_ITEMS_BYTES_FREE = 4 * FREE_BYTES
"""A heartbeat or a commit never waits."""
_DECODED_BYTES_PER_SECOND = 50 << 20
_LINGER_SECONDS_MIN = 0.25


class Intake:
    """`changed` is called when a wait has ended well, and `refuse` when the connection must end."""

    def __init__(
        self,
        budget: MemoryBudget,
        tasks: Tasks,
        link: Link,
        changed: Callable[[], None],
        refuse: Callable[[str], None],
    ) -> None:
        self._budget = budget
        self._tasks = tasks
        self._link = link
        self._changed = changed
        self._refuse = refuse
        self._namespace = ""
        self._requests, self._upload, self._decoded = (budget.for_request("") for _ in range(3))
        self.unsettled_bytes = 0
        """What requests took or gave back in this turn of the loop, until `settle`."""
        self.awaits_decoding = False
        self.unfinished_messages = 0
        """That come in several frames, and have their memory. Only more frames can free it."""
        self._reading_upload = False
        self._awaiting_room = False
        self._waits: dict[Reservation, asyncio.Task[None]] = {}

    def charge_to(self, namespace: str) -> None:
        self._namespace = namespace
        for memory in (self._requests, self._upload, self._decoded):
            memory.move_to(self._budget.for_request(namespace).account)

    def settle(self) -> None:
        if size_bytes := self.unsettled_bytes:
            self.unsettled_bytes = 0
            self._requests.resize(self._requests.size_bytes + size_bytes)

    def hold(self, size_bytes: int) -> None:
        """For what outlives its request. A negative size gives it back."""
        self._requests.add(size_bytes)

    def arrived(self) -> bool:
        """False if the tenant has no room for them. Short frames come whole, and cannot wait."""
        reserved = self._reading_upload
        if reserved or self._waits or self._upload.size_bytes:
            self.drop_upload()
        self.settle()
        return reserved or not self._budget.is_far_over(self._requests)

    def finished_slowly(self, size_bytes: int) -> None:
        """Many items also take the event loop's time. Keeping their memory for about as long
        again makes the tenant's next such request wait, and lets the others have their turn."""
        seconds = size_bytes / _DECODED_BYTES_PER_SECOND
        if seconds < _LINGER_SECONDS_MIN:
            self.unsettled_bytes -= size_bytes
        else:
            asyncio.get_running_loop().call_later(seconds, self._requests.add, -size_bytes)

    @property
    def decoding_room_bytes(self) -> int:
        self.settle()
        room_bytes = self._budget.room_bytes(self._requests.account)
        return max(self._decoded.size_bytes, room_bytes, _ITEMS_BYTES_FREE)

    def reserve_for_decoding(self, size_bytes: int) -> bool:
        """If False, `changed` follows."""
        self.awaits_decoding = not self._reserve(self._decoded, size_bytes)
        return not self.awaits_decoding

    def count_decoded(self, size_bytes: int) -> None:
        self._decoded.release()
        self._requests.add(size_bytes)

    def writes_began(self) -> None:
        """A producer is not read further while the broker, or its tenant, has no room."""
        self.settle()
        full = self._budget.exhausted or self._budget.room_bytes(self._requests.account) < 0
        if full and not self._awaiting_room:
            self._awaiting_room = True
            self._tasks.spawn(self._await_room())

    def may_read(self, wanted: bool) -> bool:
        """The rest of a frame is read only once there is room for all of it."""
        wanted = wanted and (self.unfinished_messages > 0 or not self._awaiting_room)
        frame, upload = self._link.unfinished, self._upload
        if frame is None or self._reading_upload:
            return wanted
        if upload in self._waits:
            return False
        if wanted and self.unfinished_messages:
            upload.resize(frame.size_bytes)
        if upload.size_bytes < frame.size_bytes:
            upload.resize(0 if wanted else frame.arrived_bytes)
            if not (wanted and self._reserve(upload, frame.size_bytes, frame.arrived_bytes)):
                return False
        self._reading_upload = True
        upload.watch(self._arrived_bytes, self._evict)
        return wanted

    def drop_upload(self) -> None:
        self._reading_upload = False
        self._drop(self._upload)

    def drop_decoded(self) -> None:
        self.awaits_decoding = False
        self._drop(self._decoded)

    def _drop(self, memory: Reservation) -> None:
        if wait := self._waits.pop(memory, None):
            wait.cancel()
        memory.release()

    def _reserve(self, memory: Reservation, size_bytes: int, buffered_bytes: int = 0) -> bool:
        async def wait() -> None:
            try:
                await memory.grow(size_bytes, buffered_bytes=buffered_bytes)
            except NoRoom as error:
                del self._waits[memory]
                self._refuse(str(error))
            else:
                del self._waits[memory]
                self.awaits_decoding = self._decoded in self._waits
                self._changed()

        if memory.try_grow(size_bytes):
            return True
        self._waits[memory] = self._tasks.spawn(wait())
        return False

    async def _await_room(self) -> None:
        with contextlib.suppress(NoRoom), self._budget.for_request(self._namespace) as memory:
            await memory.room()
        await self._budget.room()
        self._awaiting_room = False
        self._changed()

    def _arrived_bytes(self) -> int:
        return frame.arrived_bytes if (frame := self._link.unfinished) else 0

    def _evict(self) -> None:
        self._refuse("it is slow to send a request, and the broker needs the memory")
