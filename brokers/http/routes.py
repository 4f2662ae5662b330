"""Every route of the API."""

from brokers.http import arrow, cluster, consume, erasures, events, groups, produce, stream, topics
from brokers.registry import topic_routes

ROUTES = [
    *cluster.ROUTES,
    *topics.ROUTES,
    *groups.ROUTES,
    *produce.ROUTES,
    *consume.ROUTES,
    *stream.ROUTES,
    *events.ROUTES,
    *erasures.ROUTES,
    *arrow.ROUTES,
    *topic_routes.ROUTES,
]
