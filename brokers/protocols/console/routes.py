"""The console's routes. They change with it, and are no part of the API."""

from brokers.access.needs import Needs
from brokers.protocols.console import files, views
from brokers.protocols.http.route import Route

DATA = "/console/data"
TOPIC = DATA + "/topics/{topic}"

PAGES = [
    Route("GET", path, handler, "For the console", needs=needs)
    for path, handler, needs in (
        ("/", files.show_console, Needs.NOTHING),
        ("/console/{file}", files.show_file, Needs.NOTHING),
        (DATA + "/session", views.show_session, Needs.SIGN_IN),
        (DATA + "/cluster/throughput", views.cluster_throughput, Needs.MONITOR),
        (DATA + "/cluster/lag", views.cluster_lag, Needs.MONITOR),
        (DATA + "/topics", views.search_topics, Needs.DESCRIBE),
        (DATA + "/lag", views.namespace_lag, Needs.DESCRIBE),
        (TOPIC + "/throughput", views.topic_throughput, Needs.DESCRIBE),
        (TOPIC + "/lag", views.topic_lag, Needs.DESCRIBE),
        (TOPIC + "/tiers", views.show_tiers, Needs.DESCRIBE),
    )
]
