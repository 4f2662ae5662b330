"""What an operator does to a node: drain it, or declare it lost."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from bookies.client.placement import writable
from brokers.admin.status import count_segments
from metadata.cluster.nodes import BookieRecord, BrokerNode, Nodes, update_bookie
from metadata.store import Store
from tierlog.errors import Invalid, NotFound
from tierlog.runtime.rpc import Method
from tierlog.runtime.rpc_client import RpcClient

DRAIN = Method("broker.drain", bool, int)
_ID_PREFIX_CHARS_MIN = 8


class DrainProgress(msgspec.Struct, kw_only=True):
    node: str
    role: Literal["broker", "bookie"]
    remaining: int
    """Partitions on a broker, segments on a bookie."""
    blockers: list[str]
    """What waiting alone will not mend."""
    safe_to_remove: bool


async def drain_node(
    store: Store, peers: RpcClient, copies: int, name: str, cancel: bool = False
) -> DrainProgress:
    """Begin or cancel a drain, and say how far it is. Call it again to follow the progress."""
    nodes = Nodes(store)
    await nodes.load()
    node = _find(nodes, name)
    role: Literal["broker", "bookie"]
    if isinstance(node, BrokerNode):
        role, remaining = "broker", await peers.call(node.rpc_address, DRAIN, not cancel)
        heirs = [b for b in nodes.brokers.values() if b.id != node.id and not b.draining]
        blockers = [] if heirs else ["no other broker can take its partitions: add one"]
    else:
        await _set_state(store, node, "active" if cancel else "draining")
        role, remaining = "bookie", (await count_segments(store, nodes)).by_bookie[node.id]
        blockers = _bookie_blockers(nodes, node, copies, remaining)
    return DrainProgress(
        node=str(node.id),
        role=role,
        remaining=remaining,
        blockers=[] if cancel else blockers,
        safe_to_remove=not (cancel or remaining or blockers),
    )


async def declare_lost(store: Store, name: str) -> str:
    """For good: recovery stops waiting for the bookie, and it can never join again."""
    nodes = Nodes(store)
    await nodes.load()
    node = _find(nodes, name)
    if isinstance(node, BrokerNode):
        raise Invalid(f"{name} is a broker, which holds no data: just stop it")
    if node.id in nodes.live_bookies:
        raise Invalid(f"bookie {node.id} is alive: drain it, or stop it first")
    await _set_state(store, node, "lost")
    return node.id


def _bookie_blockers(nodes: Nodes, bookie: BookieRecord, copies: int, remaining: int) -> list[str]:
    others = sum(
        n.id != bookie.id and nodes.bookie_state(n.id) == "active" for n in writable(nodes)
    )
    blockers = []
    if others < copies:
        blockers.append(f"{copies} copies need {copies} other bookies, and {others} take writes")
    if remaining and not nodes.offloaders:
        blockers.append("no offloader is alive to move its sealed segments")
    return blockers


async def _set_state(
    store: Store, bookie: BookieRecord, state: Literal["active", "draining", "lost"]
) -> None:
    def change(old: BookieRecord | None) -> BookieRecord:
        if old and old.state == "lost" and state != "lost":
            raise Invalid(f"bookie {bookie.id} was declared lost, which cannot be undone")
        return replace(old or bookie, state=state)

    await update_bookie(store, bookie.id, change)


def _find(nodes: Nodes, name: str) -> BrokerNode | BookieRecord:
    """By id, the start of a bookie's id, or address."""
    found: list[BrokerNode | BookieRecord] = [
        node
        for node in nodes.brokers.values()
        if name in (str(node.id), node.kafka_address, node.http_url)
    ]
    found += [
        record
        for record in nodes.bookies.values()
        if (name == record.address and record.state != "lost")
        or (len(name) >= _ID_PREFIX_CHARS_MIN and record.id.startswith(name))
    ]
    if not found:
        raise NotFound(f"there is no broker or bookie {name[:100]!r}: `tierlog status` lists them")
    if len(found) > 1:
        raise Invalid(f"{name!r} fits {' and '.join(str(node.id) for node in found)}: give the id")
    return found[0]
