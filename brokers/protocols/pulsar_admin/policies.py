"""The policies of namespaces and topics that have an equal among tierlog's topic settings.

A namespace's defaults reach only its new topics, and Pulsar's policies all of them. So a change is
also made in each topic that has no value of its own.
"""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from brokers.access.admin import settings_detail
from brokers.access.needs import Needs
from brokers.admin.topics import Changes
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar_admin.call import NAMESPACE, TOPIC, AdminCall, Handler, Table
from metadata.topics.settings import UNLIMITED, TopicSettings, parse_settings
from metadata.topics.topic import Topic, UnknownTopic, check_change, with_config
from tierlog.api.tenants import ScopeChange
from tierlog.errors import Invalid
from tierlog.runtime.tasks import in_parallel

T = TypeVar("T")
ROUTES = Table()
_STORAGE = "destination_storage"
_OVERFLOWS = {
    "producer_exception": "refuse",
    "producer_request_hold": "hold",
    "consumer_backlog_eviction": "drop-oldest",
}


class Quota(msgspec.Struct, rename="camel"):
    policy: str
    limit: int = 0
    """The older name of `limit_size`."""
    limit_size: int = 0
    limit_time: int = 0


class Retention(msgspec.Struct):
    minutes: int = msgspec.field(name="retentionTimeInMinutes", default=0)
    megabytes: int = msgspec.field(name="retentionSizeInMB", default=0)


class Policy(NamedTuple):
    field: str
    """Its name among a namespace's policies."""
    settings: tuple[str, ...]
    read: Callable[[Any], tuple[str, ...]]
    """From Pulsar's JSON to the values of `settings`."""
    show: Callable[[TopicSettings], object]
    namespace_path: str
    topic_path: str
    shown_as: str = ""
    """The end of the path that reads it, if that differs."""
    unset: object = None


def convert(value: object, kind: type[T]) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise Invalid(f"bad body: {error}") from None


def _read_quota(value: object) -> tuple[str, ...]:
    quota = convert(value, Quota)
    if quota.limit_time > 0:
        raise NotOffered.feature("backlog quotas by age")
    if quota.policy not in _OVERFLOWS:
        raise Invalid(f"a backlog quota's policy is one of {', '.join(_OVERFLOWS)}")
    limit = quota.limit_size or quota.limit
    return str(limit if limit > 0 else UNLIMITED), _OVERFLOWS[quota.policy]


def _show_quota(settings: TopicSettings) -> object:
    policy = next(name for name, overflow in _OVERFLOWS.items() if overflow == settings.overflow)
    return {_STORAGE: Quota(policy, settings.backlog_bytes, settings.backlog_bytes, UNLIMITED)}


def _read_retention(value: object) -> tuple[str, ...]:
    """retention.ms and retention.bytes would also delete what is not acknowledged."""
    retention = convert(value, Retention)
    if retention.minutes != retention.megabytes or retention.minutes not in (0, UNLIMITED):
        raise NotOffered.feature(
            "retention of acknowledged messages for a time or a size: give -1 and -1 to keep "
            "them, or 0 and 0 to delete them, or set retention.ms, which deletes any record"
        )
    return ("false" if retention.minutes else "true",)


