"""Every route of the API."""

import functools

import msgspec

from brokers.access.needs import Needs
from brokers.protocols.http import (
    arrival,
    arrow,
    atomic_appends,
    backfills,
    cluster,
    consume,
    consumer_socket,
    consumers,
    erasures,
    events,
    groups,
    mirrors,
    probes,
    produce,
    schemas,
    stream,
    subscriptions,
    tenants,
    topics,
    users,
    writers,
)
from brokers.protocols.http.openapi import openapi_document
from brokers.protocols.http.route import JSON, Call, Route

ROUTES = [
    *cluster.ROUTES,
    *users.ROUTES,
    *tenants.ROUTES,
    *topics.ROUTES,
    *groups.ROUTES,
    *mirrors.ROUTES,
    *produce.ROUTES,
    *consume.ROUTES,
    *stream.ROUTES,
    *events.ROUTES,
    *atomic_appends.ROUTES,
    *erasures.ROUTES,
    *backfills.ROUTES,
    *subscriptions.ROUTES,
    *consumers.ROUTES,
    *consumer_socket.ROUTES,
    *arrow.ROUTES,
    *writers.ROUTES,
    *arrival.ROUTES,
    *schemas.ROUTES,
]


async def describe_api(_: Call) -> bytes:
    return _document()


@functools.cache
def _document() -> bytes:
    return msgspec.json.encode(openapi_document(ROUTES))


PAGES = [
    Route("GET", "/v1/openapi.json", describe_api, "Describe the API", JSON, needs=Needs.NOTHING),
    *probes.PAGES,
]
"""Served like the API, and no part of its description."""
