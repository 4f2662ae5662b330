"""What a bookie knows about itself: its identity, its boot, its files and its damage.

    checksum u32 | length u32 | JSON

The state is kept twice and overwritten in place, one copy after the other. So it outlives a crash
or a flipped byte, and a full disk can still record the deletions that will free it.
"""

import struct
from typing import Annotated, Generic, TypeVar

import msgspec
from msgspec.structs import replace

from bookies.journal.disk import BLOCK_BYTES, Disk, read_unless_bad
from tierlog import formats
from tierlog.records.entry import checksum

COPIES = ("state-a", "state-b")
_HEADER = struct.Struct(">II")


class JournalFile(msgspec.Struct, frozen=True, array_like=True):
    number: int
    boot: int
    sealed_bytes: int | None
    """None for the file that is being written."""


class State(formats.Stored, frozen=True, kw_only=True):
    bookie: str
    cluster: str
    sequence: int = 0
    boot: int = 0
    next_file: int = 1
    files: tuple[JournalFile, ...] = ()
    torn_through: int = 0
    """This boot, and maybe earlier ones, ended in a write that cannot be read."""
    corrupt_through: int = 0
    """What was synced in this boot or an earlier one has been found damaged."""
    reusable_from: Annotated[int, formats.Since(2)] = 0
    """The first journal file of format 2, or 0."""
    salt: Annotated[int, formats.Since(2)] = 0
    """A secret, from which those files take their magic."""


class SavedGeneration(formats.Stored, frozen=True, kw_only=True):
    cluster: str
    number: int
    floor: int
    """What etcd must hold at least. It is `number`, unless the last run was halted."""
    sequence: int = 0


class SavedPeers(formats.Stored, frozen=True, kw_only=True):
    cluster: str
    peers: dict[str, bool]
    """Every bookie that the cluster has had, and whether it was declared lost."""
    least_quorum: int = 0
    """0 if it is not known."""
    sequence: int = 0


Kept = TypeVar("Kept", State, SavedGeneration, SavedPeers)


class TwinFile(Generic[Kept]):
    def __init__(self, disk: Disk, kind: type[Kept], names: tuple[str, str]) -> None:
        self._disk = disk
        self._kind: type[Kept] = kind
        self._order = list(names)
        """The worse copy comes first, so that the better one is never the one at risk."""
        self._sequence = 0

    def load(self) -> Kept | None:
        sizes = self._disk.sizes()
        found = {name: self._read(name, sizes[name]) for name in self._order if name in sizes}
        self._order.sort(key=lambda name: state.sequence if (state := found.get(name)) else -1)
        best = found.get(self._order[-1])
        self._sequence = best.sequence if best else 0
        return best

    def save(self, state: Kept) -> None:
        self._sequence += 1
        body = formats.encode(replace(state, sequence=self._sequence))
        # The spare block lets the next state be a little longer without needing new space.
        parts = [_HEADER.pack(checksum(body), len(body)), body, bytes(BLOCK_BYTES)]
        for _ in range(len(self._order)):
            file = self._disk.open(self._order[0])
            try:
                file.write(0, parts)
                file.sync()
            finally:
                file.close()
            self._order.reverse()

    def _read(self, name: str, size: int) -> Kept | None:
        self._disk.settle(name)
        data = read_unless_bad(self._disk, name, 0, size) or b""
        if len(data) < _HEADER.size:
            return None
        expected, length = _HEADER.unpack_from(data)
        body = data[_HEADER.size : _HEADER.size + length]
        if not body or checksum(body) != expected:
            return None
        return formats.decode(body, self._kind, f"the bookie's file {name}")


class StateFile(TwinFile[State]):
    def __init__(self, disk: Disk) -> None:
        super().__init__(disk, State, COPIES)
