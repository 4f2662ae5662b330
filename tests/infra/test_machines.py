"""A cluster that runs from the module's own user data, agent, units and configuration files."""

import json
import ssl
from datetime import UTC, datetime

import pytest

from tests.harness.certificates import Authority
from tests.harness.waiting import eventually
from tests.infra.artifacts import new_wheel
from tests.infra.client import Client
from tests.infra.machines import SECONDS, Fleet, Machine, together
from tests.infra.terraform import MODULE

pytestmark = [pytest.mark.infra, pytest.mark.timeout(1800)]
MEMBERS = {"etcd-1": 0, "etcd-2": 1, "etcd-3": 2}
_SHORT_LIVED = """
import datetime, pathlib, sys
from node_agent import certificates, converge, machine
own = machine.Machine.load(pathlib.Path(sys.argv[1]))
certificates.issue(own, converge.applied(own), datetime.timedelta(days=1))
"""


@pytest.fixture(scope="module")
def fleet(deployed, tmp_path_factory):
    fleet = Fleet(tmp_path_factory.mktemp("fleet"), deployed)
    try:
        yield fleet.start()
    finally:
        fleet.kill()


@pytest.fixture
def client(fleet, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", fleet.aws.endpoint)
    fleet.stops()
    return Client(fleet)


@pytest.fixture
def ledger(client):
    """A producer that writes throughout. Every record is checked afterwards."""
    with client.load() as ledger:
        ledger.wait_for_writes()
        yield ledger
        ledger.verify()


def change(fleet, *options, **arguments):
    """Apply, and return the new machines."""
    fleet.terraform.arguments = {**fleet.terraform.arguments, **arguments}
    fleet.terraform.apply("-refresh=false", *options)
    return fleet.follow()


def replace(kind, name):
    return f'-replace={MODULE}{kind}["{name}"]'


def unprotect(fleet, *names):
    fleet.terraform.run(
        "state", "rm", *(f'{MODULE}terraform_data.protection["{n}"]' for n in names)
    )


def servers(fleet):
    return fleet["broker"] + fleet["offloader"] + fleet["bookie"]


def each_alone(machines):
    return sorted([machine.name] for machine in machines)


def test_records_are_produced_offloaded_and_consumed(fleet, client, ledger):
    status = client.status()
    assert {each["kafka_address"] for each in status["brokers"]} == set(client.bootstrap.split(","))
    assert len({each["zone"] for each in status["bookies"]}) == 3
    assert sorted(fleet.members()) == sorted(MEMBERS)
    assert (len(status["offloaders"]), status["problems"]) == (1, [])


def test_nobody_gets_in_without_credentials(fleet, client):
    assert client.cli("topic", "list", token="x" * 48, check=False).returncode == 1
    for role, port in (("etcd", 2379), ("etcd", 2380), ("bookie", 3181), ("broker", 3182)):
        try:
            with client.connect(fleet[role][0], port) as link:
                assert link.recv(1) == b""
        except (ssl.SSLError, ConnectionError) as error:
            assert not isinstance(error, ssl.SSLCertVerificationError | ConnectionRefusedError)
    for machine in fleet.machines:
        assert client.token not in machine.log
        assert (machine.home / "tls/key.pem").stat().st_mode & 0o777 == 0o600


def test_brokers_answer_to_the_names_of_the_balancer(fleet, client):
    balancer = fleet.terraform.outputs["bootstrap_servers"].partition(":")[0]
    for name in (balancer, "log.example.com"):
        for port in (9092, 8443, 6651):
            assert client.certificate(fleet["broker"][0], port, name)
        with pytest.raises(ssl.SSLCertVerificationError):
            client.certificate(fleet["bookie"][0], 9464, name)


@pytest.mark.parametrize(("role", "port"), [("broker", 9092), ("etcd", 2379)])
def test_a_certificate_is_renewed_without_a_restart(fleet, client, role, port):
    machine = fleet[role][0]

    def days_left():
        return (client.certificate(machine, port).not_valid_after_utc - datetime.now(UTC)).days

    python, env = machine.home / "agent-env/bin/python", {"PYTHONPATH": str(machine.home / "agent")}
    machine.run(python, "-BPc", _SHORT_LIVED, machine.root, env=env)
    eventually(lambda: days_left() == 0, SECONDS)
    assert "renewed" in machine.converge()
    eventually(lambda: days_left() == 29, SECONDS)
    assert "renewed" not in machine.converge()
    assert fleet.stops() == []


def test_a_new_wheel_restarts_one_server_at_a_time(fleet, ledger):
    with new_wheel(fleet.terraform.wheelhouse, "newer") as wheel:
        content = wheel.read_bytes()
    wheel.write_bytes(content)
    assert change(fleet) == []
    fleet["bookie"][0].converge()  # Alone, since these machines share what it installs.
    fleet.roll()
    assert fleet.stops() == each_alone(servers(fleet))
    for machine in servers(fleet):
        machine.run(machine.home / "current/bin/python", "-Pc", "import tierlog.newer")


def test_a_bad_release_stops_at_its_first_server(fleet, ledger):
    first, *others = fleet["bookie"]
    change(fleet, settings={"bookie": {"capacity_bytes": "plenty"}})
    assert "has not stayed ready" in first.converge()
    for machine in others:
        assert machine.converge() == f"waiting: it is the turn of {first.name}"
    ledger.wait_for_writes()
    change(fleet, settings={})
    fleet.roll()
    assert fleet.stops() == [[first.name]]


def test_no_server_restarts_while_a_bookie_is_down(fleet, client, ledger, tmp_path):
    down, offloader = fleet["bookie"][0], fleet["offloader"][0]
    scraper = Authority(tmp_path).issue()
    change(fleet, metrics_ca_pem=scraper.ca.read_text())
    down.node("pause")
    for machine in fleet["bookie"][1:]:
        assert machine.converge() == f"waiting: the bookie at {down.address}:3181 takes no writes"
    assert down.converge() == "paused"
    assert fleet.stops() == [[down.name]]
    down.node("resume")
    fleet.roll()
    assert "tierlog_" in client.metrics(offloader, scraper)


def test_a_wheel_that_is_not_the_planned_one_is_not_installed(fleet):
    s3, bucket = fleet.aws("s3"), fleet.terraform.outputs["control_bucket"]
    text = fleet.control("roles/offloader.json")
    release = json.loads(text)
    release["wheels"][min(release["wheels"])] = "0" * 64
    s3.put_object(Bucket=bucket, Key="roles/offloader.json", Body=json.dumps(release))
    fleet.stops()
    try:
        assert "has the SHA-256" in fleet["offloader"][0].converge()
    finally:
        s3.put_object(Bucket=bucket, Key="roles/offloader.json", Body=text)
    assert fleet.stops() == []


def test_brokers_are_added_and_removed(fleet, client, ledger):
    (new,) = change(fleet, broker_count=3)
    new.until_ready()
    assert len(client.status()["brokers"]) == 3
    ledger.wait_for_writes()
    before = fleet["broker"]
    change(fleet, broker_count=2)
    (gone,) = set(before) - set(fleet["broker"])
    assert not gone.running and "Error" not in gone.log
    assert len(client.status()["brokers"]) == 2

    bucket = fleet.terraform.outputs["control_bucket"]
    fleet.aws("s3").put_object(Bucket=bucket, Key="turn", Body=gone.name)
    fleet.stops()
    change(fleet, settings={"offloader": {"log_level": "info"}})
    fleet.roll()  # The turn does not go down with a broker that had it.
    assert fleet.stops() == each_alone(fleet["offloader"])


def test_a_new_instance_takes_over_a_volume_and_never_formats_it(fleet, client, ledger):
    bookies = {each["id"] for each in client.status()["bookies"]}
    (new,) = change(fleet, replace("aws_instance.stateful", "bookie-2"))
    whole = new.image.read_bytes()
    damaged = bytes(4096) + whole[4096:]
    new.image.write_bytes(damaged)
    assert "has been used, and shows no file system" in new.converge()
    assert new.image.read_bytes() == damaged and not new.running

    new.image.write_bytes(whole)
    new.until_ready()
    uuid = slice(1128, 1144)  # In ext4's superblock.
    assert new.image.read_bytes()[uuid] == whole[uuid]
    assert {each["id"] for each in client.status()["bookies"] if each["alive"]} == bookies


def test_an_etcd_member_rejoins_with_its_volume_or_without(fleet, ledger):
    before = fleet.members()
    (new,) = change(fleet, replace("aws_instance.stateful", "etcd-2"))
    new.until_ready()
    assert fleet.members() == before

    unprotect(fleet, "etcd-2")
    (new,) = change(fleet, replace("aws_ebs_volume.data", "etcd-2"))
    new.until_ready()
    member = fleet.members()["etcd-2"]
    assert member["ID"] != before["etcd-2"]["ID"] and not member.get("isLearner")
    assert len(fleet.members()) == 3


def test_an_etcd_member_is_added_and_removed(fleet, ledger):
    (new,) = change(fleet, etcd_members={**MEMBERS, "etcd-4": 0})
    new.until_ready()
    assert len(fleet.members()) == 4
    fleet.stops()
    fleet.roll()
    assert fleet.stops() == each_alone(servers(fleet))
    assert all(new.address in (m.home / "server.toml").read_text() for m in servers(fleet))

    fleet["etcd"][0].node("etcdctl", "member", "remove", f"{fleet.members()['etcd-4']['ID']:x}")
    unprotect(fleet, "etcd-4")
    change(fleet, etcd_members=MEMBERS)
    fleet.roll()
    assert sorted(fleet.members()) == sorted(MEMBERS)


def test_only_a_final_snapshot_is_restored(fleet, ledger):
    first = fleet["etcd"][0]
    assert (
        "OnUnitInactiveSec=1h"
        in (first.root / "etc/systemd/system/tierlog-snapshot.timer").read_text()
    )
    scheduled = first.node("snapshot").stdout.strip()
    bucket = fleet.terraform.outputs["control_bucket"]
    assert fleet.aws("s3").head_object(Bucket=bucket, Key=scheduled)["ContentLength"] > 10_000
    assert "not a final snapshot" in first.node("restore-etcd", scheduled, check=False).stderr
    assert "still hold a lease" in first.node("snapshot", "--final", check=False).stderr

    for machine in servers(fleet):
        machine.node("pause")
    final = first.node("snapshot", "--final").stdout.strip()
    assert "etcd is running" in first.node("restore-etcd", final, check=False).stderr
    for command in (["pause"], ["restore-etcd", final], ["resume"]):
        together(lambda machine, command=command: machine.node(*command), fleet["etcd"])
    together(Machine.until_ready, fleet["etcd"])
    for machine in reversed(servers(fleet)):
        machine.node("resume")
    assert "not a final snapshot" in first.node("restore-etcd", final, check=False).stderr
    together(Machine.until_ready, servers(fleet))


def test_a_cluster_that_lost_etcd_is_restored_from_the_bucket(fleet, client):
    with client.load() as ledger:
        ledger.verify()
    for machine in fleet.machines:
        machine.node("pause")
    unprotect(fleet, *MEMBERS)
    members = change(fleet, *(replace("aws_ebs_volume.data", name) for name in MEMBERS))
    assert "will not found a second cluster" in members[0].converge()
    bucket = fleet.terraform.outputs["control_bucket"]
    fleet.aws("s3").delete_object(Bucket=bucket, Key="marks/etcd/founded")
    together(Machine.until_ready, members)

    fleet["offloader"][0].node("tierlog", "restore", "--bucket-only")
    names = [machine.name for machine in fleet["bookie"]]
    unprotect(fleet, *names)
    change(fleet, *(replace("aws_ebs_volume.data", name) for name in names))
    for machine in fleet["offloader"] + fleet["broker"]:
        machine.node("resume")
    together(Machine.until_ready, servers(fleet))
    assert ledger.consumed() == ledger.acknowledged


def test_each_call_that_a_machine_made_is_allowed_to_its_role(fleet):
    calls = fleet.aws.calls()
    policies = {role: fleet.aws.policy(f"tierlog-{role}") for role, _, _ in calls}
    assert len(policies) == 4 and any(resource.endswith(".parquet") for _, _, resource in calls)
    assert [call for call in calls if not policies[call[0]].allows(*call[1:])] == []


def test_the_authority_is_replaced_one_server_at_a_time(fleet, client):
    broker = fleet["broker"][0]
    old_issuer = client.certificate(broker, 9092).issuer
    change(fleet, certificate_authorities=["a", "b"])
    fleet.roll()
    assert fleet.stops() == each_alone(fleet.machines)
    client.fetch_ca()
    with client.load() as ledger:
        change(fleet, certificate_authorities=["b", "a"])
        fleet.roll()
        assert fleet.stops() == each_alone(fleet.machines)
        unprotect(fleet, "authority-a")
        change(fleet, certificate_authorities=["b"])
        fleet.roll()
        ledger.verify()
    assert fleet.stops() == each_alone(fleet.machines)
    assert client.certificate(broker, 9092).issuer != old_issuer
