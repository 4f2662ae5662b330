"""Reasons and redriven messages in the state machines, with no I/O."""

from random import Random

import pytest
from pyroaring import BitMap64

from brokers.state.frames import encode_frames
from brokers.subscriptions.seeds import CURSOR_FRAMES
from cursor.subscriptions.acks import FAILED_AGAIN
from cursor.subscriptions.changes import Failed, LetterLog, Redone, Redriven, pack
from cursor.subscriptions.dispatch import Dispatcher
from cursor.subscriptions.failures import REASONS_MAX
from tests.cursor.subscriptions.test_dispatch import Desk, replayed
from tierlog.records.plain import Record

DEAD = LetterLog("id", 0, "dead")


def redrive(desk, *offsets):
    first = desk.it.cursor.redriven.next_letter(DEAD)
    letters = [(offset, at) for at, offset in enumerate(offsets, first)]
    taken = desk.it.redrive(DEAD, letters, first + len(letters))
    admit(desk)
    return taken.sent


def admit(desk):
    desk.it.admit_redriven([Record(b"%d" % (n % 3), offset=n) for n in desk.it.unread_redriven])


def stored(cursor):
    failures, redriven = cursor.failures, cursor.redriven
    failed = BitMap64().union(*failures.by_times.values())
    return (
        {offset: (failures.of(offset), failures.reason(offset)) for offset in failed},
        {offset: redriven.letter(offset) for offset in redriven.offsets},
        redriven.next_letters,
    )


def test_the_oldest_reason_makes_room():
    desk = Desk("c")
    desk.add("k" * (REASONS_MAX + 1))
    for offset in desk.take("c", REASONS_MAX + 1):
        desk.it.nack("c", BitMap64([offset]), desk.now, reason=f"no {offset}")
    for cursor in (desk.it.cursor, replayed(desk.log), replayed(desk.it.cursor.snapshot())):
        assert [cursor.failures.reason(offset) for offset in (0, 1)] == ["", "no 1"]
        assert cursor.failures.of(0) == 1


def test_format_1_stores_no_reason():
    desk = Desk()
    desk.it = Dispatcher(desk.it.cursor, desk.log.append, desk.now, lambda: False)
    desk.it.attach("c", desk.now)
    desk.add("k")
    desk.take("c")
    desk.wait(10**6)
    assert [each.reason for each in desk.log if isinstance(each, Failed)] == [""]


def test_no_floor_and_no_span_covers_a_redriven_message():
    desk = Desk("c", type="exclusive")
    desk.add("abcd")
    desk.ack(0, 1)
    assert (redrive(desk, 1), desk.take("c")) == (1, [1, 2, 3])
    desk.it.ack_spans([(1, 2)])
    desk.it.ack(BitMap64([3]), 4)
    assert (desk.it.cursor.acks.floor, desk.it.backlog(4), desk.take("c")) == (4, 1, [1])
    desk.it.ack_spans([(1, 1)])
    assert desk.it.backlog(4) == 0


def test_a_letter_stands_in_for_a_message_that_a_crash_has_left_doomed():
    desk = Desk("c", max_deliveries=1, dead_letter_topic="dead")
    desk.add("a")
    desk.nack("c", *desk.take("c"))
    assert redrive(desk, 0, 0) == 1
    assert (desk.it.doomed, desk.take("c"), desk.it.cursor.failures.of(0)) == (BitMap64(), [0], 0)


@pytest.mark.parametrize("kind", ["shared", "key_shared", "exclusive"])
@pytest.mark.parametrize("seed", range(5))
def test_the_log_and_every_prefix_of_a_snapshot_give_the_same_cursor(kind, seed):
    random, desk = Random(seed), Desk("c", type=kind, max_deliveries=3, backoff_ms=0)
    for step in range(200):
        desk.add(random.choice("012"))
        held = desk.take("c", 3)
        if random.random() < 0.5:
            desk.it.nack("c", BitMap64(held), desk.now, reason=random.choice(("", "a", f"{step}")))
        else:
            desk.ack(*held, *desk.it.doomed)
        redrive(desk, random.randrange(step + 1))
    wanted, snapshot = stored(desk.it.cursor), [*desk.it.cursor.snapshot()]
    for offset, (times, reason) in wanted[0].items():
        wanted[0][offset] = times, FAILED_AGAIN if reason and offset in wanted[1] else reason
    assert wanted[1] and stored(replayed(snapshot)) == wanted
    for count in range(len(snapshot) + 1):
        assert stored(replayed(desk.log + snapshot[:count])) == wanted


def test_the_stored_bytes():
    (packed,) = pack(BitMap64([4]))
    changes = [Failed("s", 1, packed, "why"), Redriven("s", DEAD, 8, [(4, 7)]), Redone("s", packed)]
    frame = (
        b'{"format":1,"changes":[{"is":"failed","subscription":"s","times":1,"offsets":%b,'
        b'"reason":"why"},{"is":"redriven","subscription":"s","log":["id",0,"dead"],'
        b'"next_letter":8,"messages":[[4,7]]},{"is":"redone","subscription":"s","offsets":%b}]}'
    ) % ((b'"AQAAAAAAAAAAAAAAOjAAAAEAAAAAAAAAEAAAAAQA"',) * 2)
    assert list(encode_frames(changes)) == [frame]
    assert CURSOR_FRAMES.read_frame(frame, "it") == changes
