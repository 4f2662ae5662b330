"""MirrorMaker 2, as a process that copies every topic under its own name."""

from tests.clients.jvm import QUICK_START
from tests.harness.jars import classpath
from tests.harness.processes import Process, program

PROPERTIES = """
clusters=old,new
old.bootstrap.servers={source}
new.bootstrap.servers={target}
old->new.enabled=true
new->old.emit.heartbeats.enabled=false
replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy
offset-syncs.topic.location=target
tasks.max=4
sync.topic.configs.interval.seconds=1
"""


def mirror_maker(folder, source, target, java_flags=QUICK_START):
    properties = folder / "mirror.properties"
    properties.write_text(PROPERTIES.format(source=source, target=target))
    main = "org.apache.kafka.connect.mirror.MirrorMaker"
    command = [program("java"), *java_flags, "-cp", classpath("mirror"), main, properties]
    return Process([*command, "--clusters", "new"], folder / "mirror.log")
