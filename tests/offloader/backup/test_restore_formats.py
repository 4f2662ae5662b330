"""Golden bytes of what is stored for a restore. Add to them, and never change them."""

import pytest

from bookies.journal.state import SavedPeers
from metadata.cluster.restores import LeastQuorum, Restore
from metadata.jobs.erasure_copies import ErasureCopy
from metadata.jobs.erasures import Erasure
from offloader.backup.restore.plan import Plan
from tierlog import formats
from tierlog.cold.transactions import Commit, Span, TransactionSpans
from tierlog.records.entry import Committed

GOLDEN = [
    (
        TransactionSpans(
            cluster_id="c",
            spans=(Span(7, 1, 3, 9),),
            commits=(Commit(7, 3, 1, 10, 2),),
            whole_before_ms=5,
        ),
        (
            b'{"format":1,"cluster_id":"c","spans":[[7,1,3,9]],"commits":[[7,3,1,10,2]],"whole'
            b'_before_ms":5}'
        ),
    ),
    (
        Plan(lost_cluster_id="c", began_ms=9, bookies=("a",), missing_bookies=("b",), certain=True),
        (
            b'{"format":1,"lost_cluster_id":"c","began_ms":9,"bookies":["a"],"missing_bookies"'
            b':["b"],"certain":true}'
        ),
    ),
    (
        SavedPeers(cluster="c", peers={"a": False, "b": True}, least_quorum=2, sequence=1),
        (b'{"format":1,"cluster":"c","peers":{"a":false,"b":true},"least_quorum":2,"sequence":1}'),
    ),
    (
        Restore(done=True, lost_cluster_id="c", bookies=("a",)),
        (b'{"format":1,"done":true,"lost_cluster_id":"c","bookies":["a"]}'),
    ),
    (LeastQuorum(bookies=2), (b'{"format":1,"bookies":2}')),
    (
        ErasureCopy(
            erasure=Erasure(
                namespace="t/n", topic="x", last_offset=4, end_offset=6, requested_ms=9
            ),
            offsets=(1, 4),
        ),
        (
            b'{"format":1,"erasure":{"format":1,"namespace":"t/n","topic":"x","last_offset":4,'
            b'"end_offset":6,"requested_ms":9,"stage":"bucket","mark_revision":0,"problem":"",'
            b'"ended_ms":null},"offsets":[1,4]}'
        ),
    ),
]


@pytest.mark.parametrize(("record", "data"), GOLDEN, ids=lambda each: type(each).__name__)
def test_a_stored_record_opens_whole(record, data):
    assert formats.decode(data, type(record), "golden bytes") == record


def test_the_note_of_a_commit_marker_opens_whole():
    assert Committed.from_note(bytes.fromhex("0000000000000001000000000000000a00000002")) == (
        1,
        10,
        2,
    )
