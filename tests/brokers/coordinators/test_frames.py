"""Stored bytes. A later release must read exactly these."""

import pytest

from brokers.groups.seeds import GROUP_FRAMES
from brokers.state.frames import FRAME_BYTES, encode_frames
from brokers.transactions.machine import (
    Expired,
    Phase,
    Producer,
    Target,
    Transaction,
    TransactionKey,
)
from brokers.transactions.shard import TRANSACTION_FRAMES
from cursor.groups import changes
from metadata.topics.coordinator_logs import GROUP_LOGS, TRANSACTION_LOGS, log_of, log_of_producer
from tierlog.errors import Corrupt, NewerFormat

GROUP = changes.GroupKey("a/b", "g")
POSITIONS = (changes.CommittedOffset("t", "id", 1, 2, 3, "note", 4),)
PROFILE = changes.Profile(
    instance_id="i",
    client_id="c",
    client_host="h",
    session_timeout_ms=5,
    rebalance_timeout_ms=6,
    protocols=(("range", b"\0"),),
)
ROSTER = changes.Roster(
    generation=7,
    protocol_type="consumer",
    protocol="range",
    seats=(changes.Seat("m", PROFILE, b"\1"),),
    settled_ms=8,
)
GROUP_CHANGES = [
    changes.Settled(GROUP, ROSTER),
    changes.Committed(GROUP, POSITIONS),
    changes.Forgotten(GROUP, (changes.Slot("t", 1),)),
    changes.Staged(GROUP, 9, 10, POSITIONS),
    changes.Unstaged(GROUP, 9),
    changes.Deleted(GROUP),
]
GROUP_FRAME = (
    b'{"format":1,"changes":[{"type":"settled","group":["a/b","g"],"roster":{"generation":7,'
    b'"protocol_type":"consumer","protocol":"range","seats":[{"member_id":"m","profile":{'
    b'"instance_id":"i","client_id":"c","client_host":"h","session_timeout_ms":5,'
    b'"rebalance_timeout_ms":6,"protocols":[["range","AA=="]]},"assignment":"AQ=="}],'
    b'"settled_ms":8}},'
    b'{"type":"committed","group":["a/b","g"],"positions":[["t","id",1,2,3,"note",4]]},'
    b'{"type":"forgotten","group":["a/b","g"],"slots":[["t",1]]},'
    b'{"type":"staged","group":["a/b","g"],"producer_id":9,"producer_epoch":10,'
    b'"positions":[["t","id",1,2,3,"note",4]]},'
    b'{"type":"unstaged","group":["a/b","g"],"producer_id":9},'
    b'{"type":"deleted","group":["a/b","g"]}]}'
)
TENURE = changes.Tenure(
    member_id="m",
    profile=PROFILE,
    interest=changes.Interest(
        topics=("t",), pattern="u.*", matched=("u",), assignor="range", rack_id="r"
    ),
    epoch=2,
    previous_epoch=1,
    away=True,
    assigned=(changes.Holding("t", "id", 1, (0, 1)),),
    revoking=(changes.Holding("t", "id", 2, (3,)),),
)
CONSUMER_CHANGES = [
    changes.Reconciled(GROUP, 3, 4, (TENURE,), ("n",)),
    changes.Configured(GROUP, {"name": "value"}),
    changes.Settled(GROUP, changes.Roster(provisional=True)),
]
CONSUMER_FRAME = (
    b'{"format":1,"changes":[{"type":"reconciled","group":["a/b","g"],"epoch":3,"changed_ms":4,'
    b'"members":[{"member_id":"m","profile":{"instance_id":"i","client_id":"c","client_host":"h",'
    b'"session_timeout_ms":5,"rebalance_timeout_ms":6,"protocols":[["range","AA=="]]},'
    b'"interest":{"topics":["t"],"pattern":"u.*","matched":["u"],"assignor":"range","rack_id":"r"},'
    b'"epoch":2,"previous_epoch":1,"away":true,"assigned":[["t","id",1,[0,1]]],'
    b'"revoking":[["t","id",2,[3]]]}],"gone":["n"]},'
    b'{"type":"configured","group":["a/b","g"],"settings":{"name":"value"}},'
    b'{"type":"settled","group":["a/b","g"],"roster":{"generation":0,"protocol_type":"",'
    b'"protocol":"","seats":[],"settled_ms":0,"provisional":true}}]}'
)
SHARER = changes.Sharer(
    member_id="m",
    epoch=2,
    previous_epoch=1,
    client_id="c",
    client_host="h",
    rack_id=None,
    topics=("t",),
    assigned=(changes.Shape("t", "id", 3),),
)
SHARE_CHANGES = [changes.Shared(GROUP, 2, (SHARER,), ("n",), {"id": "t"})]
SHARE_FRAME = (
    b'{"format":1,"changes":[{"type":"shared","group":["a/b","g"],"epoch":2,"members":[{'
    b'"member_id":"m","epoch":2,"previous_epoch":1,"client_id":"c","client_host":"h",'
    b'"rack_id":null,"topics":["t"],"assigned":[["t","id",3]]}],"gone":["n"],"topics":{"id":"t"}}]}'
)
KEY = TransactionKey("a/b", "w")
TRANSACTION_CHANGES = [
    Transaction(
        key=KEY,
        producer=Producer(1, 2),
        timeout_ms=3,
        changed_ms=4,
        phase=Phase.COMMITTING,
        targets=(Target("a/b", "t", "id", 5), Target("a/b", "g")),
        began_ms=6,
        renewed=Producer(1, 1),
    ),
    Expired(KEY),
]
TRANSACTION_FRAME = (
    b'{"format":1,"changes":[{"type":"transaction","key":["a/b","w"],"producer":[1,2],'
    b'"timeout_ms":3,"changed_ms":4,"phase":"PrepareCommit",'
    b'"targets":[["a/b","t","id",5],["a/b","g","",0]],"began_ms":6,"renewed":[1,1]},'
    b'{"type":"expired","key":["a/b","w"]}]}'
)


