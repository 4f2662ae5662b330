"""confluent-kafka's AdminClient, against a secured server process."""

import re
import uuid

import pytest
from confluent_kafka import Consumer, KafkaException, Producer, TopicCollection, TopicPartition
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AdminClient,
    NewTopic,
    OffsetSpec,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)

from tests.clients.common import SECONDS
from tests.harness.cluster import Standalone
from tests.harness.waiting import eventually

HOME, PASSWORD = "acme/shop", "correct-horse-battery"
SHA_256, SHA_512 = ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512
MECHANISMS = ("SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN")
IDS = "TRANSACTIONAL_ID"


class Secured:
    def __init__(self, process):
        self.process = process
        self.root = AdminClient(self.settings(f"admin@{HOME}", process.security.token))

    def settings(self, login, password=PASSWORD, mechanism="PLAIN"):
        own = self.process.security.kafka(login, password, mechanism)
        return {"bootstrap.servers": self.process.kafka_address, "log_level": 0, **own}

    def user(self):
        self.set_password(name := f"user-{uuid.uuid4().hex[:8]}")
        return name

    def set_password(self, name, mechanism=SHA_512, password=PASSWORD, iterations=4096):
        info = ScramCredentialInfo(mechanism, iterations)
        change = UserScramCredentialUpsertion(name, info, password.encode())
        done(self.root.alter_user_scram_credentials([change]))

    def ways_in(self, name, password=PASSWORD):
        def works(mechanism):
            refusals = []
            own = self.settings(name, password, mechanism) | {"error_cb": refusals.append}
            client = AdminClient(own)
            asked = client.describe_cluster()
            eventually(lambda: client.poll(0.01) is None or refusals or asked.done())
            assert all("uthentication" in str(each) or "down" in str(each) for each in refusals)
            return not refusals

        return set(filter(works, MECHANISMS))

    def acls(self, name):
        return set(self.root.describe_acls(matching(name)).result(SECONDS))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Standalone(tmp_path_factory.mktemp("administered"), secure=True) as process:
        process.cli("tenant", "create", "acme")
        process.cli("namespace", "create", HOME)
        yield Secured(process)


def done(futures):
    return [future.result(SECONDS) for future in futures.values()]


def acl(user, kind, name, operation, pattern="LITERAL", host="*", permission="ALLOW"):
    principal = user if ":" in user else f"User:{user}"
    return AclBinding(kind, name, pattern, principal, host, operation, permission)


def matching(user, kind="ANY", name=None, pattern="ANY", operation="ANY"):
    return AclBindingFilter(kind, name, pattern, f"User:{user}", None, operation, "ANY")


def of_team(user, prefix):
    rights = [("TOPIC", "READ"), ("TOPIC", "WRITE"), ("TOPIC", "CREATE"), ("GROUP", "READ")]
    rights += [(IDS, "WRITE"), (IDS, "DESCRIBE")]
    return [acl(user, kind, prefix, operation, "PREFIXED") for kind, operation in rights]


def test_acls_read_back_and_keep_two_teams_apart(server):
    red, blue = server.user(), server.user()
    for _ in range(2):
        done(server.root.create_acls(of_team(red, "red-") + of_team(blue, "blue-")))
    assert server.acls(red) == set(of_team(red, "red-"))
    done(server.root.create_acls([acl(blue, "TOPIC", "red-news", "READ")]))
    reds, blues = AdminClient(server.settings(red)), AdminClient(server.settings(blue))
    done(reds.create_topics([NewTopic("red-news")]))
    with pytest.raises(KafkaException, match="lacks the create grant on topic 'red-more'"):
        done(blues.create_topics([NewTopic("red-more")]))

    writer = Producer(server.settings(red) | {"transactional.id": "red-writer"})
    writer.list_topics("red-news", SECONDS)
    writer.init_transactions(SECONDS)
    writer.begin_transaction()
    writer.produce("red-news", b"v")
    rival = Producer(server.settings(blue) | {"transactional.id": "red-writer"})
    with pytest.raises(KafkaException, match="TRANSACTIONAL_ID_AUTHORIZATION_FAILED"):
        rival.init_transactions(SECONDS)
    writer.commit_transaction(SECONDS)

    def first_of(user, group):
        reading = {"group.id": group, "auto.offset.reset": "earliest"}
        with Consumer(server.settings(user) | reading) as consumer:
            consumer.subscribe(["red-news"])
            message = consumer.poll(SECONDS)
            return message.error().name() if message.error() else message.value()

    assert first_of(red, "red-readers") == first_of(blue, "blue-readers") == b"v"
    assert first_of(blue, "red-readers") == "GROUP_AUTHORIZATION_FAILED"
    listed = blues.list_consumer_groups().result(SECONDS).valid
    assert [each.group_id for each in listed] == ["blue-readers"]

    def operations(described):
        return {each.name for each in described.authorized_operations}

    asked = {"include_authorized_operations": True}
    [topic] = done(blues.describe_topics(TopicCollection(["red-news"]), **asked))
    assert operations(topic) == {"READ", "DESCRIBE", "DESCRIBE_CONFIGS"}
    [topic] = done(server.root.describe_topics(TopicCollection(["red-news"]), **asked))
    assert len(operations(topic)) == 8
    [group] = done(reds.describe_consumer_groups(["red-readers"], **asked))
    assert operations(group) == {"READ", "DESCRIBE", "DESCRIBE_CONFIGS"}
    assert operations(reds.describe_cluster(**asked).result(SECONDS)) == {
        "IDEMPOTENT_WRITE",
        "DESCRIBE_CONFIGS",
    }
    assert reds.describe_cluster().result(SECONDS).authorized_operations is None

    [deleted] = done(server.root.delete_acls([matching(blue, "GROUP", "blue-readers", "MATCH")]))
    assert deleted == [acl(blue, "GROUP", "blue-", "READ", "PREFIXED")]
    assert first_of(blue, "blue-readers") == "GROUP_AUTHORIZATION_FAILED"
    audit = server.process.cli("audit").stdout
    assert re.search(f"delete_acl.*User:{blue}.*ALLOW READ on GROUP blue-\\* in {HOME}", audit)


