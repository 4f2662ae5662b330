"""Which bookies get a segment: spread over zones, and in proportion to their free space."""

from collections import Counter
from collections.abc import Sequence
from random import Random

from bookies.client.pool import BookiePool
from metadata.cluster.nodes import BookieNode, Nodes
from metadata.topics.partitions import Replica, Segment
from tierlog.errors import Unavailable


class NotEnoughBookies(Unavailable):
    code = "not_enough_bookies"


def writable(nodes: Nodes) -> list[BookieNode]:
    return [
        node
        for node in nodes.live_bookies.values()
        if not node.read_only and nodes.bookie_state(node.id) != "lost"
    ]


def check_enough(nodes: Nodes, ack_quorum: int) -> None:
    if (count := len(writable(nodes))) < ack_quorum:
        raise NotEnoughBookies(f"a write needs {ack_quorum} bookies, and {count} can take it")


def place(pool: BookiePool, copies: int, ack_quorum: int) -> tuple[Replica, ...]:
    """A draining bookie is used only to keep up the copies, a suspect one only for the quorum."""
    check_enough(pool.nodes, ack_quorum)
    active, draining, suspect = _tiers(pool)
    chosen: list[BookieNode] = []
    for tier, wanted in ((active, copies), (draining, copies), (suspect, ack_quorum)):
        zones = [node.zone for node in chosen]
        chosen += spread(pool.runtime.random, tier, zones)[: max(wanted - len(chosen), 0)]
    return tuple(Replica(node.id, node.boot) for node in chosen)


def spares(pool: BookiePool, holders: Sequence[str]) -> list[str]:
    """The bookies that could take another copy, the best first."""
    active, _, suspect = _tiers(pool)
    zones = [pool.nodes.bookies[holder].zone for holder in holders if holder in pool.nodes.bookies]
    ranked = spread(pool.runtime.random, [n for n in active if n.id not in holders], zones)
    doubtful = [n for n in suspect if pool.nodes.bookie_state(n.id) == "active"]
    return [node.id for node in ranked + doubtful if node.id not in holders]


def can_improve(pool: BookiePool, segment: Segment) -> bool:
    """Whether a new segment would get more copies than this open one, or fewer draining ones."""
    active, draining, _ = _tiers(pool)
    on_active = sum(pool.nodes.bookie_state(r.bookie) == "active" for r in segment.replicas)
    return on_active < min(segment.copies, len(active)) or len(segment.replicas) < min(
        segment.copies, len(active) + len(draining)
    )


def has_left(nodes: Nodes, replica: Replica) -> bool:
    """Whether the bookie has stopped taking this replica's appends, as far as etcd knows."""
    node = nodes.live_bookies.get(replica.bookie)
    gone = node is None or node.read_only or node.boot > replica.boot
    return gone or nodes.bookie_state(replica.bookie) == "lost"


def spread(random: Random, nodes: Sequence[BookieNode], zones: Sequence[str]) -> list[BookieNode]:
    """All the nodes, each next one from a zone that is used least so far."""
    rest = sorted(nodes, key=lambda node: random.expovariate(node.free_bytes + 1))
    used = Counter(zones)
    ranked = []
    while rest:
        ranked.append(best := min(rest, key=lambda node: used[node.zone]))
        rest.remove(best)
        used[best.zone] += 1
    return ranked


def _tiers(pool: BookiePool) -> tuple[list[BookieNode], list[BookieNode], list[BookieNode]]:
    active: list[BookieNode] = []
    draining: list[BookieNode] = []
    suspect: list[BookieNode] = []
    for node in writable(pool.nodes):
        if pool.is_suspect(node.id):
            suspect.append(node)
        else:
            (active if pool.nodes.bookie_state(node.id) == "active" else draining).append(node)
    return active, draining, suspect
