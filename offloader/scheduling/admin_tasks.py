"""The offloader's work for the admins: the copy of the tenancy, the audit log, and namespaces."""

from collections.abc import Callable

from metadata.store.watch_cache import WatchCache
from metadata.tenancy.audit import AUDIT
from metadata.tenancy.tenants import SCOPES, TENANCY
from offloader.agenda import Agenda
from offloader.backup.audit_archiving import archive_audit
from offloader.backup.tenancy_copy import copy_tenancy
from offloader.context import Context
from offloader.deletion.namespace_removal import remove_namespace
from tierlog.runtime.tasks import Tasks, gather

_COPY = "copy of the tenants and users"
_ARCHIVE = "archive of the audit log"
_GATHER_MS = 1000
"""So that a burst of entries makes one object."""
_RECHECK_MS = 300_000
"""For a copy that somebody has damaged or deleted."""


class AdminTasks:
    def __init__(self, context: Context, mine: Callable[[str], bool]) -> None:
        self._context = context
        clock, store = context.runtime.clock, context.store
        self.copies = Agenda[str](clock, self._copy, mine, str, 1)
        self.archive = Agenda[str](clock, lambda _: archive_audit(context), mine, str, 1)
        self.removals = Agenda[str](
            clock,
            lambda namespace: remove_namespace(context, namespace),
            mine,
            "deletion of namespace {}".format,
            1,
        )
        self._tenancy = WatchCache(
            store, TENANCY, lambda item: item.revision, self._tenancy_changed
        )
        self._audit = WatchCache(store, AUDIT, lambda item: item.revision, self._audit_changed)

    async def start(self, tasks: Tasks) -> None:
        await gather([self._tenancy.start(tasks), self._audit.start(tasks)])

    def plan_all(self) -> None:
        self.copies.want(_COPY)
        self.archive.want(_ARCHIVE)
        for name, revision in self._tenancy.values.items():
            self._tenancy_changed(name, None, revision)

    def _tenancy_changed(self, name: str, old: int | None, new: int | None) -> None:
        self.copies.want(_COPY)
        key = TENANCY + name
        if new and key.startswith(SCOPES) and "/" in (scope := key.removeprefix(SCOPES)):
            self.removals.want(scope)

    def _audit_changed(self, name: str, old: int | None, new: int | None) -> None:
        if new:
            self.archive.want(_ARCHIVE, self._context.now_ms() + _GATHER_MS)

    async def _copy(self, _: str) -> int:
        await copy_tenancy(self._context)
        return self._context.now_ms() + _RECHECK_MS
