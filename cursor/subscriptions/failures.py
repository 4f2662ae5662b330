"""How often each message has been delivered in vain, and why it was the last time."""

from collections.abc import Iterator

from pyroaring import BitMap64

REASONS_MAX = 1000
"""Different texts in one cursor. The one that was given longest ago makes room."""
FAILED_JOINTLY = "it failed with other messages, for a reason that was not kept"


class Failures:
    def __init__(self) -> None:
        self.by_times: dict[int, BitMap64] = {}
        self._by_reason: dict[str, BitMap64] = {}
        self.explained = BitMap64()
        self.joint = BitMap64()
        """Those whose reason was given for several messages, and so may quote any of them."""

    def of(self, offset: int) -> int:
        return next((times for times, some in self.by_times.items() if offset in some), 0)

    def reason(self, offset: int) -> str:
        if offset not in self.explained:
            return ""
        return next(text for text, some in reversed(self._by_reason.items()) if offset in some)

    def lasting_reason(self, offset: int) -> str:
        """What may be stored with the message, where only its own key's erasure looks."""
        return FAILED_JOINTLY if offset in self.joint else self.reason(offset)

    def split(self, offsets: BitMap64) -> list[tuple[int, BitMap64]]:
        """The offsets, grouped by their count."""
        groups = [(times, offsets & some) for times, some in self.by_times.items()]
        groups.append((0, offsets.difference(*self.by_times.values())))
        return [(times, some) for times, some in groups if some]

    def groups(self) -> Iterator[tuple[int, str, BitMap64]]:
        """All, by count and reason. Given to `set` in this order, they make the same again."""
        for times, some in self.by_times.items():
            yield times, "", some - self.explained
        for reason, explained in self._by_reason.items():
            for times, some in self.split(explained):
                yield times, reason, some

    def set(self, offsets: BitMap64, times: int, reason: str = "", is_joint: bool = False) -> None:
        self.forget(offsets)
        self.by_times.setdefault(times, BitMap64()).update(offsets)
        if reason:
            self._by_reason[reason] = self._by_reason.pop(reason, BitMap64()) | offsets
            self.explained |= offsets
            if is_joint:
                self.joint |= offsets
        if len(self._by_reason) > REASONS_MAX:
            oldest = self._by_reason.pop(next(iter(self._by_reason)))
            self.explained -= oldest
            self.joint -= oldest

    def forget_joint_reasons(self) -> None:
        for times, some in self.split(self.joint):
            self.set(some, times, FAILED_JOINTLY)

    def below(self, floor: int) -> BitMap64:
        found = BitMap64().union(*(some for some in self.by_times.values() if some.min() < floor))
        if found and found.max() >= floor:
            found.remove_range(floor, found.max() + 1)
        return found

    def forget(self, offsets: BitMap64) -> None:
        for times, some in list(self.by_times.items()):
            some -= offsets
            if not some:
                del self.by_times[times]
        self.forget_reasons(offsets)

    def forget_reasons(self, offsets: BitMap64) -> None:
        if self.explained.intersect(offsets):
            self.explained -= offsets
            self.joint -= offsets
            for reason in [
                text for text, some in self._by_reason.items() if some.intersect(offsets)
            ]:
                self._by_reason[reason] -= offsets
                if not self._by_reason[reason]:
                    del self._by_reason[reason]