@pytest.mark.parametrize(
    ("reader", "stored", "frame"),
    [
        (GROUP_FRAMES, GROUP_CHANGES, GROUP_FRAME),
        (GROUP_FRAMES, CONSUMER_CHANGES, CONSUMER_FRAME),
        (GROUP_FRAMES, SHARE_CHANGES, SHARE_FRAME),
        (TRANSACTION_FRAMES, TRANSACTION_CHANGES, TRANSACTION_FRAME),
    ],
    ids=["groups", "consumer groups", "share groups", "transactions"],
)
def test_golden_bytes(reader, stored, frame):
    assert list(encode_frames(stored)) == [frame]
    assert reader.read_frame(frame, "log") == stored
    with pytest.raises(NewerFormat, match="log has format version 3"):
        reader.read_frame(frame.replace(b'"format":1', b'"format":3'), "log")
    with pytest.raises(Corrupt, match="log is damaged"):
        reader.read_frame(frame.replace(b'"type":"', b'"type":"x'), "log")


def test_names_keep_their_logs():
    assert (GROUP_LOGS.id, TRANSACTION_LOGS.id) == ("internal-groups", "internal-transactions")
    assert [log_of("public/default", name) for name in ["a", "orders", "größe"]] == [11, 10, 4]
    assert log_of_producer(2**40 + 21) == 5


def test_many_changes_are_split_between_frames_in_order():
    stored = [changes.Unstaged(GROUP, n) for n in range(10_000)]
    frames = list(encode_frames(stored))
    assert len(frames) > 1
    assert max(map(len, frames)) < FRAME_BYTES * 1.1
    assert [each for frame in frames for each in GROUP_FRAMES.read_frame(frame, "log")] == stored
