"""What racing writers were told, and the check that each key's history is one chain of versions."""

import itertools
from collections import defaultdict

from tests.simulator.world import check
from tierlog import NO_EVENTS


class Chains:
    """An event's value names its append, the version that this expected, and its place in it."""

    def __init__(self):
        self.conflicts = 0
        self.latest = defaultdict(lambda: NO_EVENTS)
        """Each key's highest version that anybody has been told."""
        self._stored = defaultdict(dict)
        self._refused = set()
        self._numbers = itertools.count()

    @property
    def stored(self):
        return sum(map(len, self._stored.values()))

    def values(self, expected, count):
        """`expected` is None for a plain write."""
        number = next(self._numbers)
        return [f"{number} {expected} {place} {count}".encode() for place in range(count)]

    def was_stored(self, key, values, version):
        for offset, value in enumerate(values, version + 1 - len(values)):
            check(self._stored[key].setdefault(offset, value) == value, f"{offset} is given twice")
        self.latest[key] = max(self.latest[key], version)

    def was_refused(self, values, expected, current, latest_before):
        check(current != expected, f"a conflict reports the expected version {current}")
        check(current >= latest_before, f"a conflict reports {current}, after {latest_before}")
        self._refused.update(values)
        self.conflicts += 1

    def check_history(self, key, records, latest_before):
        """Returns the version that it ends at."""
        version, rest = NO_EVENTS, iter(records)
        for first in rest:
            number, expected, _, count = first.value.decode().split()
            check(expected in ("None", str(version)), f"{first} follows version {version}")
            events = [first, *itertools.islice(rest, int(count) - 1)]
            whole = [
                (first.offset + place, key, f"{number} {expected} {place} {count}".encode())
                for place in range(int(count))
            ]
            check([(e.offset, e.key, e.value) for e in events] == whole, f"{events} is no append")
            check(first.value not in self._refused, f"{first} was refused, and is stored")
            version = events[-1].offset
        check(version >= latest_before, f"{key} ends at {version}, before {latest_before}")
        found = {record.offset: record.value for record in records}
        check(len(set(found.values())) == len(records), f"{key} has an event twice")
        told = {item for item in self._stored[key].items() if item[0] <= version}
        check(told <= found.items(), lambda: f"{key} lacks {sorted(told - found.items())}")
        self.latest[key] = max(self.latest[key], version)
        return version
