import contextlib

import pytest

from bookies.journal.disk import FolderDisk


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(FolderDisk(tmp_path)) as disk:
        yield disk
