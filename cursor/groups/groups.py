"""The groups of one coordinator log, and how they are stored and replayed."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from cursor.by_tenant import ByTenant
from cursor.groups import errors
from cursor.groups.assignors import Shape
from cursor.groups.changes import (
    Change,
    Configured,
    Deleted,
    GroupKey,
    Reconciled,
    Settled,
    Shared,
)
from cursor.groups.group import Group, check_group_id
from cursor.groups.members import ID_CHARS_MAX, Caller, Now
from cursor.groups.settings import changed
from cursor.groups.shares import ShareGroup, check_share_group_id

GROUPS_MAX = 50_000
"""Of one tenant in one log."""


class Groups:
    def __init__(
        self,
        store: Callable[[Change], None],
        find: Callable[[str, str], Shape | None] = lambda namespace, topic: None,
    ) -> None:
        self.by_key: ByTenant[GroupKey, Group] = ByTenant()
        self._find = find
        self._store = store

    def find(self, key: GroupKey) -> Group:
        if group := self.by_key.get(key):
            return group
        raise errors.UnknownGroup(f"there is no group {key.name[:ID_CHARS_MAX]!r}")

    def of_member(self, key: GroupKey) -> Group:
        check_group_id(key.name)
        if (group := self.by_key.get(key)) and not group.share:
            return group
        raise errors.UnknownMember("the group has no such member")

    def find_share(self, key: GroupKey) -> ShareGroup:
        if (group := self.by_key.get(key)) and group.share:
            return group.share
        raise errors.UnknownGroup(f"there is no share group {key.name[:ID_CHARS_MAX]!r}")

    def ensure_share(self, key: GroupKey, now: Now) -> ShareGroup:
        check_share_group_id(key.name)
        group = self._ensure_any(key, now)
        return group.share or group.become_share_group(now)

    def ensure(self, key: GroupKey, now: Now) -> Group:
        if (group := self._ensure_any(key, now)).share:
            raise errors.WrongGroupType(f"group {key.name!r} is a share group")
        return group

    def _ensure_any(self, key: GroupKey, now: Now) -> Group:
        if key not in self.by_key:
            check_group_id(key.name)
            if self.by_key.count_beside(key) >= GROUPS_MAX:
                raise errors.GroupFull(
                    f"a coordinator holds at most {GROUPS_MAX} groups of a tenant"
                )
            self.by_key[key] = self._new(key, now)
        return self.by_key[key]

    def for_commit(self, key: GroupKey, caller: Caller, now: Now) -> Group:
        if caller.generation >= 0 and key not in self.by_key:
            raise errors.IllegalGeneration("the group no longer exists")
        return self.ensure(key, now)

    def settings(self, key: GroupKey) -> dict[str, str]:
        check_group_id(key.name)
        return self.by_key[key].settings if key in self.by_key else {}

    def configure(
        self, key: GroupKey, changes: Mapping[str, str | None], dry_run: bool, now: Now
    ) -> None:
        """A group may get its settings before its first member, and they keep it from expiring."""
        old = self.settings(key)
        if (new := changed(old, changes)) != old and not dry_run:
            self._ensure_any(key, now).settings = new
            self._store(Configured(key, new))

    def delete(self, key: GroupKey) -> None:
        self.find(key).check_idle()
        del self.by_key[key]
        self._store(Deleted(key))

    def expire(self, now: Now) -> None:
        for group in list(self.by_key.values()):
            group.expire(now)
            if group.unused:
                self.delete(group.key)

    def apply(self, change: Change, now: Now) -> None:
        """Replay a stored change."""
        key = change.group
        if isinstance(change, Deleted):
            self.by_key.pop(key, None)
            return
        if key not in self.by_key:
            self.by_key[key] = self._new(key, now)
        if isinstance(change, Settled):
            self.by_key[key].seat(change.roster, now)
        elif isinstance(change, Reconciled):
            self.by_key[key].replay(change, now)
        elif isinstance(change, Shared):
            self.by_key[key].replay_share(change, now)
        elif isinstance(change, Configured):
            self.by_key[key].settings = change.settings
        else:
            self.by_key[key].positions.apply(change)

    def snapshot(self) -> Iterator[Change]:
        for key, group in self.by_key.items():
            roster = group.rebalancer.roster
            yield group.reconciler.snapshot() if group.reconciler else Settled(key, roster)
            if group.settings:
                yield Configured(key, group.settings)
            yield from group.share.snapshot() if group.share else group.positions.snapshot()

    def _new(self, key: GroupKey, now: Now) -> Group:
        return Group(key, now, self._store, partial(self._find, key.namespace))
