"""A real Apache Kafka on loopback. The client tests run against it too, to show any difference."""

from tests.clients.jvm import java, run_java
from tests.harness.processes import Process, free_port, is_listening

SETTINGS = """
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:{controller_port}
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}{more_listeners}
log.dirs={folder}
log.cleaner.backoff.ms=200
log.cleaner.dedupe.buffer.size=4194304
group.initial.rebalance.delay.ms=300
offsets.topic.num.partitions=2
offsets.topic.replication.factor=1
share.coordinator.state.topic.num.partitions=2
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.abort.timed.out.transaction.cleanup.interval.ms=500
"""


class ApacheKafka(Process):
    def __init__(self, folder, more_settings="", more_listeners="", format_flags=()):
        self._port = free_port()
        self.kafka_address = f"127.0.0.1:{self._port}"
        settings = folder / "server.properties"
        self.data_dir = folder / "data"
        ports = {"port": self._port, "controller_port": free_port()}
        text = SETTINGS.format(**ports, folder=self.data_dir, more_listeners=more_listeners)
        settings.write_text(text + more_settings)
        cluster = ("-t", "A" * 21 + "g", "-c", settings)
        run_java("kafka.tools.StorageTool", "format", *cluster, *format_flags)
        super().__init__(java("kafka.Kafka", settings), folder / "kafka.log")

    def wait_ready(self):
        self.wait_until(lambda: is_listening(self._port))
        return self
