"""A file as people save it gives the records of a clean one, or names the line and the cause."""

import csv
import gzip
import io
import json
import os
import tempfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tierlog.errors import Invalid
from tierlog_cli import text_input
from tierlog_cli.record_input import read_csv, read_json_lines, read_lines
from tierlog_cli.text_input import BadLine, Lines

CLEAN = 'Id,name,price\n007,"Zoë, ""Z""",1.50\n8,"two\nlines",\n9,;,1e3\n'
ROWS = [
    {"Id": "007", "name": 'Zoë, "Z"', "price": "1.50"},
    {"Id": "8", "name": "two\nlines", "price": ""},
    {"Id": "9", "name": ";", "price": "1e3"},
]


def records(data, read, *args, encoding=None):
    with tempfile.TemporaryFile() as file:
        file.write(data.encode() if isinstance(data, str) else data)
        file.seek(0)
        yield from read(Lines(file.fileno(), encoding), *args)


def from_csv(data, key_field=None, delimiter=None, header_line=None, encoding=None):
    return records(data, read_csv, key_field, delimiter, header_line, print, encoding=encoding)


def objects(found):
    return [json.loads(record.value) for record in found]


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN[:-1],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
    **{repr(mark): saved(delimiter=mark) for mark in ";\t|"},
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "separator hint": "sep=;\n" + saved(delimiter=";"),
    "empty rows": "\n,,\n" + CLEAN.replace("\n8", "\n\n,,\n  \n8") + ",,\n\n",
    "title": "Orders\n" + CLEAN,
    "padded titles": "Orders,,\nExported,today,\n,,\n" + CLEAN,
    "title with a comma": "Orders, all of them\n\n" + saved(delimiter=";"),
    "padding column": saved(lineterminator=",\n", quoting=csv.QUOTE_ALL),
    "joined": CLEAN.replace("\n9", "\n\ufeffId,name,price\n9"),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("chunk_bytes", [1 << 18, 101])
def test_a_saved_csv_gives_the_same_records(form, chunk_bytes, monkeypatch):
    monkeypatch.setattr(text_input, "_CHUNK_BYTES", chunk_bytes)
    found = list(from_csv(SAVED[form], key_field="ID"))
    assert objects(found) == ROWS
    assert [record.key for record in found] == [b"007", b"8", b"9"]


@given(
    st.lists(st.lists(st.text(',;\t|"\n a1é', max_size=4), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_any_table_is_read_right_or_refused(cells, delimiter):
    rows = [dict(zip("xyz", row, strict=True)) for row in cells]
    text, wanted = (
        saved(rows, delimiter=delimiter),
        [r for r in rows if "".join(r.values()).strip()],
    )
    assert objects(from_csv(text, delimiter=delimiter, header_line=1)) == wanted
    try:
        assert objects(from_csv(text)) == wanted
    except BadLine as error:
        assert "--delimiter" in str(error) or "--header-line" in str(error)


def test_decimal_commas_are_no_delimiters():
    assert objects(from_csv("a;b\nx;1,5\ny;2,5\n")) == [
        {"a": "x", "b": "1,5"},
        {"a": "y", "b": "2,5"},
    ]


@pytest.mark.parametrize(
    ("data", "good", "message"),
    [
        ("a,b\n1,2\n3,4\n5\n6,7\n", 2, "line 4: the header has 2 columns, and this row 1"),
        ("a,b\n1,2\n3,4,5\n", 1, "line 3: the header has 2 columns, and this row 3"),
        ('a,b\n1,2\n3,"4\n5,6\n', 1, "line 3: a quote is not closed"),
        (b"a,b\n1,2\n3,\xe9\n", 1, "line 3: this is not utf-8 text.*--encoding"),
        ("a,b\n1,2\n3,x\0\n", 1, "line 3: it holds a NUL"),
        ("a,a\n1,2\n", 0, "line 1: the header has the column 'a' 2 times"),
        ("1,x\n2,y\n", 0, "line 1: '1' looks like data"),
        ("a,b;c\nd,e;f\n", 0, "line 1: both ',' and ';'"),
        ("a,b\nc,d,e\nf,g,h\n", 0, "line 1: this or line 2 could be the header"),
        ("Orders,all\n\na,b\n1,2\n", 0, "line 1: this or line 3 could be the header"),
        (gzip.compress(b"a,b\n"), 0, "gunzip"),
    ],
)
def test_a_bad_csv_names_its_line_after_the_good_rows(data, good, message):
    found = []
    with pytest.raises(Invalid, match=message):
        for record in from_csv(data):
            found.append(record)
    assert len(found) == good


def test_flags_settle_what_is_ambiguous():
    data = "a,b;c\n2025;é,\nd,e;f\n".encode("cp1252")
    found = from_csv(data, delimiter=";", header_line=2, encoding="cp1252")
    assert objects(found) == [{"2025": "d,e", "é,": "f"}]


@pytest.mark.parametrize("data", ["", "\n\n", "\ufeff", "a,b\n"])
def test_a_file_without_rows_gives_nothing(data):
    assert list(from_csv(data)) == []


def test_json_lines_keep_their_text():
    lines = ['{"ID": 1.10, "n": 12345678901234567890123}', '{"id":"é\\n","Id":2}', '{"id":null}']
    found = list(records("\r\n\r\n".join(lines).encode("utf-16"), read_json_lines, "id"))
    assert [record.value.decode() for record in found] == lines
    assert [record.key for record in found] == [b"1.10", "é\n".encode(), None]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": 1', "not one whole JSON value"),
        ("[1]", "not a JSON object"),
        ("[", "pipe it through jq"),
        ('{"other": 1}', "no key field 'id' among: 'other'"),
        ('{"ID": 1, "Id": 2}', "could be 'ID' or 'Id'"),
        ('{"id": {}}', "no text or number"),
    ],
)
def test_a_bad_json_line_is_named(line, cause):
    with pytest.raises(BadLine, match=f"line 3: .*{cause}"):
        list(records(f'{{"id": 0}}\n\n{line}\n', read_json_lines, "id"))


def test_only_a_line_ending_splits_plain_lines():
    found = records(" a \r\n\nb\rc\x0c\u2028d\nlast", read_lines)
    assert [record.value.decode() for record in found] == [" a ", "b\rc\x0c\u2028d", "last"]


def test_binary_lines_pass_unchanged():
    found = records(b"\xff\xfe\0\r\n\x1a", read_lines, encoding="binary")
    assert [record.value for record in found] == [b"\xff\xfe\0\r", b"\x1a"]


def test_an_endless_line_is_refused():
    with pytest.raises(BadLine, match="line 2: it is longer than"):
        list(records("a\n" + "b" * (text_input.LINE_CHARS_MAX + 1), read_lines))


def test_a_character_split_between_two_writes_to_a_pipe_is_whole():
    reading, writing = os.pipe()
    pieces = [bytes([byte]) for byte in "é😀\r\nb".encode("utf-16")]
    lines = Lines(reading)
    lines.before_waiting = lambda: os.write(writing, pieces.pop(0)) if pieces else os.close(writing)
    assert list(lines) == ["é😀", "b"]
    os.close(reading)
