from tests.offloader.backup.test_restore import new_rig  # noqa: F401
from tests.offloader.conftest import bare_rig, rig, store_url  # noqa: F401
