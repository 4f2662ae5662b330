import pytest

from metadata import jobs
from tests.offloader.rig import Rig
from tierlog.cold import recent
from tierlog.cold.objects import open_backend


@pytest.fixture
def store_url(request, tmp_path):
    """A folder, or what the test's parameter names."""
    on_s3 = getattr(request, "param", "folder") == "s3"
    return request.getfixturevalue("s3") if on_s3 else str(tmp_path / "cold")


@pytest.fixture
async def bare_rig(tmp_path, store_url, monkeypatch):
    """Nothing runs yet."""
    monkeypatch.setattr(recent, "TRUSTED_SECONDS", 0)
    monkeypatch.setattr(jobs, "TRUSTED_SECONDS", 0)
    rig = Rig(tmp_path, open_backend(store_url))
    yield rig
    await rig.stop()
    await rig.store.close()


@pytest.fixture
async def rig(bare_rig):
    await bare_rig.start()
    await bare_rig.start_offloader()
    return bare_rig
