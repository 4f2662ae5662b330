"""The state of a broker and its cluster, from what the broker has in memory anyway."""

from collections import Counter

from brokers.access.audit import Audit
from brokers.log.context import LogContext
from brokers.ownership.catalog import Catalog
from brokers.ownership.owners import Owners
from brokers.tenants.service import Tenants
from metadata.cluster.nodes import Nodes
from metadata.tenancy.tenants import TOPIC_COUNT, tenant_of
from metadata.topics.topic import is_internal
from tierlog.monitoring.exporter import paced
from tierlog.monitoring.families import Family, Labels, counter, gauge, largest


class Gauges:
    def __init__(
        self, context: LogContext, owners: Owners, topics: Catalog, tenants: Tenants, audit: Audit
    ) -> None:
        self._context = context
        self._owners = owners
        self._topics = topics
        self._tenants = tenants
        self._audit = audit

    async def families(self) -> list[Family]:
        return [*await self._ownership(), *self._memory(), *await self._tenancy(), *self._cluster()]

    async def _ownership(self) -> list[Family]:
        owned: Counter[Labels] = Counter({("topic",): 0, ("internal",): 0})
        failing = len(self._owners.failures)
        async for partition in paced(self._owners.all_owned()):
            owned["internal" if is_internal(partition.id) else "topic",] += 1
            failing += bool(partition.problem)
        return [
            gauge("tierlog_owned_partitions", "Partitions that are in use here.", owned, "kind"),
            gauge("tierlog_failing_partitions", "Those that cannot be taken or sealed.", failing),
            counter("tierlog_takeovers_total", "Partitions taken here.", self._owners.takeovers),
        ]

    def _memory(self) -> list[Family]:
        budget = self._context.budget
        return [
            gauge(
                "tierlog_memory_budget_used_bytes",
                "What requests, replies and unacknowledged writes hold.",
                budget.used_bytes,
            ),
            gauge(
                "tierlog_memory_budget_bytes",
                "The use at which producers must wait.",
                budget.limit_bytes,
            ),
        ]

    async def _tenancy(self) -> list[Family]:
        quotas = self._tenants.storage_quotas()
        shares = {(scope,): used / max(limit, 1) for scope, used, limit in quotas}
        topic_shares = await self._topic_shares()
        return [
            gauge("tierlog_topic_quota_ratio", "Topics / quota.", largest(topic_shares), "scope"),
            gauge("tierlog_storage_quota_ratio", "Bytes / quota.", largest(shares), "scope"),
            counter(
                "tierlog_throttled_seconds_total",
                "Delays that byte-rate quotas imposed.",
                largest(self._tenants.throttled_seconds),
                *("scope", "direction"),
            ),
            counter("tierlog_audit_lost_total", "Audit entries that were lost.", self._audit.lost),
        ]

    def _cluster(self) -> list[Family]:
        return [
            gauge(
                "tierlog_ack_quorum", "Bookies that a write needs.", self._context.copies // 2 + 1
            ),
            gauge("tierlog_topics", "The cluster's topics.", len(self._topics.by_id)),
            gauge(
                "tierlog_nodes",
                "Servers that are up, draining, read_only or down.",
                _nodes(self._context.pool.nodes),
                "role",
                "state",
            ),
        ]

    async def _topic_shares(self) -> dict[Labels, float]:
        scopes = self._tenants.cache.values.items()
        limits = {
            name: each.quotas[TOPIC_COUNT] for name, each in scopes if TOPIC_COUNT in each.quotas
        }
        counts: Counter[str] = Counter()
        async for topic in paced(self._topics.by_id.values() if limits else ()):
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
