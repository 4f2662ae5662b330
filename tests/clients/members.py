"""A group whose members are processes, each with some client and protocol.

A member prints `record VALUE`, and `assigned`, `revoked` or `lost` with `MICROS TOPIC NUMBER`.
A topic that starts with ^ is a pattern. SIGTERM makes it commit and leave.
"""

import contextlib
import sys
from pathlib import Path

from tests.clients.jvm import java
from tests.clients.readers import go_clients
from tests.harness.processes import Process
from tests.harness.waiting import eventually

SECONDS = 60
CONSUMER = "group.protocol=consumer"


class Member(Process):
    def lines(self, *kinds):
        split = (line.split() for line in self.log.split("\n")[:-1])
        return [words for words in split if words and words[0] in kinds]

    @property
    def events(self):
        told = self.lines("assigned", "revoked", "lost")
        return [(int(micros), kind, (topic, int(number))) for kind, micros, topic, number in told]

    @property
    def partitions(self):
        latest = {slot: kind for _, kind, slot in self.events}
        return {slot for slot, kind in latest.items() if kind == "assigned"}


class Members(contextlib.ExitStack):
    """The group is named like its topic."""

    def __init__(self, address, topic, folder):
        super().__init__()
        self.address, self.name, self._folder = address, topic, folder
        self.all = []

    def add(self, client, *settings, topic=None):
        arguments = [self.address, self.name, topic or self.name, *settings]
        if client == "java":
            command = java("GroupMember", *arguments)
        elif client == "librdkafka":
            command = [sys.executable, "-P", Path(__file__).with_name("member.py"), *arguments]
        else:
            command = [go_clients(), "franz-go-member", self.address, self.name]
        member = Member(command, self._folder / f"{len(self.all)}-{client}.log")
        self.all.append(self.enter_context(member))
        return member

    @property
    def records(self):
        return sorted(int(value) for member in self.all for _, value in member.lines("record"))

    def settle(self, *shares):
        """Waits until the running members have that many partitions, in any order."""

        def settled():
            found = [member.partitions for member in self.all if member.running]
            logs = [member.log[-1000:] for member in self.all]
            assert sorted(map(len, found)) == sorted(shares), logs
            return len(set().union(*found)) == sum(shares)

        eventually(settled, SECONDS, ignoring=AssertionError)

    def check_handovers(self):
        """No partition was ever with two members, or taken from one without warning."""
        holders = {}
        events = [(*event, member) for member in self.all for event in member.events]
        for _, kind, slot, member in sorted(events, key=lambda event: event[0]):
            assert kind != "lost", (slot, member.log_path)
            if kind == "assigned":
                assert holders.setdefault(slot, member) is member, (slot, member.log_path)
            elif holders.get(slot) is member:
                del holders[slot]
