import pytest

from brokers.log.errors import TooLarge
from tests.simulator.client import Client
from tests.simulator.runner import require_success
from tierlog.errors import OffsetOutOfRange, OutcomeUnknown
from tierlog.records.plain import Record, encode_batch


def test_a_refusal_after_a_lost_reply_leaves_a_write_in_doubt_and_a_read_refused(monkeypatch):
    async def story(world):
        await world.start()
        topic = await world.create_topic("t")
        client, batch = Client(world, topic), encode_batch([Record(value=b"v")])
        await client.insist(lambda: client.append(batch))
        owner = world.owner(topic.partition(0))
        logs, ask_once, failures = owner.server.logs, owner.server.router.ask_once, []

        def failing(partition, *arguments):
            if partition == topic.partition(0):
                raise failures.pop(0)
            return ask_once(partition, *arguments)

        monkeypatch.setattr(owner.server.router, "ask_once", failing)
        failures += OutcomeUnknown("no reply"), TooLarge("the setting has changed")
        with pytest.raises(OutcomeUnknown):
            await owner.call(logs.append(topic, 0, batch, b"request"))
        failures += OutcomeUnknown("no reply"), OffsetOutOfRange("it is gone")
        with pytest.raises(OffsetOutOfRange):
            await owner.call(logs.read(topic, 0, 0, 1))

    require_success(story, 0)
