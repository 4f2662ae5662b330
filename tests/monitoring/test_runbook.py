import re

from tests.harness.processes import ROOT
from tests.monitoring.rules import RULES

PAGE = "docs/reference/alerts.md"


def test_each_alert_has_a_runbook_entry_and_each_entry_an_alert():
    entries = re.findall(r"^### (.+)", (ROOT / PAGE).read_text(), re.MULTILINE)
    assert entries == [rule["alert"] for rule in RULES]
    for rule in RULES:
        assert rule["annotations"]["runbook"] == f"{PAGE}#{rule['alert'].lower()}"
