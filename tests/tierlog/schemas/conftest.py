import pytest

from tests.tierlog.schemas.samples import Typed


@pytest.fixture
def typed():
    return Typed()
