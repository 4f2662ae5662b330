"""The offloader as it is deployed: with typed columns and Iceberg tables."""

from metadata.cluster.identity import join_cluster
from metadata.store import Store
from offloader.files.typed import Converters
from offloader.iceberg.tables import IcebergTables
from offloader.offloader import Offloader, OffloaderConfig
from tierlog.cold.claim import check_claim
from tierlog.cold.objects import ObjectStore
from tierlog.runtime import Runtime

_GLUE_THREADS = 4


class TypedOffloader(Offloader):
    def __init__(
        self, runtime: Runtime, store: Store, objects: ObjectStore, config: OffloaderConfig
    ) -> None:
        async def check_bucket() -> None:
            await check_claim(objects, (await join_cluster(store, runtime)).id)

        self._converters = Converters(runtime, store, objects, check_bucket)
        super().__init__(runtime, store, objects, config, self._converters)
        catalog = None
        if config.glue_prefix:
            from offloader.iceberg.glue import Glue  # botocore takes a third of a second to import.

            catalog = Glue(runtime.new_pool(_GLUE_THREADS), store, config.glue_prefix)
        # With the cluster's clock, so that a wrong one expires no version of a table.
        self._tables = self._iceberg = IcebergTables(
            self._runtime, objects, self._converters, check_bucket, config.grace_ms, catalog
        )

    async def start(self) -> None:
        await super().start()
        await self._converters.start(self.tasks)
        self._iceberg.start(self.tasks)