def _show_retention(settings: TopicSettings) -> object:
    if settings.deletes_acknowledged:
        return Retention(0, 0)
    limits = (settings.retention_ms, 60_000), (settings.retention_bytes, 1 << 20)
    return Retention(*(-(-n // unit) if n >= 0 and settings.expires else -1 for n, unit in limits))


_DEDUPLICATION = Policy(
    "deduplicationEnabled",
    ("deduplication",),
    lambda value: (str(convert(value, bool)).lower(),),
    lambda settings: settings.deduplicates,
    "deduplication",
    "deduplicationEnabled",
)
_QUOTA = Policy(
    "backlog_quota_map",
    ("queue.backlog.bytes", "queue.overflow"),
    _read_quota,
    _show_quota,
    "backlogQuota",
    "backlogQuota",
    "backlogQuotaMap",
    {},
)
_RETENTION = Policy(
    "retention_policies",
    ("queue.delete.acknowledged",),
    _read_retention,
    _show_retention,
    "retention",
    "retention",
)
_POLICIES = (_DEDUPLICATION, _QUOTA, _RETENTION)


async def of_namespace(call: AdminCall) -> dict[str, object]:
    defaults = await _defaults(call)
    return {policy.field: _shown(policy, defaults, defaults) for policy in _POLICIES}


def take_defaults(asked: dict[str, Any]) -> dict[str, str]:
    """From the policies of a new namespace, out of which it takes those that it knows."""
    defaults: dict[str, str] = {}
    for policy in _POLICIES:
        value = asked.pop(policy.field, None)
        if policy is _QUOTA and value:
            quotas = convert(value, dict[str, Any])
            for kind in quotas:
                _check_quota_type(kind)
            value = quotas[_STORAGE]
        if value not in (None, policy.unset):
            defaults |= zip(policy.settings, policy.read(value), strict=True)
    return defaults


async def _defaults(call: AdminCall) -> dict[str, str]:
    tenants = call.core.tenants
    own = (await tenants.scope(call.namespace)).defaults
    return (await tenants.scope(call.path("tenant"))).defaults | own


def _shown(policy: Policy, config: Mapping[str, str], own: Mapping[str, object]) -> object:
    is_set = policy.settings[0] in own
    if policy is _RETENTION:
        is_set = is_set or "retention.ms" in own or "retention.bytes" in own
    return policy.show(parse_settings(config)) if is_set else policy.unset


def _check_quota_type(kind: str) -> None:
    if kind not in ("", _STORAGE):
        raise NotOffered.feature(f"backlog quotas of the type {kind[:100]!r}")


async def _changes(policy: Policy, call: AdminCall) -> Changes:
    _check_quota_type(call.request.query.get("backlogQuotaType", ""))
    if call.request.method == "DELETE" or (value := await call.message(Any, "")) == "":
        return dict.fromkeys(policy.settings)
    return dict(zip(policy.settings, policy.read(value), strict=True))


def _inherited(changes: Changes, topic: Topic) -> Changes:
    """Those in which the topic follows its namespace. A mirrored one follows its source."""
    own = any(name in topic.config and not topic.inherits(name) for name in changes)
    return {} if own or topic.mirror else dict.fromkeys(changes)


async def show_for_namespace(policy: Policy, call: AdminCall) -> object:
    return (await of_namespace(call))[policy.field]


async def alter_namespace(policy: Policy, call: AdminCall) -> None:
    changes, topics, namespace = await _changes(policy, call), call.core.topics, call.namespace
    inherited = partial(_inherited, changes)

    async def follow(topic: Topic) -> None:
        with contextlib.suppress(UnknownTopic):
            await topics.alter(namespace, topic.name, inherited)

    for topic in filter(inherited, topics.all(namespace)):
        check_change(topic, with_config(topic, changes))  # So that a refusal changes nothing.
    await call.core.tenants.alter(namespace, ScopeChange(defaults=dict(changes)), call.note)
    after, more = "", True
    while more:
        page, more = await topics.page(namespace, after, lambda _: True)
        await in_parallel(map(follow, filter(inherited, page)))
        after = page[-1].name if page else ""


async def show_for_topic(policy: Policy, call: AdminCall) -> object:
    topic = (await call.named()).topic
    if call.flag("applied"):
        return policy.show(topic.settings)
    own = {name: text for name, text in topic.config.items() if not topic.inherits(name)}
    return _shown(policy, topic.config, own)


async def alter_topic(policy: Policy, call: AdminCall) -> None:
    changes, topic = await _changes(policy, call), await call.whole("a policy")
    call.note.detail = settings_detail(changes.items())
    await call.core.topics.alter(call.namespace, topic.name, lambda _: changes)


def _bound(work: Callable[..., Any], policy: Policy) -> Handler:
    """The audit log names an action after its handler."""

    async def handler(call: AdminCall) -> object:
        return await work(policy, call)

    handler.__name__ = work.__name__
    return handler


def _add_routes(policy: Policy) -> None:
    for root, path, show, alter, needs in (
        (
            NAMESPACE,
            policy.namespace_path,
            show_for_namespace,
            alter_namespace,
            Needs.CLUSTER_ADMIN,
        ),
        (TOPIC, policy.topic_path, show_for_topic, alter_topic, Needs.ADMIN),
    ):
        reading = ROUTES.add("GET", f"{root}/{policy.shown_as or path}", Needs.DESCRIBE, "applied")
        reading(_bound(show, policy))
        for method in ("POST", "DELETE"):
            ROUTES.add(method, f"{root}/{path}", needs, "backlogQuotaType")(_bound(alter, policy))


for _policy in _POLICIES:
    _add_routes(_policy)
