"""The cluster and its brokers, and which of them a client must connect to."""

from importlib.metadata import version

from aiohttp import web

from brokers.access.needs import Needs
from brokers.protocols.pulsar.errors import NotOffered
from brokers.protocols.pulsar.lookup import owner_of
from brokers.protocols.pulsar_admin.call import CLUSTER, ROOT, AdminCall, Table
from metadata.cluster.nodes import BrokerNode
from tierlog.errors import NotFound, Unavailable

ROUTES = Table()
_VERSION = f"tierlog {version('tierlog')}"


@ROUTES.add("GET", "/lookup/v2/topic/persistent/{tenant}/{namespace}/{topic}", Needs.DESCRIBE)
async def look_up_topic(call: AdminCall) -> object:
    if not any(node.pulsar_address for node in call.core.cluster.brokers.values()):
        raise NotOffered("no broker serves Pulsar's protocol: start them with --pulsar-port")
    owner = await owner_of(call.core, call.caller, call.name)
    tls = {"brokerUrlTls": owner.pulsar_url, "httpUrlTls": owner.http_url}
    plain = {"brokerUrl": owner.pulsar_url, "httpUrl": owner.http_url}
    # C++ wants both kinds. A client then picks by its own settings, as in the binary protocol.
    return plain | (tls if _has_tls(owner) else {"brokerUrlTls": "", "brokerUrlSsl": ""})


@ROUTES.add("GET", ROOT + "/clusters", Needs.SIGN_IN)
async def list_clusters(call: AdminCall) -> object:
    return [CLUSTER]


@ROUTES.add("GET", ROOT + "/clusters/{cluster}", Needs.SIGN_IN)
async def describe_cluster(call: AdminCall) -> object:
    check_clusters([call.path("cluster")])
    node = call.core.cluster.this_broker
    tls = "Tls" if _has_tls(node) else ""
    return {f"serviceUrl{tls}": node.http_url, f"brokerServiceUrl{tls}": node.pulsar_url or None}


@ROUTES.add("GET", ROOT + "/brokers/health", Needs.SIGN_IN, "topicVersion")
@ROUTES.add("GET", ROOT + "/brokers/ready", Needs.SIGN_IN)
async def check_health(call: AdminCall) -> object:
    if problem := await call.core.monitor.unready():
        raise Unavailable(problem)
    return web.Response(text="ok")


@ROUTES.add("GET", ROOT + "/brokers/version", Needs.SIGN_IN)
async def show_version(call: AdminCall) -> object:
    return web.Response(text=_VERSION)


@ROUTES.add("GET", ROOT + "/brokers/" + CLUSTER, Needs.MONITOR)
@ROUTES.add("GET", ROOT + "/brokers", Needs.MONITOR)
async def list_brokers(call: AdminCall) -> object:
    return sorted(map(broker_name, call.core.cluster.brokers.values()))


def broker_name(node: BrokerNode) -> str:
    return node.http_url.partition("://")[2]


def check_clusters(names: list[str]) -> None:
    for name in names:
        if name != CLUSTER:
            raise NotFound(f"there is no cluster {name[:100]!r}: tierlog is the one {CLUSTER!r}")


def _has_tls(node: BrokerNode) -> bool:
    return node.http_url.startswith("https:")
