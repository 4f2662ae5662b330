"""The rig, with the offloader that production runs."""

import json

from brokers.schemas.messages import Proposal
from offloader.offloader import OffloaderConfig
from offloader.typed_offloader import TypedOffloader


async def start_typed_offloader(rig, **settings):
    await rig.stop_offloaders()
    offloader = TypedOffloader(rig.runtime, rig.store, rig.objects, OffloaderConfig(**settings))
    rig.offloaders.append(offloader)
    await offloader.start()


async def register(log, kind, schema, subject=None):
    proposal = Proposal(schema if isinstance(schema, str) else json.dumps(schema), kind)
    registrar = log.rig.broker.schemas.registrar
    return await registrar.register(
        log.topic.namespace, subject or f"{log.topic.name}-value", proposal
    )
