"""What a subscription is: the same for all its partitions, and stored."""

from typing import Literal

from msgspec import Struct

from tierlog import formats

Kind = Literal["exclusive", "failover", "shared", "key_shared"]


class Settings(Struct, frozen=True, kw_only=True):
    type: Kind = "shared"
    """`shared`, `key_shared` (also spelt `key-shared`), `failover` or `exclusive`."""
    routing_keys: tuple[str, ...] = ()
    """Takes only the records whose header `routing-key` matches one of these patterns."""
    headers: dict[str, str | None] = {}
    """Takes only the records that have these headers. A null stands for any value."""
    match: Literal["all", "any"] = "all"
    """Whether a record needs `all` of `headers`, or `any` one."""
    ack_on_delivery: bool = False
    """Acknowledges each message before it is sent, so that it is delivered at most once."""
    ack_timeout_ms: int = 300_000
    """A delivery fails if it is not acknowledged within this time."""
    consumer_timeout_ms: int = 10_000
    """A consumer's deliveries fail if it is silent for this time."""
    backoff_ms: int = 1000
    """How long a message waits after its first failure. Each further failure doubles that."""
    backoff_max_ms: int = 60_000
    """The longest such wait."""
    max_deliveries: int = 0
    """After this many failures a message becomes a dead letter. 0 is no limit."""
    dead_letter_topic: str = ""
    """A topic in the same namespace, by default `TOPIC-SUBSCRIPTION-DLQ`."""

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
