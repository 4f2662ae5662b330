"""Drives one group by hand, and keeps what it replies and stores."""

from kafka.protocol.consumer.metadata import ConsumerProtocolSubscription

from cursor.groups.changes import CommittedOffset, GroupKey, Profile
from cursor.groups.groups import Groups
from cursor.groups.members import Caller, Now
from cursor.groups.rebalance import GATHER_MS

KEY = GroupKey("public/default", "g")
SESSION_MS = 10_000
REBALANCE_MS = 60_000


def subscription(*topics):
    return bytes(ConsumerProtocolSubscription(version=0, topics=topics, user_data=b"").encode())


def profile(instance=None, protocols=("range",), topics=("t",), session_ms=SESSION_MS):
    return Profile(
        instance_id=instance,
        session_timeout_ms=session_ms,
        rebalance_timeout_ms=REBALANCE_MS,
        protocols=tuple((name, subscription(*topics)) for name in protocols),
    )


class Script:
    def __init__(self):
        self.ms = 0
        self.stored = []
        self.replies = {}
        self.groups = Groups(self.stored.append)
        self.groups.ensure(KEY, self.now)

    @property
    def now(self):
        return Now(self.ms, self.ms)

    @property
    def group(self):
        return self.groups.find(KEY)

    @property
    def rebalancer(self):
        return self.group.rebalancer

    def reply_to(self, name):
        self.replies.pop(name, None)
        return lambda answer: self.replies.__setitem__(name, answer)

    def caller(self, name, instance=None):
        return Caller(name, self.rebalancer.generation, instance)

    def enter(self, name, **options):
        self.rebalancer.enter(name, "consumer", profile(**options), self.now, self.reply_to(name))

    def join(self, name, **options):
        self.rebalancer.join(name, "consumer", profile(**options), self.now, self.reply_to(name))

    def sync(self, name, **assignments):
        self.rebalancer.sync(self.caller(name), assignments, self.now, self.reply_to(name))

    def heartbeat(self, name, instance=None):
        self.rebalancer.heartbeat(self.caller(name, instance), self.now)

    def wait(self, ms, alive=()):
        """Ticks only when the group asks for it, as the coordinator does."""
        end_ms = self.ms + ms
        while self.ms < end_ms:
            self.ms = min(
                end_ms, self.ms + SESSION_MS // 2, self.rebalancer.deadline_ms() or end_ms
            )
            for name in alive:
                self.rebalancer.authenticate(self.caller(name), self.now)
            if self.ms == self.rebalancer.deadline_ms():
                self.rebalancer.tick(self.now)

    def form(self, *names, static=False):
        """A stable group, in which each member is assigned its own name."""
        for name in names:
            self.enter(name, instance=name.upper() if static else None)
        self.wait(GATHER_MS)
        self.sync(names[0], **{name: name.encode() for name in names})
        for name in names[1:]:
            self.sync(name)
        return self

    def at(self, offset, topic="t", partition=0):
        return [CommittedOffset(topic, "id", partition, offset, self.ms)]

    def offsets(self):
        return {slot: each.offset for slot, each in self.group.positions.committed.items()}

    def fail_over(self):
        self.groups = Groups(self.stored.append)
        for change in self.stored:
            self.groups.apply(change, self.now)
