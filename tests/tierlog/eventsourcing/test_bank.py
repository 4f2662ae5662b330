"""A small bank on the `eventsourcing` library, and what its own cases leave out."""

import contextlib
import itertools
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from eventsourcing.application import AggregateNotFoundError, Application
from eventsourcing.domain import Aggregate, event
from eventsourcing.persistence import (
    DataError,
    IntegrityError,
    OperationalError,
    ProgrammingError,
    StoredEvent,
    Tracking,
)
from eventsourcing.popo import POPOProcessRecorder
from eventsourcing.system import ProcessApplication, SingleThreadedRunner, System

import tierlog
from tests.harness.processes import free_port
from tests.harness.waiting import eventually
from tierlog.client.session import Session
from tierlog.eventsourcing import Datastore, TierlogProcessRecorder, log


class Account(Aggregate):
    def __init__(self, cents):
        self.cents = cents

    @event("Booked")
    def book(self, cents):
        self.cents += cents


class Bank(Application):
    def open(self, cents):
        self.save(account := Account(cents))
        return account.id

    def transfer(self, payer_id, payee_id, cents):
        payer, payee = map(self.repository.get, (payer_id, payee_id))
        payer.book(-cents)
        payee.book(cents)
        self.save(payer, payee)


class Alarm(Aggregate):
    def __init__(self, cents):
        self.cents = cents


class Watch(ProcessApplication):
    def policy(self, domain_event, processing_event):
        if isinstance(domain_event, Account.Booked) and domain_event.cents >= 1000:
            processing_event.collect_events(Alarm(domain_event.cents))


@pytest.fixture(scope="module")
def client(standalone):
    with tierlog.Client(standalone.http_url) as client:
        yield client


@pytest.fixture
def env(standalone):
    return {
        "PERSISTENCE_MODULE": "tierlog.eventsourcing",
        "TIERLOG_URL": standalone.http_url,
        "TIERLOG_TOPIC_PREFIX": f"{uuid.uuid4().hex}-",
    }


@pytest.fixture
def recorder(standalone):
    with contextlib.closing(Datastore(standalone.http_url)) as datastore:
        recorder = TierlogProcessRecorder(datastore, uuid.uuid4().hex)
        recorder.prepare_topic()
        yield recorder


@pytest.fixture
def received(monkeypatch):
    """How many records each reply had."""
    get, counts = Session.get, []

    async def counting(*arguments, **options):
        reply = await get(*arguments, **options)
        counts.append(len(getattr(reply, "records", ())))
        return reply

    monkeypatch.setattr(Session, "get", counting)
    return counts


def stored(originator_id, *versions):
    return [StoredEvent(originator_id, version, "t", b"%d" % version) for version in versions]


def test_racing_transfers_keep_the_sum_and_a_follower_misses_none(env):
    with Bank(env) as bank:
        accounts = [bank.open(100) for _ in range(4)]

        def teller(seed):
            noise, done = random.Random(seed), 0
            with Bank(env) as own:
                for _ in range(25):
                    with contextlib.suppress(IntegrityError):
                        own.transfer(*noise.sample(accounts, 2), noise.randint(1, 9))
                        done += 1
            return done

        followed = []
        with ThreadPoolExecutor() as pool, bank.recorder.subscribe() as subscription:
            following = pool.submit(lambda: [followed.append(each) for each in subscription])
            done = sum(pool.map(teller, range(4)))
            eventually(lambda: len(followed) == 4 + 2 * done)
        following.result()
        assert 25 <= done < 100
        assert sum(bank.repository.get(each).cents for each in accounts) == 400
        assert followed == bank.recorder.select_notifications(1, 1000)
        assert [each.id for each in followed] == [*range(1, len(followed) + 1)]


def test_a_process_goes_on_where_it_stopped_and_acts_once(env):
    def alarms(*transfers):
        runner = SingleThreadedRunner(System([[Bank, Watch]]), env)
        runner.start()
        try:
            bank, watch = runner.get(Bank), runner.get(Watch)
            for cents in transfers:
                bank.transfer(*accounts, cents)
            assert watch.recorder.max_tracking_id("Bank") == bank.recorder.max_notification_id()
            found = watch.notification_log.select(start=1, limit=10)
            assert watch.recorder.max_notification_id() == found[-1].id
            return [watch.mapper.to_domain_event(each).cents for each in found]
        finally:
            runner.stop()

    with Bank(env) as bank:
        accounts = [bank.open(0), bank.open(0)]
        assert alarms(5, 1000, 6) == [1000]
        bank.transfer(*accounts, 2000)
        assert alarms(3000, 7) == [1000, 2000, 3000]


