"""What a seed does. A scenario is `async def scenario(world)`, and raises if a check fails."""

import asyncio
from dataclasses import replace

from metadata.upgrade import raise_format
from tests.simulator.cold_workload import cold
from tests.simulator.consumer_group_workload import ConsumerGroupWorkload
from tests.simulator.dead_letter_workload import dead_letters
from tests.simulator.erasure_workload import erasure
from tests.simulator.event_workload import EventWorkload
from tests.simulator.faults import Faults
from tests.simulator.group_workload import GroupWorkload
from tests.simulator.hot_mistakes import found_in_format_1
from tests.simulator.key_scan_workload import LateIndex, erasure_by_scan
from tests.simulator.log_workload import LogWorkload
from tests.simulator.producer_workload import ProducerWorkload
from tests.simulator.restore_workload import RestoreWorkload
from tests.simulator.revocation_workload import revocation
from tests.simulator.share_group_workload import ShareGroupWorkload
from tests.simulator.stores import at_once
from tests.simulator.subscription_workload import SubscriptionWorkload
from tests.simulator.transaction_workload import TransactionWorkload
from tests.simulator.transfer_workload import TransferWorkload

FAULT_SECONDS = 12


async def log(world):
    """Writes, reads, rolls, takeovers, repair and offload, under every kind of fault."""
    random = world.random
    memory_bytes = random.choice((64 << 10, 64 << 20))
    world.broker_config = replace(world.broker_config, memory_bytes=memory_bytes)
    world.bookie_config = replace(world.bookie_config, capacity_bytes=random.choice((0, 2 << 20)))
    offloaders = random.choice((0, 1, 1, 2))
    if not world.only_fault and random.random() < 0.25:
        found_in_format_1(world)
        upgrade_at = random.uniform(0, 2 * FAULT_SECONDS)
        world.outside.later(upgrade_at, lambda: at_once(raise_format(world.etcd.store)))
    await world.start(random.choice((3, 3, 4, 5)), random.choice((2, 2, 3)), offloaders)
    config = {
        "segment.bytes": random.choice((8000, 30_000, 1 << 30)),
        "segment.ms": random.choice((3000, 300_000, 300_000)),
        "local.retention.ms": random.choice((0, 60_000)),
    }
    topic = await world.create_topic("events", random.choice((1, 1, 1, 2)), config)
    workloads = [LogWorkload(world, topic, number) for number in range(topic.partitions)]
    for workload in workloads:
        workload.start()
    faults = Faults(world, topic.partition_ids())
    await faults.inject(FAULT_SECONDS)
    if not offloaders:
        world.add_offloader()
    await faults.heal()
    await asyncio.gather(*(workload.finish() for workload in workloads))


SCENARIOS = {
    "log": log,
    "cold": cold,
    "events": EventWorkload.scenario,
    "erasure": erasure,
    "erasure-by-scan": erasure_by_scan,
    "late-index": LateIndex.scenario,
    "dead-letters": dead_letters,
    "revocation": revocation,
    "producers": ProducerWorkload.scenario,
    "restore": RestoreWorkload.scenario,
    "groups": GroupWorkload.scenario,
    "consumer-groups": ConsumerGroupWorkload.scenario,
    "subscriptions": SubscriptionWorkload.scenario,
    "share-groups": ShareGroupWorkload.scenario,
    "transactions": TransactionWorkload.scenario,
    "transfers": TransferWorkload.scenario,
}
