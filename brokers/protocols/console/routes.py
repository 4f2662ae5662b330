"""The console's routes. They change with it, and are no part of the API."""

from brokers.access.needs import Needs
from brokers.protocols.console import changes, files, records, schemas, session, topics, views
from brokers.protocols.http.route import Route

DATA = "/console/data"
TOPIC = DATA + "/topics/{topic}"
PARTITION = TOPIC + "/partitions/{partition}"

_READS = (
    ("/", files.show_console, Needs.NOTHING),
    ("/console/{file}", files.show_file, Needs.NOTHING),
    (DATA + "/session", session.show_session, Needs.SIGN_IN),
    (DATA + "/cluster/throughput", views.cluster_throughput, Needs.MONITOR),
    (DATA + "/cluster/lag", views.cluster_lag, Needs.MONITOR),
    (DATA + "/topics", topics.search_topics, Needs.DESCRIBE),
    (DATA + "/lag", views.namespace_lag, Needs.DESCRIBE),
    (DATA + "/subjects", schemas.list_subjects, Needs.DESCRIBE),
    (DATA + "/subject", schemas.show_subject, Needs.DESCRIBE),
    (TOPIC, topics.show_topic, Needs.DESCRIBE),
    (TOPIC + "/throughput", views.topic_throughput, Needs.DESCRIBE),
    (TOPIC + "/lag", views.topic_lag, Needs.DESCRIBE),
    (TOPIC + "/tiers", topics.show_tiers, Needs.DESCRIBE),
    (TOPIC + "/places", changes.find_places, Needs.DESCRIBE),
    (TOPIC + "/encoding", changes.show_encoding, Needs.DESCRIBE),
    (TOPIC + "/effect", changes.try_setting, Needs.ADMIN),
    (TOPIC + "/history", records.show_history, Needs.CONSUME),
    (PARTITION + "/records", records.show_page, Needs.CONSUME),
    (PARTITION + "/record", records.show_record, Needs.CONSUME),
)
_CHANGES = (
    (TOPIC + "/records", changes.produce_record, Needs.PRODUCE),
    (TOPIC + "/subscriptions/{subscription}/seek", changes.seek_subscription, Needs.CONSUME),
)

PAGES = [
    Route(method, path, handler, "For the console", needs=needs, by_hand=method == "POST")
    for method, table in (("GET", _READS), ("POST", _CHANGES))
    for path, handler, needs in table
]
