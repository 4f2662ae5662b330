"""The `eventsourcing` library's own test cases for a persistence module, against a real server."""

import uuid

import pytest
from eventsourcing.tests import application, persistence, projection
from eventsourcing.utils import Environment

from tierlog import eventsourcing as module


@pytest.fixture(scope="module")
def datastore(standalone):
    datastore = module.Datastore(standalone.http_url)
    yield datastore
    datastore.close()


class Served:
    @pytest.fixture(autouse=True)
    def _serve(self, standalone, datastore, monkeypatch):
        self.datastore = datastore
        self.settings = {
            "PERSISTENCE_MODULE": module.__name__,
            "TIERLOG_URL": standalone.http_url,
            "TIERLOG_TOPIC_PREFIX": f"{uuid.uuid4().hex}-",
        }
        for name, text in self.settings.items():
            monkeypatch.setenv(name, text)

    def create_recorder(self):
        recorder = self.kind(self.datastore, uuid.uuid4().hex)
        recorder.prepare_topic()
        return recorder


class TextIds:
    def new_originator_id(self):
        return f"tést/{uuid.uuid4()}"


class TestAggregateRecorder(Served, persistence.AggregateRecorderTestCase):
    kind = module.TierlogAggregateRecorder


class TestAggregateRecorderWithTextIds(TextIds, TestAggregateRecorder):
    pass


class TestApplicationRecorder(Served, persistence.ApplicationRecorderTestCase):
    kind = module.TierlogApplicationRecorder

    def test_insert_subscribe(self):
        self.optional_test_insert_subscribe()


class TestTrackingRecorder(Served, persistence.TrackingRecorderTestCase):
    kind = module.TierlogTrackingRecorder


class TestProcessRecorder(Served, persistence.ProcessRecorderTestCase):
    kind = module.TierlogProcessRecorder


class TestNotificationsDoNotInterleave(Served, persistence.NonInterleavingNotificationIDsBaseCase):
    kind = module.TierlogApplicationRecorder


class OwnTrackingRecorder(module.TierlogTrackingRecorder):
    pass


class TestFactory(Served, persistence.InfrastructureFactoryTestCase):
    def setUp(self):
        self.env = Environment("TestCase", self.settings)
        super().setUp()

    def expected_factory_class(self):
        return module.Factory

    def expected_aggregate_recorder_class(self):
        return module.TierlogAggregateRecorder

    def expected_application_recorder_class(self):
        return module.TierlogApplicationRecorder

    def expected_tracking_recorder_class(self):
        return module.TierlogTrackingRecorder

    def tracking_recorder_subclass(self):
        return OwnTrackingRecorder

    def expected_process_recorder_class(self):
        return module.TierlogProcessRecorder


class TestProjection(Served, projection.EventSourcedProjectionTestCase):
    pass


class TestExampleApplication(Served, application.ExampleApplicationTestCase):
    expected_factory_topic = "tierlog.eventsourcing.factory:Factory"


@pytest.mark.long
class TestApplication(Served, application.ApplicationTestCase):
    pass
