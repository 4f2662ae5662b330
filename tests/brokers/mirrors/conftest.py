from tests.offloader.conftest import bare_rig, rig, store_url  # noqa: F401
