import json
import runpy

import pytest

import spark_tiered_reader as tiered
from tests.harness.processes import ROOT
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.live import LiveTopic


def transfer(payer, payee, cents):
    return json.dumps({"from": payer, "to": payee, "cents": cents})


@pytest.mark.long
def test_balances_are_rebuilt_from_history_and_kept_current_over_a_restart(spark, server, tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "balances.py"))
    transfers = LiveTopic(server, name="transfers")
    balances = LiveTopic(server, name="balances", config={"cleanup.policy": "compact"})
    places = {"store": server.store_url, "url": server.http_url, "checkpoint": str(tmp_path)}

    transfers.produce([transfer("ada", "bob", 250), transfer("bob", "cy", 100)])
    transfers.offload(evict=True)
    assert example["keep_current"](spark, **places, once=True).awaitTermination(200)
    query = example["keep_current"](spark, **places, once=False)
    try:
        transfers.produce([transfer("cy", "ada", 30)])
        eventually(lambda: any(batch.numInputRows for batch in query.recentProgress), 120)
    finally:
        query.stop()

    balances.offload(compact=True)
    kept = balances.read(spark, tail=False).collect()
    expected = [("ada", -220), ("bob", 150), ("cy", 70)]
    assert sorted((row.key.decode(), json.loads(row.value)["cents"]) for row in kept) == expected
    history = tiered.read(spark, "transfers", store=server.store_url, tail=server.http_url)
    assert sorted(example["balances_of"](history).collect()) == expected
