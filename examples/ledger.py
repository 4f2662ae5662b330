"""A bank ledger with no database but the log: commands, transfers, snapshots and a projection.

With a broker running (`tierlog standalone --data-dir data`):

    python examples/ledger.py
"""

import contextlib
import json
from collections import Counter
from dataclasses import asdict, dataclass

import tierlog

ACCOUNTS, SNAPSHOTS = "ledger-accounts", "ledger-snapshots"
PARTITIONS = 4
SNAPSHOT_EVERY = 20


class Refused(Exception):
    """A command would break a rule of the bank."""


@dataclass
class Account:
    version: int = tierlog.NO_EVENTS
    is_open: bool = False
    cents: int = 0

    def apply(self, event, version):
        self.version = version
        self.is_open = {"opened": True, "closed": False}.get(event["type"], self.is_open)
        self.cents += event.get("cents", 0)

    def can_take(self, cents):
        return self.is_open and self.cents + cents >= 0


class Bank:
    def __init__(self, client):
        self.client = client

    def create_topics(self):
        for topic, policy in ((ACCOUNTS, "delete"), (SNAPSHOTS, "compact")):
            config = {"key.index": "true", "cleanup.policy": policy}
            self.client.create_topic(topic, partitions=PARTITIONS, config=config, exist_ok=True)

    def open(self, name):
        self._run(name, lambda account: account.version == tierlog.NO_EVENTS, {"type": "opened"})

    def close(self, name):
        self._run(name, lambda account: account.is_open and not account.cents, {"type": "closed"})

    def book(self, name, cents):
        """A deposit, or with negative cents a withdrawal."""
        self._run(name, lambda account: account.can_take(cents), {"type": "booked", "cents": cents})

    def erase(self, name):
        """The snapshots hold the account's data too."""
        for topic in (ACCOUNTS, SNAPSHOTS):
            self.client.erase(topic, name.encode())

    def load(self, name):
        """From the latest snapshot and the events after it. A stale snapshot only costs time."""
        account = Account()
        for record in self.client.history(SNAPSHOTS, name.encode(), latest=True):
            account = Account(**json.loads(record.value))
        # A snapshot counts only while its last event is in the log: an erasure may have taken it.
        events = list(self._events(name, after=max(account.version, 0) - 1))
        if events and events[0][1] == account.version:
            del events[0]
        elif account.version != tierlog.NO_EVENTS:
            account, events = Account(), list(self._events(name, tierlog.NO_EVENTS))
        for event, version in events:
            account.apply(event, version)
        if len(events) >= SNAPSHOT_EVERY:
            self.client.produce(SNAPSHOTS, _encode(asdict(account)), key=name.encode())
        return account

    def transfer(self, payer, payee, cents):
        """Both accounts change, or neither does."""
        if cents <= 0 or payer == payee:
            raise Refused("a transfer moves a positive amount to another account")
        while True:
            events, versions = [], {}
            for name, amount in ((payer, -cents), (payee, cents)):
                if not (account := self.load(name)).can_take(amount):
                    raise Refused(f"{name} cannot take {amount} cents")
                event = _encode({"type": "transferred", "cents": amount})
                events.append(tierlog.NewRecord(event, key=name.encode()))
                versions[name.encode()] = account.version
            with contextlib.suppress(tierlog.VersionConflict):
                return self.client.append_atomically(ACCOUNTS, events, expected_versions=versions)

    def _run(self, name, is_allowed, event):
        """A command: load, decide, append. After a conflict it decides again, on the new state."""
        while True:
            account = self.load(name)
            if not is_allowed(account):
                raise Refused(f"{name}: {event} is not allowed for {account}")
            with contextlib.suppress(tierlog.VersionConflict):
                key, version = name.encode(), account.version
                return self.client.append(ACCOUNTS, key, [_encode(event)], expected_version=version)

    def _events(self, name, after):
        for record in self.client.history(ACCOUNTS, name.encode(), from_version=after + 1):
            yield json.loads(record.value), record.offset


class Balances:
    """A projection: every account's balance, from the topic as a log."""

    def __init__(self, client):
        self.client = client
        self.cents = Counter()
        self.next_offsets = dict.fromkeys(range(PARTITIONS), 0)

    def catch_up(self):
        for partition, offset in self.next_offsets.items():
            for record in self.client.read(ACCOUNTS, partition=partition, offset=offset):
                self.cents[record.key.decode()] += json.loads(record.value).get("cents", 0)
                self.next_offsets[partition] = record.offset + 1
        return self.cents


def _encode(event):
    return json.dumps(event).encode()


def main():
    with tierlog.Client() as client:
        bank = Bank(client)
        bank.create_topics()
        for name in ("ada", "bob"):
            with contextlib.suppress(Refused):  # From an earlier run.
                bank.open(name)
        bank.book("ada", 10_000)
        for payee in ("bob", "nobody"):
            try:
                bank.transfer("ada", payee, 2500)
                print(f"ada pays {payee}: done")
            except Refused as refusal:
                print(f"ada pays {payee}: {refusal}")
        balances = Balances(client).catch_up()
        for name in ("ada", "bob"):
            print(f"{name}: {balances[name]} cents")


if __name__ == "__main__":
    main()
