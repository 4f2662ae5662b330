"""Golden bytes of what guards the store and the time. An older release ignores all of it."""

import pytest

from metadata.cluster.clock import SavedTime
from metadata.cluster.store_location import Place, Stamp
from metadata.topics.manifest_summaries import Summary
from tierlog import formats
from tierlog.cold.progress import Progress
from tierlog.cold.reached import Reached

GOLDEN = [
    (SavedTime(time_ms=5, confirmations=1), b'{"format":1,"time_ms":5,"confirmations":1}'),
    (
        Place(locations=("/cold",), issued=3, stored=2, wanted=1),
        b'{"format":1,"locations":["/cold"],"issued":3,"stored":2,"wanted":1}',
    ),
    (
        Stamp(cluster_id="c", restores=1, serial=2),
        b'{"format":1,"cluster_id":"c","restores":1,"serial":2}',
    ),
    (
        Summary(
            version=1,
            tag="t",
            end_offset=2,
            rows=3,
            names_crc32c=4,
            reached_offset=5,
            copy_crc32c=6,
        ),
        b'{"format":1,"version":1,"tag":"t","end_offset":2,"rows":3,"names_crc32c":4,'
        b'"reached_offset":5,"copy_crc32c":6}',
    ),
    (
        Progress(
            cluster_id="c", as_of_ms=1, names_revision=2, hot={}, reached={"t": {3: Reached(4, 5)}}
        ),
        b'{"format":1,"cluster_id":"c","as_of_ms":1,"names_revision":2,"hot":{},'
        b'"reached":{"t":{"3":[4,5]}}}',
    ),
]


@pytest.mark.parametrize(("record", "data"), GOLDEN)
def test_a_record_keeps_its_bytes(record, data):
    assert formats.encode(record) == data
    assert formats.decode(data, type(record), "golden") == record
