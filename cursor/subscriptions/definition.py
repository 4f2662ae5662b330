"""What a subscription is: the same for all its partitions, and stored."""

from typing import Literal

from msgspec import Struct

from tierlog import formats

Kind = Literal["exclusive", "failover", "shared", "key_shared"]


class Settings(Struct, frozen=True, kw_only=True):
    type: Kind = "shared"
    routing_keys: tuple[str, ...] = ()
    headers: dict[str, str | None] = {}
    match: Literal["all", "any"] = "all"
    ack_on_delivery: bool = False
    ack_timeout_ms: int = 300_000
    consumer_timeout_ms: int = 10_000
    backoff_ms: int = 1000
    backoff_max_ms: int = 60_000
    max_deliveries: int = 0
    """0 for no limit."""
    dead_letter_topic: str = ""

    def wait_ms(self, failures: int) -> int:
        """Before a message comes again. It doubles with each failure."""
        longest_ms = max(self.backoff_ms, self.backoff_max_ms)
        return min(self.backoff_ms << min(failures - 1, 40), longest_ms)


class Definition(formats.Stored, frozen=True, kw_only=True):
    id: str
    """A deleted and recreated name shares nothing with the old one."""
    name: str
    created_ms: int
    version: int = 1
    """Rises with each change of the settings."""
    settings: Settings
    starts: tuple[int, ...] = ()
    """Where it began in each partition. In any other it begins at the start."""

    def start_offset(self, partition: int) -> int:
        return self.starts[partition] if partition < len(self.starts) else 0
