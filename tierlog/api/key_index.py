"""The JSON body that shows how far a topic's key index is."""

from msgspec import Struct

from tierlog.api.messages import Data, KeyIndexState
from tierlog.api.paths import topic_path

CHANGING = ("checking", "indexing", "ending")
"""The states that pass by themselves."""


class MisplacedKey(Struct, frozen=True, kw_only=True):
    """A record in another partition than its key's, which is `belongs_in`."""

    key: Data
    partition: int
    offset: int
    belongs_in: int


class MisplacedRecords(Struct, frozen=True, kw_only=True):
    """How many records of one partition belong in others, and the offset of the last."""

    partition: int
    records: int
    last_offset: int


class KeyIndex(Struct, frozen=True, kw_only=True):
    """Appends and histories work only in the state `on`. `percent` is of the present state's work,
    and `problem` says what that waits for. `misplaced` counts the records that rule the index out,
    and `misplaced_keys` shows some of those that are still there."""

    topic: str
    state: KeyIndexState
    percent: int | None = None
    problem: str = ""
    misplaced: list[MisplacedRecords] = []
    misplaced_keys: list[MisplacedKey] = []

    @property
    def is_changing(self) -> bool:
        return self.state in CHANGING


def key_index_path(topic: str) -> str:
    return f"{topic_path(topic)}/key-index"
