import pytest

from metadata.jobs import requests as jobs
from tests.offloader.rig import Rig
from tests.tierlog.cold.memory import MemoryBackend
from tierlog.cold import recent
from tierlog.cold.objects import open_backend


@pytest.fixture
def store_url(request, tmp_path):
    """A folder, or what the test's parameter names."""
    kind = getattr(request, "param", "folder")
    if kind == "s3":
        return request.getfixturevalue("s3")
    return MemoryBackend.url if kind == "memory" else str(tmp_path / "cold")


@pytest.fixture
async def bare_rig(tmp_path, store_url, monkeypatch):
    """Nothing runs yet."""
    monkeypatch.setattr(recent, "TRUSTED_SECONDS", 0)
    monkeypatch.setattr(jobs, "TRUSTED_SECONDS", 0)
    in_memory = store_url == MemoryBackend.url
    rig = Rig(tmp_path, MemoryBackend() if in_memory else open_backend(store_url))
    yield rig
    await rig.stop()
    await rig.store.close()


@pytest.fixture
async def rig(bare_rig):
    await bare_rig.start()
    await bare_rig.start_offloader()
    return bare_rig
