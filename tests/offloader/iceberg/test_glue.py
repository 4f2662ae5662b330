import uuid

import boto3
import pytest
from pyiceberg.catalog.glue import GlueCatalog

from offloader.iceberg.glue import database_name, table_name
from tests.offloader.rig import DAY_MS, becomes
from tests.offloader.typed_rig import start_typed_offloader
from tierlog.errors import Invalid

pytestmark = pytest.mark.parametrize("store_url", ["s3"], indirect=True)


@pytest.fixture
async def prefix(bare_rig):
    await bare_rig.start()
    await start_typed_offloader(bare_rig, glue_prefix=(prefix := f"t{uuid.uuid4().hex[:8]}"))
    return prefix


async def test_glue_names_the_current_version_until_the_topic_is_purged(
    bare_rig, prefix, s3_server
):
    settings = {"endpoint": s3_server.endpoint, "region": "us-east-1"}
    both = {f"{api}.{name}": text for api in ("glue", "s3") for name, text in settings.items()}
    catalog, database = GlueCatalog("glue", **both), f"{prefix}_public_default"
    logs = [await bare_rig.create(name) for name in ("orders", "Orders")]
    for count in (1, 2):
        await logs[0].offload(b"a")
        assert len(catalog.load_table((database, "orders")).scan().to_arrow()) == count
    await logs[1].offload(b"b")
    assert len(catalog.list_tables(database)) == 2

    await bare_rig.broker.topics.delete(logs[0].topic.namespace, "orders")
    await bare_rig.pass_time(DAY_MS + 1000)
    await start_typed_offloader(bare_rig, glue_prefix=prefix)
    await becomes(lambda: catalog.list_tables(database), [(database, table_name("Orders"))])


async def test_a_table_of_somebody_else_is_left_alone_and_offload_goes_on(
    bare_rig, prefix, s3_server
):
    glue = boto3.client("glue", endpoint_url=s3_server.endpoint)
    database = database_name(prefix, "public/default")
    glue.create_database(DatabaseInput={"Name": database})
    glue.create_table(DatabaseName=database, TableInput={"Name": "events", "Owner": "them"})
    log = await bare_rig.create()
    await log.seal(b"a")
    await bare_rig.problem_with("is not tierlog's")
    assert log.rows("value") == [b"a"]
    assert glue.get_table(DatabaseName=database, Name="events")["Table"]["Owner"] == "them"


async def test_names_stay_apart_and_a_bad_prefix_is_refused(bare_rig):
    assert len({table_name(name) for name in ("a_b", "a-b", "a.b", "A_b")}) == 4
    assert database_name("p", "a_b/c") != database_name("p", "a/b_c")
    with pytest.raises(Invalid, match="--glue-prefix"):
        await start_typed_offloader(bare_rig, glue_prefix="Not plain")
