"""Safety rules, each with the edit to the production source that takes it out."""

import contextlib
import inspect
import textwrap
from typing import NamedTuple

from bookies import recovery
from bookies.journal import Journal
from bookies.service import Service
from brokers.log import takeover
from brokers.log.partition import Partition
from brokers.log.roller import Roller
from metadata.partitions import load_partition, swap_partition
from offloader import sweep
from offloader.editor import Editor


class Mutant(NamedTuple):
    scenario: str
    function: object
    old: str
    new: str


async def swap_whatever_the_epoch(tenure, change):
    """Write the owner's own view of the record over whatever is there now."""
    new = change(tenure.record)
    while not (
        swapped := await swap_partition(
            tenure._store,
            tenure.partition,
            await load_partition(tenure._store, tenure.partition),
            new,
        )
    ):
        pass
    tenure.observe(*swapped)


_BLIND_SWAP = f"__import__('sys').modules[{__name__!r}].swap_whatever_the_epoch"

MUTANTS = {
    "raise-in-sweep": Mutant(
        "cold", sweep.sweep, "await raise_version(context, partition, old)", "old.document"
    ),
    "sweep-counter": Mutant("cold", Editor.commit, "self.manifest.sweeps != self._sweeps", "False"),
    "fence": Mutant(
        "log", Service._append, "epoch < self._fences.get(segment.partition, 0)", "False"
    ),
    "boot-number": Mutant(
        "log", Service._append, "request.boot != self._journal.state.boot", "False"
    ),
    "answer-quorum": Mutant("log", recovery.can_choose, "count - segment.ack_quorum + 1", "1"),
    "doubt-after-damage": Mutant("log", recovery.can_choose, "answer.doubt == Doubt.NONE", "True"),
    "write-back": Mutant(
        "log",
        recovery.recover,
        "await _write_back(pool, partition, closed, present)",
        "tuple(r for r in closed.replicas if answers[r.bookie].end_offset == longest.end_offset)",
    ),
    "sync-before-acknowledging": Mutant(
        "log", Journal._write_and_sync, "self._file.sync()", "pass"
    ),
    "epoch-in-roll": Mutant(
        "log", Roller._resolve, "self._tenure.update(", f"{_BLIND_SWAP}(self._tenure, "
    ),
    "epoch-in-takeover": Mutant(
        "log",
        takeover.close_open_segment,
        "tenure.update(roll.apply)",
        f"{_BLIND_SWAP}(tenure, roll.apply)",
    ),
    "confirmed-end": Mutant(
        "log", Partition.confirmed_offsets, "writer is None or not await writer.confirm()", "False"
    ),
}


@contextlib.contextmanager
def without(rule):
    _, function, old, new = MUTANTS[rule]
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, f"{function.__qualname__} no longer has {old!r} once"
    edited = {}
    exec(source.replace(old, new), function.__globals__, edited)
    original, function.__code__ = function.__code__, edited[function.__name__].__code__
    try:
        yield
    finally:
        function.__code__ = original
