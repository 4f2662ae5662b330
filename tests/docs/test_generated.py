"""The parts of docs/reference that come from the code."""

import pytest

from scripts.reference.pages import render, stale_pages


def test_no_page_is_stale():
    assert not [path.name for path in stale_pages()], "run `make docs`"


def test_an_outdated_table_or_limit_is_rewritten():
    page = (
        "<!-- generated: topic-settings -->\nold\n<!-- end -->\n| A | 7 <!-- NAME_CHARS_MAX --> |"
    )
    fresh = render(page)
    assert "old\n" not in fresh and "| `segment.ms` | `300000` | A segment is sealed" in fresh
    assert fresh.endswith("| A | 249 characters <!-- NAME_CHARS_MAX --> |")


@pytest.mark.parametrize("name", ["NO_SUCH_MAX", "_ATTEMPTS_MAX"])
def test_a_limit_must_name_exactly_one_constant(name):
    with pytest.raises(LookupError, match=name):
        render(f"| A | 7 <!-- {name} --> |")
