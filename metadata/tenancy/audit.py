"""The audit log's entries. They wait in the metadata store until an offloader moves them on."""

from metadata.store import Put
from tierlog import formats
from tierlog.runtime import Runtime

AUDIT = "audit/"
OK = "ok"
UNKNOWN = "unknown"
SERVER = "(tierlog)"
"""Who did what no user did. No user can have this name."""
TEXT_CHARS_MAX = 600


class Entry(formats.Stored, frozen=True, kw_only=True):
    id: str
    """Sorts by time."""
    time_ms: int
    who: str
    action: str
    namespace: str = ""
    target: str = ""
    detail: str = ""
    outcome: str = UNKNOWN


def id_prefix(time_ms: int) -> str:
    return f"{time_ms:014d}"


def id_time_ms(entry_id: str) -> int:
    return int(entry_id.partition("-")[0])


def new_entry(runtime: Runtime, who: str, action: str, sequence: int = 0, **texts: str) -> Entry:
    """`sequence` orders one server's entries within a millisecond."""
    now_ms = runtime.clock.now_ms()
    entry_id = f"{id_prefix(now_ms)}-{sequence % 2**32:08x}{runtime.new_id()[:8]}"
    texts = {name: clip(text) for name, text in {"who": who, "action": action, **texts}.items()}
    return Entry(id=entry_id, time_ms=now_ms, format=1, **texts)


def clip(text: str) -> str:
    """A caller chooses some of the text, so it may be of any length, and no valid UTF-8."""
    cut = text if len(text) <= TEXT_CHARS_MAX else text[:TEXT_CHARS_MAX] + "..."
    return cut.encode(errors="backslashreplace").decode()


def put_entry(entry: Entry) -> Put:
    return Put(AUDIT + entry.id, formats.encode(entry))
