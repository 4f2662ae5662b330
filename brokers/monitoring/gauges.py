"""The state of a broker and its cluster, from what the broker has in memory anyway."""

from collections import Counter
from typing import TYPE_CHECKING

from metadata.cluster.nodes import Nodes
from metadata.tenancy.tenants import TOPIC_COUNT, tenant_of
from metadata.topics.topic import is_internal
from tierlog.monitoring.exporter import paced
from tierlog.monitoring.families import Family, Labels, counter, gauge, largest

if TYPE_CHECKING:
    from brokers.broker import Broker


async def ownership(broker: "Broker") -> list[Family]:
    owned: Counter[Labels] = Counter({("topic",): 0, ("internal",): 0})
    failing = len(broker.owners.failures)
    async for partition in paced(broker.owners.all_owned()):
        owned["internal" if is_internal(partition.id) else "topic",] += 1
        failing += bool(partition.problem)
    return [
        gauge("tierlog_owned_partitions", "Partitions that are in use here.", owned, "kind"),
        gauge("tierlog_failing_partitions", "That cannot be taken over, or rolled.", failing),
        counter("tierlog_takeovers_total", "Partitions taken here.", broker.owners.takeovers),
    ]


def memory(broker: "Broker") -> list[Family]:
    budget = broker.budget
    return [
        gauge("tierlog_memory_budget_used_bytes", "By requests and replies.", budget.used_bytes),
        gauge("tierlog_memory_budget_bytes", "From here on, producers wait.", budget.limit_bytes),
    ]


async def tenancy(broker: "Broker") -> list[Family]:
    quotas = broker.tenants.storage_quotas()
    shares = {(scope,): used / max(limit, 1) for scope, used, limit in quotas}
    topic_shares = await _topic_shares(broker)
    return [
        gauge("tierlog_topic_quota_ratio", "Made of allowed.", largest(topic_shares), "scope"),
        gauge("tierlog_storage_quota_ratio", "Used of allowed.", largest(shares), "scope"),
        counter(
            "tierlog_throttled_seconds_total",
            "Delays that byte-rate quotas imposed.",
            largest(broker.tenants.throttled_seconds),
            *("scope", "direction"),
        ),
        counter("tierlog_audit_lost_total", "Entries that were not written.", broker.audit.lost),
    ]


def cluster(broker: "Broker") -> list[Family]:
    return [
        gauge("tierlog_ack_quorum", "Bookies that a write needs.", broker.config.copies // 2 + 1),
        gauge("tierlog_topics", "In the cluster.", len(broker.topics.by_id)),
        gauge("tierlog_nodes", "The cluster's servers.", _nodes(broker.nodes), "role", "state"),
    ]


async def _topic_shares(broker: "Broker") -> dict[Labels, float]:
    scopes = broker.tenants.cache.values.items()
    limits = {name: each.quotas[TOPIC_COUNT] for name, each in scopes if TOPIC_COUNT in each.quotas}
    counts: Counter[str] = Counter()
    async for topic in paced(broker.topics.by_id.values() if limits else ()):
        counts[topic.namespace] += 1
    for namespace, count in list(counts.items()):
        counts[tenant_of(namespace)] += count
    return {(name,): counts[name] / max(limit, 1) for name, limit in limits.items()}


def _nodes(nodes: Nodes) -> Counter[Labels]:
    counts: Counter[Labels] = Counter()
    counts.update({("broker", state): 0 for state in ("up", "draining")})
    counts.update({("bookie", state): 0 for state in ("up", "draining", "read_only", "down")})
    counts["offloader", "up"] = len(nodes.offloaders)
    counts.update(("broker", "draining" if b.draining else "up") for b in nodes.brokers.values())
    for record in nodes.bookies.values():
        live = nodes.live_bookies.get(record.id)
        if record.state == "draining":
            counts["bookie", "draining"] += 1
        elif record.state == "active":
            counts["bookie", "down" if not live else "read_only" if live.read_only else "up"] += 1
    return counts