def test_a_snapshot_spares_the_older_events_in_either_tier(standalone, env, received):
    with Bank({**env, "IS_SNAPSHOTTING_ENABLED": "y"}) as bank:
        account = Account(0)
        for _ in range(500):
            account.book(1)
        bank.save(account)
        bank.take_snapshot(account.id, version=498)
        bank.take_snapshot(account.id, version=7)
        for _ in range(2):
            received.clear()
            assert bank.repository.get(account.id).cents == 500
            assert sum(received) < 50
            assert bank.repository.get(account.id, version=10).cents == 9
            standalone.cli("topic", "offload", bank.recorder.topic, "--evict")


def test_an_erased_aggregate_is_gone_and_the_other_notifications_keep_their_ids(client, env):
    with Bank(env) as bank:
        ada, eve, bob = (bank.open(1) for _ in range(3))
        client.erase(bank.recorder.topic, str(eve).encode())
        with pytest.raises(AggregateNotFoundError):
            bank.repository.get(eve)
        found = bank.recorder.select_notifications(1, 2)
        assert [(each.id, each.originator_id) for each in found] == [(1, ada), (3, bob)]


def test_it_answers_as_the_library_s_own_recorder_does_whatever_the_order_of_versions(recorder):
    model, noise = POPOProcessRecorder(), random.Random(0)

    def is_taken(target, events):
        with contextlib.suppress(IntegrityError):
            ids = target.insert_events(events)
            assert ids == sorted(ids)
            return ids

    for _ in range(40):
        events = [stored(noise.choice("ab"), noise.randrange(25))[0] for _ in range(3)]
        assert is_taken(recorder, events) == is_taken(model, events)
    assert recorder.select_notifications(None, 99) == model.select_notifications(None, 99)
    for gt, lte, desc, limit in itertools.product((None, 9), (None, 20), (0, 1), (None, 1, 3)):
        every = sorted(model.select_events("a", gt=gt, lte=lte), key=lambda e: e.originator_version)
        wanted = every[:: -1 if desc else 1][:limit]
        assert recorder.select_events("a", gt=gt, lte=lte, desc=desc, limit=limit) == wanted


def test_tracking_records_are_passed_over_and_never_searched_far(recorder, received, monkeypatch):
    monkeypatch.setattr(log, "_UNSEARCHED_MAX", 10)
    recorder.insert_tracking(Tracking("up", 1))
    assert recorder.max_notification_id() is None
    assert recorder.insert_events(stored("a", 1), tracking=Tracking("up", 2)) == [3]
    for number in range(3, 100):
        recorder.insert_tracking(Tracking("up", number))
    received.clear()
    assert TierlogProcessRecorder(recorder.datastore, recorder.topic).max_notification_id() == 3
    assert sum(received) < 25
    assert recorder.insert_events(stored("a", 2)) == [101]
    assert [each.id for each in recorder.select_notifications(1, 2)] == [3, 101]
    assert recorder.max_notification_id() == 101
    assert recorder.select_notifications(500, 2) == []


def test_of_two_processes_only_one_records_its_answer_to_a_notification(recorder):
    def answer(number, name):
        with contextlib.suppress(IntegrityError):
            return recorder.insert_events(stored(name, 1), tracking=Tracking("up", number))

    with ThreadPoolExecutor() as pool:
        for number in range(1, 11):
            assert sum(map(bool, pool.map(answer, [number] * 2, (f"a{number}", f"b{number}")))) == 1
    assert len(recorder.select_notifications(None, 99)) == 10


def test_what_cannot_work_is_refused_with_its_cause(client, env, recorder):
    indexed = {"key.index": "true"}
    for prefix, partitions, config, words in (
        ("plain-", 1, {}, "key.index"),
        ("wide-", 2, indexed, "2 partitions"),
        ("compact-", 1, {**indexed, "cleanup.policy": "compact"}, "compacted"),
    ):
        client.create_topic(f"{prefix}bank-events", partitions=partitions, config=config)
        with pytest.raises(ProgrammingError, match=words):
            Bank({**env, "TIERLOG_TOPIC_PREFIX": prefix})
    with pytest.raises(OperationalError, match="bank-events"):
        Bank({**env, "CREATE_TABLE": "no"})
    nobody = {"TIERLOG_URL": f"http://127.0.0.1:{free_port()}", "TIERLOG_RETRY_SECONDS": "0"}
    with pytest.raises(OperationalError) as raised:
        Bank(env | nobody)
    assert isinstance(raised.value.__cause__, tierlog.Unavailable)
    with pytest.raises(DataError, match=r"max\.message\.bytes"):
        recorder.insert_events([StoredEvent("a", 1, "t", bytes(2 << 20))])
    with pytest.raises(DataError, match="may not begin"):
        recorder.insert_events(stored("$tracking/up", 1))
    client.produce(recorder.topic, b"stray")
    with pytest.raises(DataError, match="offset 0"):
        recorder.select_notifications(None, 1)