def test_what_grants_cannot_express_is_refused_by_name(server):
    user = server.user()
    causes = {
        acl(user, "TOPIC", "t", "READ", permission="DENY"): "DENY READ on TOPIC t: they only allow",
        acl(user, "TOPIC", "t", "READ", host="127.0.0.1"): "not only '127.0.0.1'",
        acl(user, "TOPIC", "t", "ALL"): "ALLOW ALL on TOPIC t: it comes only with admin",
        acl(user, "TOPIC", "*", "DELETE"): "ALLOW DELETE on TOPIC",
        acl(user, "GROUP", "g", "WRITE"): "no such right",
        acl(user, "GROUP", "g*", "READ"): "take this literal name for a prefix",
        acl(user, "TOPIC", "a b", "READ"): "illegal topic name",
        acl(user, "BROKER", "kafka-cluster", "CREATE"): "CREATE on CLUSTER",
        acl("User:*", "TOPIC", "t", "READ"): "principal 'User:*'",
        acl("Group:staff", "TOPIC", "t", "READ"): "principal 'Group:staff'",
        acl("nobody", "TOPIC", "t", "READ"): "there is no user 'nobody'",
        acl("admin", "TOPIC", "t", "READ"): f"write User:admin@{HOME}",
        acl(f"{user}@public/default", "TOPIC", "t", "READ"): f"write User:{user} ",
    }
    for binding, future in server.root.create_acls(list(causes)).items():
        assert causes[binding] in future.exception(SECONDS).args[0].str()
    assert server.acls(user) == set()


def test_deleting_an_acl_takes_only_its_part_of_a_grant(server):
    user, cli = server.user(), server.process.cli
    cli("grant", "add", user, "consume", HOME, "--topics", "a-*", "--groups", "g")
    cli("grant", "add", user, "produce", "public/default")
    topics = acl(user, "TOPIC", "a-", "READ", "PREFIXED")
    assert server.acls(user) == {topics, acl(user, "GROUP", "g", "READ")}
    done(server.root.delete_acls([matching(user, "GROUP")]))
    assert server.acls(user) == {topics}
    cli("grant", "revoke", user, "consume", HOME, "--topics", "a-*", "--groups", "")
    cli("grant", "add", user, "admin", HOME)
    done(server.root.delete_acls([matching(user)]))
    assert {each.operation for each in server.acls(user)} == {AclOperation.ALL}
    assert re.search(r"produce +public/default +\* +\*", cli("grant", "list", user).stdout)


def test_scram_credentials(server):
    user, root = server.user(), server.root
    assert server.ways_in(user) == {"SCRAM-SHA-512", "PLAIN"}
    server.set_password(user, SHA_256, "another password", 8192)
    assert server.ways_in(user, "another password") == {"SCRAM-SHA-256", "PLAIN"}
    infos = root.describe_user_scram_credentials().result(SECONDS)[user].scram_credential_infos
    assert [(i.mechanism, i.iterations) for i in infos] == [(SHA_256, 8192), (SHA_512, 4096)]

    rotation = ("user", "password", user, "--keep-old-seconds", "600")
    server.process.cli(*rotation, input="the third password")
    assert server.ways_in(user) == {"SCRAM-SHA-512", "PLAIN"}
    assert server.ways_in(user, "the third password") == set(MECHANISMS)
    removal = [UserScramCredentialDeletion(user, SHA_512)]
    done(root.alter_user_scram_credentials(removal))
    assert server.ways_in(user, "the third password") == set()
    with pytest.raises(KafkaException, match="RESOURCE_NOT_FOUND"):
        done(root.alter_user_scram_credentials(removal))


def test_a_refused_credential_makes_no_user_and_reaches_no_other_tenant(server):
    with pytest.raises(KafkaException, match=r"UNACCEPTABLE_CREDENTIAL.*4096 to 16384"):
        server.set_password("weak", iterations=100)
    assert "weak" not in server.process.cli("user", "list").stdout
    with pytest.raises(KafkaException, match="at home in public/default"):
        server.set_password("admin")
    with pytest.raises(KafkaException, match="RESOURCE_NOT_FOUND"):
        done(server.root.describe_user_scram_credentials(["admin"]))


def test_the_largest_timestamp_in_either_tier(server):
    done(server.root.create_topics([NewTopic("times")]))
    producer = Producer(server.settings(f"admin@{HOME}", server.process.security.token))

    def largest_after(*times_ms):
        for time_ms in times_ms:
            producer.produce("times", b"v", timestamp=time_ms)
            assert producer.flush(SECONDS) == 0
        asked = {TopicPartition("times", 0): OffsetSpec.max_timestamp()}
        [found] = done(server.root.list_offsets(asked))
        return found.offset, found.timestamp

    assert largest_after() == (-1, -1)
    assert largest_after(5000, 9000, 9000, 1000) == (1, 9000)
    server.process.cli("topic", "offload", "times", "--evict", "--namespace", HOME)
    assert largest_after() == largest_after(8000, 9000) == (1, 9000)
    assert largest_after(9001, 2) == (6, 9001)
    done(server.root.delete_records([TopicPartition("times", 0, 7)]))
    assert largest_after() == (7, 2)
