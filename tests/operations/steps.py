"""The steps that the procedures in docs/guides share."""

import json
import subprocess

from tests.faults.ledger import SECONDS
from tests.faults.watching import healthy
from tests.harness.waiting import eventually

PARTITIONS = 4
SEGMENT_BYTES = 64 << 10
LEASE_SECONDS = 10
"""Above the default, so that a busy machine is not taken for a dead server."""


def restart(node):
    assert node.stop() == 0, node.log[-2000:]
    node.start().wait_ready()


def restart_servers(cluster, ledger):
    for node in (*cluster.bookies, *cluster.offloaders, *cluster.brokers):
        healthy(cluster)
        restart(node)
        ledger.wait_for_writes()


def set_flags(process, **flags):
    """For its next start."""
    for name, value in flags.items():
        flag, words = f"--{name.replace('_', '-')}", process.command
        if flag in words:
            words[words.index(flag) + 1] = value
        else:
            kept = [word for word in words if not word.startswith(f"{flag}=")]
            process.command = [*kept, f"{flag}={value}"]


def flag_of(member, name):
    return next(w.partition("=")[2] for w in member.command if w.startswith(f"--{name}="))


def etcdctl(members, *args):
    """Tried until it works: etcd refuses a change of members for some seconds after the last."""
    endpoints = ",".join(member.address for member in members if member.running)

    def attempt():
        command = ["etcdctl", f"--endpoints={endpoints}", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return eventually(attempt, SECONDS).stdout


def member_ids(cluster):
    """By peer URL."""
    listed = json.loads(etcdctl(cluster.etcd.members, "member", "list", "--write-out=json"))
    return {each["peerURLs"][0]: f"{each['ID']:x}" for each in listed["members"]}


def restore_snapshot(path, member, token):
    flags = ("name", "data-dir", "initial-cluster", "initial-advertise-peer-urls")
    command = ["etcdutl", "snapshot", "restore", path, f"--initial-cluster-token={token}"]
    command += [f"--{name}={flag_of(member, name)}" for name in flags]
    subprocess.run(command, check=True, capture_output=True)
