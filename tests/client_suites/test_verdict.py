from tests.client_suites.go_tests import outcomes_in
from tests.client_suites.verdict import FAIL, PASS, SKIP, surprises


def test_only_the_listed_failures_are_no_surprise():
    outcomes = {"a": PASS, "b": FAIL, "c": SKIP}
    assert surprises(outcomes, {"b"}) == []
    assert surprises(outcomes, {"a", "c", "d"}) == [
        "a: PASS, and is listed",
        "b: FAIL, and is not listed",
        "c: SKIP, and is listed",
        "d: no such test, and is listed",
    ]
    assert surprises(outcomes, {"b", "d"}, is_whole=False) == []
    assert surprises({"c": SKIP}, ()) == ["no test passed"]


def test_subtests_stand_for_their_test_unless_it_fails_by_itself():
    output = "--- FAIL: T (1s)\n    --- PASS: T/a (0s)\n    --- {}: T/b (0s)\n"
    assert outcomes_in(output.format(FAIL), "T", 1) == {"T/a": PASS, "T/b": FAIL}
    assert outcomes_in(output.format(SKIP), "T", 1) == {"T": FAIL, "T/a": PASS, "T/b": SKIP}
    assert outcomes_in("panic: test timed out", "T", 2) == {"T": FAIL}
    assert outcomes_in("--- PASS: T (0s)\npanic", "T", 2) == {"T": FAIL}
