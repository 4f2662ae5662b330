"""A file as people save it gives the records of a clean one, or names the line and the cause."""

import csv
import io

import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.tierlog_cli.input.reading import objects, records
from tierlog.errors import Invalid
from tierlog_cli.input.text import BadLine

CLEAN = 'Id,name,price\n007,"Zoë, ""Z""",1.50\n8,"two\nlines",\n9,;,1e3\n'
ROWS = [
    {"Id": "007", "name": 'Zoë, "Z"', "price": "1.50"},
    {"Id": "8", "name": "two\nlines", "price": ""},
    {"Id": "9", "name": ";", "price": "1e3"},
]


def from_csv(data, key_field=None, **options):
    return records(data, "in.csv", key_field, **options)


def saved(rows=ROWS, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, rows[0], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN[:-1],
    "CRLF": saved(lineterminator="\r\n"),
    "CR CR LF": saved(lineterminator="\r\r\n"),
    "CR": saved(lineterminator="\r", quoting=csv.QUOTE_ALL),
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
def test_a_saved_csv_gives_the_same_records(form, chunks):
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
        (b"a,b\n1,2\n3,\xe9\n", 1, "line 3: this is not UTF-8.* text.*--encoding"),
        ("a,b\n1,2\n3,x\0\n", 1, "line 3: it holds a NUL"),
        ("a,a\n1,2\n", 0, "line 1: the header has the column 'a' 2 times"),
        ("1,x\n2,y\n", 0, "line 1: '1' looks like data"),
        ("a,b;c\nd,e;f\n", 0, "line 1: both ',' and ';'"),
        ("a,b\nc,d,e\nf,g,h\n", 0, "line 1: this or line 2 could be the header"),
        ("Orders,all\n\na,b\n1,2\n", 0, "line 1: this or line 3 could be the header"),
        ("a;b;\nc;d;e\nf\ng\nh\n", 0, "line 1: the columns are uneven"),
        ("a,b,\n1,2,\n3,4,5\n", 0, "line 1: this or line 3|looks like data"),
        (b"PK\x03\x04", 0, "a zip file or a workbook"),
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


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r\r\n"])
def test_a_quoted_cell_keeps_every_character(ending, chunks):
    cells = ["a\r\nb", "a\nb", "a\rb", "a\r\r\n\r\n", "a\n\ufeffb", " a "]
    rows = [{"n": str(n), "text": cell} for n, cell in enumerate(cells)]
    assert objects(from_csv(saved(rows, lineterminator=ending, quoting=csv.QUOTE_ALL))) == rows


def test_a_blank_key_cell_is_no_key():
    found = from_csv('id,n\n,1\n" ",2\n"",3\nNA,4\n', "id")
    assert [record.key for record in found] == [None, None, None, b"NA"]


def test_the_unnamed_index_of_pandas_is_kept():
    frame = pandas.DataFrame({"city": ["Oslo", "Rome"], "n": [3, 4]})
    assert objects(from_csv(frame.to_csv())) == [
        {"column_1": "0", "city": "Oslo", "n": "3"},
        {"column_1": "1", "city": "Rome", "n": "4"},
    ]
    nested = frame.set_axis(pandas.MultiIndex.from_tuples([("a", 1), ("b", 2)])).to_csv()
    assert objects(from_csv(nested))[1] == {
        "column_1": "b",
        "column_2": "2",
        "city": "Rome",
        "n": "4",
    }


@pytest.mark.parametrize(
    "data",
    [
        "1,x\n2,y\n",
        "ada,.5\nbob,.7\n",
        "ada,$5\nbob,$7\n",
        "ada,true\nbob,false\n",
        "ada,ada@example.org\nbob,bob@example.org\n",
        "A-17,ada\nA-18,bob\n",
        "ada,open\nbob,closed\neve,open\n",
    ],
)
def test_a_file_without_a_header_asks_for_its_columns(data):
    with pytest.raises(BadLine, match=r"line 1: .* looks like data.*--columns"):
        next(from_csv(data))
    found = objects(from_csv(data, columns=["a", "b"]))
    assert [f"{row['a']},{row['b']}" for row in found] == data.splitlines()


@pytest.mark.parametrize(
    "data",
    [
        "ada,Oslo\nbob,Rome\n",
        "Ada Byron,London\nbob,Rome\neve,Bern\n",
        "ada,Oslo\n",
        "ada\nbob\neve\n",
        "ada,NA\nbob,1\neve,2\n",
        "name,city\ntitle,author\n",
    ],
)
def test_a_first_row_that_could_be_either_stops_it_until_an_option_decides(data):
    with pytest.raises(BadLine, match=r"line 1: .*first record.*--header-line 1.*--columns"):
        next(from_csv(data))
    first, *others = data.splitlines()
    names = first.split(",")
    assert len(list(from_csv(data, columns=["a", "b"][: len(names)]))) == len(others) + 1
    assert len(list(from_csv(data, header_line=1))) == len(others)
    assert len(list(from_csv(data, key_field=names[0]))) == len(others)


@pytest.mark.parametrize(
    "data",
    [
        "name,city\nada,oslo\n",
        "firstName,Home Country,pet\nada,norway,cat\n",
        "wer,wo\nAda,Oslo\nBob,Rom\n",
        "wer,post\nada,ada@example.org\nbob,bob@example.org\n",
        "wer,zimmer\nada,B12\nbob,C7\n",
        ",wer\n0,ada\n1,bob\n",
    ],
)
def test_a_header_of_words_that_stands_out_is_taken_and_shown(data):
    assert len(list(from_csv(data, notes=(notes := [])))) == data.count("\n") - 1
    assert "Line 1 is taken for the header" in notes[0]


def test_a_word_above_numbers_needs_no_remark():
    assert len(list(from_csv("wer,n\nbob,1\n", notes=(notes := [])))) == 1
    assert notes == []


def test_what_is_left_out_is_said():
    found = from_csv("Sales\n\na,n\nx,1\n,\na,n\ny,2\n", notes=(notes := []))
    assert [row["a"] for row in objects(found)] == ["x", "y"]
    assert notes == [
        "The header is on line 3; the lines above it are left out.",
        "Line 6 is left out, as the header again.",
        "Left out 1 row with only empty cells.",
    ]


@pytest.mark.parametrize(
    ("data", "line", "looks"),
    [
        ("question,answer\ncat,animal\nquestion,answer\n", 3, "the header again"),
        ("word\ncat\nword\n", 3, "the header again"),
        ("item,mass\n,kg\na,1\nb,2\n", 2, "a row of units"),
        ("time,speed\n[s],[m/s]\n0.1,1\n0.2,2\n", 2, "a row of units"),
        ("item,n\n,-\na,1\nb,2\n", 2, "a row of units"),
        ("item,shop,n\na,x,1\nb,y,2\nTotal,all,3\n", 4, "a row of totals"),
        ("item,n\na,1\nb,2\nTotal,3\n", 4, "a row of totals"),
        ("id,item,n\n1,a,1\n,Subtotal:,1\n2,b,2\n", 3, "a row of totals"),
        ("item;n\na;1,5\nb;2\nGRAND TOTAL;3,5\n", 4, "a row of totals"),
        ("item,n,m\na,1,5\nb,2,5\n,3,10\n", 4, "a row of totals"),
        ("item,n\na,1\nb,2\nTotal of all items,3\n", 4, "a row of totals"),
    ],
)
def test_a_row_that_is_no_data_stops_it_until_an_option_decides(data, line, looks):
    with pytest.raises(BadLine, match=f"line {line}: this looks like {looks}.*--odd-rows"):
        list(from_csv(data))
    below = list(range(2, data.count("\n") + 1))
    assert [record.line for record in from_csv(data, odd_rows="keep")] == below
    kept = from_csv(data, odd_rows="skip", notes=(notes := []))
    assert [record.line for record in kept] == [each for each in below if each != line]
    assert f"Line {line} is left out" in notes[-1]


@pytest.mark.parametrize(
    "data",
    [
        "film,genre,year\nUp,family,2009\nTotal Recall,action,1990\nTotal,drama,1985\n",
        "item,n\na,NA\nb,1\nc,2\nd,3\n",
        "item,n\na,1\nb,2\n,3\n",
    ],
)
def test_data_that_only_resembles_such_a_row_is_stored(data):
    assert len(list(from_csv(data))) == data.count("\n") - 1
