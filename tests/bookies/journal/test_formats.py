"""The journal, the state file and the entry."""

import struct

import google_crc32c
import pytest
from msgspec.structs import astuple, replace

from bookies.journal.commits import file_name, layout_of
from bookies.journal.disk import BLOCK_BYTES
from bookies.journal.state import COPIES, JournalFile, State, StateFile
from bookies.protocol import SegmentRef
from tests.bookies.building import entry_at, journal_in, read_all
from tierlog.errors import Corrupt, NewerFormat
from tierlog.records.entry import Aborted, Kind, build_entry, parse_entries, parse_entry

SEGMENT = SegmentRef(("t", 3), "s", 5)
ABORTED = Aborted(producer_id=1, first_offset=2, marker_offset=5)
ENTRY = bytes.fromhex(
    "0000005a d624c747 01 02 0002 00000018"
    "0000000000000005 0000000000000007 0000000000000008 0000000000000009"
    "6964"
    "0000000000000001 0000000000000002 0000000000000005"
    "0000000000000005 aaaaaaaa ffffffff"
)
COMMIT_HEAD = bytes.fromhex("544c4f47 18fa7285 01 00000009 0000005a 91 95 a174 03 a173 05 5a")
STATE = State(
    bookie="b",
    cluster="c",
    sequence=1,
    boot=4,
    next_file=8,
    files=(JournalFile(7, 4, None),),
    torn_through=2,
    corrupt_through=1,
)
STATE_BYTES = bytes.fromhex("bd38fdc3 00000085") + (
    b'{"format":1,"bookie":"b","cluster":"c","sequence":1,"boot":4,"next_file":8,'
    b'"files":[[7,4,null]],"torn_through":2,"corrupt_through":1}'
)


def crc(data):
    return google_crc32c.value(data).to_bytes(4)


def newer_entry():
    checked = b"\x02" + ENTRY[9:]
    return ENTRY[:4] + crc(checked) + checked


def newer_commit_head():
    checked = b"\x03" + COMMIT_HEAD[9:]
    return COMMIT_HEAD[:4] + crc(b"b 7 0" + checked) + checked


def newer_state():
    body = STATE_BYTES[8:].replace(b'"format":1', b'"format":3')
    return crc(body) + struct.pack(">I", len(body)) + body


def lay_out(folder, state=STATE_BYTES, head=COMMIT_HEAD, entry=ENTRY):
    for name in COPIES:
        (folder / name).write_bytes(state)
    (folder / "000000000007.journal").write_bytes((head + entry).ljust(BLOCK_BYTES, b"\0"))


def test_golden_entry():
    built = build_entry(
        [(b"\xaa" * 16, 2)],
        first_offset=5,
        arrival_ms=8,
        max_timestamp_ms=9,
        kind=Kind.ABORT,
        note=ABORTED.to_note(),
        request_id=b"id",
    )
    assert built.encoded == ENTRY
    assert list(parse_entries(ENTRY * 2)) == [built] * 2
    assert astuple(built)[:5] == (Kind.ABORT, 5, 7, 8, 9)
    assert (built.request_id, Aborted.from_note(built.note)) == (b"id", ABORTED)
    assert built.batches == ENTRY[-16:]


def test_an_entry_that_is_cut_or_has_any_bit_flipped_is_refused():
    number = int.from_bytes(ENTRY)
    flipped = [(number ^ 1 << bit).to_bytes(len(ENTRY)) for bit in range(8 * len(ENTRY))]
    for damaged in flipped + [ENTRY[:cut] for cut in range(len(ENTRY))]:
        with pytest.raises(Corrupt):
            parse_entry(memoryview(damaged))


def test_golden_commit():
    parts = layout_of(STATE, 7).encode(0, [(SEGMENT, parse_entry(memoryview(ENTRY)))])
    assert (file_name(7), parts) == ("000000000007.journal", [COMMIT_HEAD, ENTRY])


def test_golden_commit_of_a_reusable_file():
    state = replace(STATE, reusable_from=7, salt=0x0102030405060700)
    parts = layout_of(state, 7).encode(2 * BLOCK_BYTES, [(SEGMENT, parse_entry(memoryview(ENTRY)))])
    magic = bytes.fromhex("0102030405060707")
    checked = bytes.fromhex("02 00000014 0000005a 91 92 93 92a17403 a173 05 c408 0000005ad624c747")
    commit = magic + google_crc32c.extend(2, checked).to_bytes(4) + checked + ENTRY
    assert b"".join(parts) == commit.ljust(BLOCK_BYTES, b"\0") + magic + b"ends" + bytes(9)


async def test_nothing_of_format_2_is_written_until_the_cluster_has_it(tmp_path):
    lay_out(tmp_path)
    for boot, format in enumerate((1, 2, 1)):
        async with journal_in(tmp_path, format=format) as journal:
            assert await journal.write([(SEGMENT, entry_at(7 + boot))])
            assert len(await read_all(journal, SEGMENT)) == 2 + boot
            assert journal.state.corrupt_through == STATE.corrupt_through
        is_old = boot == 0
        assert (b'"format":1' in (tmp_path / COPIES[0]).read_bytes()) == is_old
        assert (tmp_path / file_name(8 + boot)).read_bytes().startswith(b"TLOG") == is_old


def test_golden_state(disk, tmp_path):
    StateFile(disk).save(STATE)
    assert [(tmp_path / name).read_bytes().rstrip(b"\0") for name in COPIES] == [STATE_BYTES] * 2


async def test_a_folder_of_golden_bytes_opens_whole(tmp_path):
    lay_out(tmp_path)
    async with journal_in(tmp_path) as journal:
        assert [entry.encoded for entry in await read_all(journal, SEGMENT)] == [ENTRY]
        assert journal.index.of(SEGMENT).aborts(5, 7) == [ABORTED]
        state = journal.state
        assert (state.bookie, state.boot, state.torn_through, state.corrupt_through) == (
            "b",
            5,
            2,
            1,
        )


@pytest.mark.parametrize(
    ("newer", "what"),
    [
        ({"state": newer_state()}, "the bookie's file state-a has format version 3"),
        (
            {"head": newer_commit_head()},
            "the journal file 000000000007.journal has format version 3",
        ),
        ({"entry": newer_entry()}, "an entry has format version 2"),
    ],
)
async def test_a_newer_format_is_refused_and_left_untouched(tmp_path, newer, what):
    lay_out(tmp_path, **newer)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(NewerFormat, match=f"^{what}, .* upgrade tierlog"):
        async with journal_in(tmp_path):
            pass
    assert {path: path.read_bytes() for path in before} == before
