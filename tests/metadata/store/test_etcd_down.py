import asyncio
import gc
import socket

import pytest

from metadata.store import etcd_members
from metadata.store.etcd import EtcdStore
from tierlog.errors import Unavailable
from tierlog.runtime.system import system_runtime


async def test_refreshes_that_fail_leave_no_task_behind(monkeypatch):
    monkeypatch.setattr(etcd_members, "CALL_SECONDS_MAX", 0.005)
    monkeypatch.setattr(etcd_members, "_RETRY_SECONDS", 0)
    complaints = []
    asyncio.get_running_loop().set_exception_handler(lambda _, about: complaints.append(about))
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        store = EtcdStore(system_runtime(), [f"127.0.0.1:{bound.getsockname()[1]}"])
        for _ in range(150):
            with pytest.raises(Unavailable):
                await store.refresh_lease(1)
        await store.close()
    gc.collect()
    assert complaints == []
