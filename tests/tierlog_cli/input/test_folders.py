"""Which files of a folder are data."""

import json
from pathlib import Path

import pytest

from tests.tierlog_cli.input.reading import objects, records
from tierlog.errors import Invalid
from tierlog_cli.input.folders import find_files
from tierlog_cli.input.text import BadLine


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, text="1"):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def names(*arguments, note=print):
    return [file.name for file in find_files(arguments, note)]


def test_files_come_in_the_order_of_their_numbers_without_markers():
    make("out/part-10.csv", "out/part-2.csv", "out/_SUCCESS", "out/.part-2.csv.crc")
    notes, wanted = [], ["out/part-2.csv", "out/part-10.csv"]
    assert names("out", note=notes.append) == names("out/_SUCCESS", *wanted) == wanted
    assert not notes
    make("out/_mine.csv")
    assert names("out", note=notes.append) == wanted
    assert "'_mine.csv'" in notes[0]
    assert names("out/_mine.csv", *wanted) == ["out/_mine.csv", *wanted]


def test_folders_names_are_columns():
    make("out/n=7/_z=007/a", "out/n=10/_z=a%2Fb/a", "out/n=__HIVE_DEFAULT_PARTITION__/_z=1/a")
    assert [file.folder_fields for file in find_files(["out"], print)] == [
        {"n": 7, "_z": "007"},
        {"n": 10, "_z": "a/b"},
        {"n": None, "_z": "1"},
    ]
    assert find_files(["out/n=7/"], print)[0].folder_fields == {"n": 7, "_z": "007"}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("_delta_log/0.json", "Delta"),
        ("t/.hoodie/x", "Hudi"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("_temporary/0/part-1", "has not finished"),
    ],
)
def test_a_folder_whose_files_are_not_its_rows_is_refused(name, cause):
    make("out/part-0.parquet", f"out/{name}")
    for arguments in (["out"], map(str, Path("out").iterdir())):
        with pytest.raises(Invalid, match=cause):
            names(*arguments)


def test_of_a_streams_files_only_the_committed_ones_count():
    make("out/d=1/good", "out/d=1/failed")
    make("out/_spark_metadata/9.compact", text="v1\n" + json.dumps({"path": "file:/x/d=1/good"}))
    assert names("out") == ["out/d=1/good"]


def test_links_are_followed_but_not_in_a_circle():
    make("out/a", "other/b")
    Path("out/link").symlink_to("../other")
    assert names("out") == ["out/a", "out/link/b"]
    Path("other/back").symlink_to("../out")
    with pytest.raises(Invalid, match="links to a folder that holds it"):
        names("out")


def test_sparks_backslashes_are_not_guessed_at():
    data, part = 'id,say,path\n1,"a \\"b\\",\n\\\\",c:\\\\d\n', "part-00000-6f35-c000.csv"
    wanted = {"id": "1", "say": 'a "b",\n\\', "path": "c:\\\\d"}
    assert objects(records(data, part, escape="backslash")) == [wanted]
    for text, name in ((data, "in.csv"), ('id,say\n1,"a,\\\\"\n', part)):
        with pytest.raises(BadLine, match="--escape backslash"):
            list(records(text, name, header_line=1))
    assert objects(records('id,say\n1,"\\\\"\n', part, escape="quote"))[0]["say"] == "\\\\"
