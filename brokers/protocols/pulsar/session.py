"""What the handlers of one connection share."""

from dataclasses import dataclass, field
from weakref import WeakSet

from brokers.access.caller import Caller
from brokers.core.attachments import Attached
from brokers.core.lanes import Lanes
from brokers.core.services import Core
from brokers.listeners.pipeline import Pipeline
from brokers.listeners.sign_in import SignIn
from brokers.protocols.pulsar.messages import Message, text_of
from tierlog.errors import Invalid

ATTACHED_MAX = 50_000
"""Producers and consumers, on one connection."""
ATTACHED_BYTES = 4096
"""What each counts in the memory budget."""
PROPERTY_BYTES_MAX = ATTACHED_BYTES // 2
"""Of the properties that each keeps for the statistics."""
_PAIR_BYTES = 16


@dataclass(slots=True, eq=False)
class Session:
    core: Core
    pipeline: Pipeline
    sign_in: SignIn
    peer_host: str
    lanes: Lanes
    client: str = ""
    """Its library and version. Empty until it has connected."""
    attached: dict[Attached, None] = field(default_factory=dict)
    acks_by_index: WeakSet[object] = field(default_factory=WeakSet)
    """The companies in which this client has acknowledged a batch's messages one by one."""

    @property
    def caller(self) -> Caller:
        return self.sign_in.caller

    @property
    def is_java(self) -> bool:
        return self.client.startswith("Pulsar-Java") or self.client[:1].isdigit()

    @property
    def is_cpp(self) -> bool:
        """Python's and Node's clients are made of it."""
        return self.client.startswith("Pulsar-CPP")

    def add(self, attached: Attached) -> None:
        if len(self.attached) >= ATTACHED_MAX:
            raise Invalid(f"a connection may have {ATTACHED_MAX} producers and consumers at most")
        self.attached[attached] = None
        self.core.attachments.add(attached)
        self.pipeline.intake.hold(ATTACHED_BYTES)

    def remove(self, attached: Attached) -> None:
        if attached in self.attached:
            del self.attached[attached]
            self.core.attachments.remove(attached)
            self.pipeline.intake.hold(-ATTACHED_BYTES)


def properties_of(request: Message) -> dict[str, str]:
    kept, room = {}, PROPERTY_BYTES_MAX
    for each in request.properties:
        if (room := room - len(each.key) - len(each.value) - _PAIR_BYTES) < 0:
            break
        kept[text_of(each.key)] = text_of(each.value)
    return kept
