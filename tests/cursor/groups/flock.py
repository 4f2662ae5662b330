"""Drives a group of the consumer protocol by hand, with classic members among them."""

import msgspec
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

from cursor.groups.assignors import Shape
from cursor.groups.changes import Change, CommittedOffset, Profile
from cursor.groups.consumers import Heartbeat, check_heartbeat
from cursor.groups.groups import Groups
from cursor.groups.members import Caller
from tests.cursor.groups.script import KEY, REBALANCE_MS, SESSION_MS, Script


def classic_profile(owned=(), topics=("t",), instance=None, assignor="cooperative-sticky"):
    metadata = ConsumerProtocolSubscription(
        version=1, topics=topics, user_data=b"x", owned_partitions=_by_name(owned)
    )
    return Profile(
        instance_id=instance,
        session_timeout_ms=SESSION_MS,
        rebalance_timeout_ms=REBALANCE_MS,
        protocols=((assignor, bytes(metadata.encode())),),
    )


def assignment_of(slots, user_data=b""):
    made = ConsumerProtocolAssignment(
        version=1, assigned_partitions=_by_name(slots), user_data=user_data
    )
    return bytes(made.encode())


def slots_in(assignment):
    topics = ConsumerProtocolAssignment.decode(assignment).assigned_partitions if assignment else ()
    return {(each.topic, number) for each in topics for number in each.partitions}


def _by_name(slots):
    names = sorted({name for name, _ in slots})
    return [(name, sorted(n for each, n in slots if each == name)) for name in names]


class Flock(Script):
    def __init__(self, **partitions):
        self.shapes, self.epochs, self.told = {}, {}, {}
        self.ms, self.stored, self.replies = 0, [], {}
        for name, count in (partitions or {"t": 4}).items():
            self.create(name, count)
        self.fail_over()
        self.groups.ensure(KEY, self.now)

    def create(self, name, partitions, id=None):
        self.shapes[name] = Shape(name, id or f"{name}-id", partitions)

    def fail_over(self, changes=None):
        """Through the bytes that a log would hold."""
        self.groups = Groups(self.stored.append, lambda _, name: self.shapes.get(name))
        data = msgspec.json.encode(self.stored if changes is None else changes)
        for change in msgspec.json.decode(data, type=list[Change]):
            self.groups.apply(change, self.now)

    @property
    def reconciler(self):
        return self.group.reconciler

    def send(self, name, epoch, **fields):
        self.ms += 1
        check_heartbeat(beat := Heartbeat(name, epoch, **fields))
        return self.group.reconcile(beat, self.now)

    def beat(self, name, epoch=None, **fields):
        """Returns the numbers of the partitions that the member should now have."""
        answer = self.send(name, self.epochs[name] if epoch is None else epoch, **fields)
        self.epochs[name] = answer.epoch
        if answer.assignment is not None:
            self.told[name] = answer.assignment
        return [part.number for part in self.told[name]]

    def arrive(self, name, **fields):
        said = {"rebalance_timeout_ms": REBALANCE_MS, "topics": ("t",), "owned": ()}
        return self.beat(name, 0, **said | fields)

    def acknowledge(self, name):
        return self.beat(name, owned={(part.topic_id, part.number) for part in self.told[name]})

    def converge(self, *names):
        return [[self.acknowledge(name) for name in names] for _ in range(4)][-1]

    def commit(self, name, epoch, number, topic="t"):
        position = CommittedOffset(topic, self.shapes[topic].id, number, 7, self.ms)
        self.group.commit(Caller(name, epoch), [position], self.now)

    def classic_join(self, name, new=False, may_read=lambda _: True, **options):
        said, reply = classic_profile(**options), self.reply_to(name)
        self.group.join(name, "consumer", said, self.now, reply, new, may_read)

    def classic_sync(self, name, generation, **assignments):
        self.group.sync(Caller(name, generation), assignments, self.now, self.reply_to(name))
        return slots_in(self.replies.get(name))

    def pass_time(self, ms):
        self.ms += ms
        self.group.tick(self.now)
