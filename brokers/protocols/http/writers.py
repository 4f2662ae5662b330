"""The route by which a driver and its tasks, such as Spark's, store their rows exactly once."""

from brokers.access.needs import Needs
from brokers.protocols.http.route import TOPIC, Call, Routes
from tierlog.api.writers import WriterReply, WriterStep

ROUTES = Routes()


@ROUTES.add(
    "POST", TOPIC + "/writers", Needs.PRODUCE, "Take a step of an exactly-once write", WriterStep
)
async def take_writer_step(call: Call) -> WriterReply:
    topic, request = await call.topic(), await call.body(WriterStep)
    name = f"{topic.name}/{request.writer}"
    call.caller.require(call.needs, call.namespace, name, "transactional_ids")
    if max(getattr(request.step, "partitions", [0])) >= topic.partitions:
        topic = await call.current_topic()  # Another broker may have just added partitions.
    return await call.core.transactions.take_writer_step(topic, request)
