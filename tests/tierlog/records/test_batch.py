import pytest
from kafka.record.default_records import DefaultRecordBatch

from tierlog.records.batch import is_commit, marker_batch, read_header
from tierlog.records.plain import decode_batches


@pytest.mark.parametrize("commit", [False, True])
def test_another_client_understands_a_marker(commit):
    marker = marker_batch(7, 2, commit, 1234)
    theirs = DefaultRecordBatch(marker)
    assert theirs.validate_crc() and theirs.is_control_batch and theirs.is_transactional
    assert (theirs.producer_id, theirs.producer_epoch) == (7, 2)
    [record] = theirs
    assert (record.commit, record.timestamp) == (commit, 1234)
    assert is_commit(marker) == commit
    assert read_header(marker).span == 1
    assert decode_batches(marker) == []
