"""Raw results, in one JSON file for each system. A row that is measured again replaces the old."""

import json
from pathlib import Path
from typing import Any

from tests.harness.processes import TOOLS

FOLDER = TOOLS / "peers"
TIERLOG, KAFKA, PULSAR, NO_SYNC = "tierlog", "kafka", "pulsar", "kafka-no-sync"
TIERLOG_PULSAR = "tierlog-pulsar"
OURS = (TIERLOG, TIERLOG_PULSAR)
"""Through Kafka's client, and through Pulsar's."""
TITLES = {
    TIERLOG: "tierlog",
    KAFKA: "Kafka",
    TIERLOG_PULSAR: "tierlog, Pulsar's client",
    PULSAR: "Pulsar",
    NO_SYNC: "Kafka, no sync",
}
Row = dict[str, Any]


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        paths = {system: folder / f"{system}.json" for system in TITLES}
        self.rows: dict[str, dict[str, Row]] = {
            system: json.loads(path.read_text()) if path.exists() else {}
            for system, path in paths.items()
        }

    def put(self, system: str, key: str, row: Row) -> None:
        self.rows[system][key] = row
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{system}.draft"
        draft.write_text(json.dumps(self.rows[system], indent=1))
        draft.replace(draft.with_suffix(".json"))

    def measured(self, key: str) -> dict[str, Row]:
        """By system, without those that failed."""
        found = {system: rows[key] for system, rows in self.rows.items() if key in rows}
        return {system: row for system, row in found.items() if "error" not in row}

    def failures(self) -> dict[tuple[str, str], list[str]]:
        """The rows that failed, by system and cause."""
        found: dict[tuple[str, str], list[str]] = {}
        for system, rows in self.rows.items():
            for key, row in rows.items():
                if "error" in row:
                    found.setdefault((system, row["error"]), []).append(key)
        return found
