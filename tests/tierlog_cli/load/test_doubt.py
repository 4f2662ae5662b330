"""Looking for a batch in what is left of a partition."""

import pytest

from tierlog.api.messages import StoredRecord
from tierlog_cli.input.records import InputRecord
from tierlog_cli.load.doubt import is_among


@pytest.mark.parametrize(
    ("partition", "verdict"),
    [
        ("xabcx", True),
        ("..xabc", True),
        ("", False),
        ("abxc", False),
        ("x..x.", False),
        ("x...x", None),
        ("x...", None),
        ("xa.c", None),
    ],
)
def test_it_is_missing_only_if_no_gap_can_have_held_it(partition, verdict):
    batch = [InputRecord(1, None, value.encode()) for value in "abc"]
    pages = [
        [StoredRecord(partition=0, offset=at, timestamp_ms=0, key=None, value=value, headers=[])]
        for at, value in enumerate(partition)
        if value != "."
    ]
    assert is_among(batch, pages, range(len(partition))) is verdict
