"""The alert rules, the example configuration and the manual's queries, in Prometheus's own tool."""

import re
import shutil
import subprocess

import pytest
import yaml

from tests.harness.processes import ROOT, program
from tests.monitoring.rules import FOLDER, RULES

pytestmark = pytest.mark.infra


def steady(value):
    return f"{value}+0x60"


def rising(per_minute):
    return f"0+{per_minute}x60"


def slow_or_quick(name, labels=""):
    return {
        f'{name}_bucket{{{labels}le="0.1"}}': (rising(50), rising(100)),
        f'{name}_bucket{{{labels}le="1.0"}}': rising(100),
        f'{name}_bucket{{{labels}le="+Inf"}}': rising(100),
    }


ZERO_IS_BAD, ONE_IS_BAD, GROWTH_IS_BAD = (
    (steady(0), steady(1)),
    (steady(1), steady(0)),
    (rising(1), steady(3)),
)
# An hour of each series: as it must fire the alert and as it must not, or one for both.
CASES = {
    "ServerDown": {'up{job="tierlog-nodes"}': ZERO_IS_BAD, 'up{job="other"}': steady(0)},
    "ServerNotReady": {'tierlog_ready{role="bookie"}': ZERO_IS_BAD},
    "NoBroker": {
        'tierlog_ready{role="broker",instance="a"}': ZERO_IS_BAD,
        'tierlog_ready{role="broker",instance="b"}': steady(0),
        'tierlog_ready{role="broker",cluster="other"}': steady(1),
        'tierlog_ready{role="bookie"}': steady(1),
    },
    "MetadataDown": {
        'tierlog_metadata_up{instance="a"}': ZERO_IS_BAD,
        'tierlog_metadata_up{instance="b"}': steady(0),
    },
    "PartitionsFailing": {"tierlog_failing_partitions": ONE_IS_BAD},
    "BookieDown": {'tierlog_nodes{role="bookie",state="down"}': (steady(1), "0+0x57 1 1 1")},
    "TooFewBookies": {
        'tierlog_nodes{role="bookie",state="up"}': (steady(1), steady(2)),
        "tierlog_ack_quorum": steady(2),
    },
    "UnderReplicated": {"tierlog_under_replicated_segments": ONE_IS_BAD},
    "DiskFilling": {
        "tierlog_bookie_used_bytes": (steady(80), steady(50)),
        "tierlog_bookie_free_bytes": steady(20),
    },
    "DiskFaults": {"tierlog_bookie_disk_faults_total": ("0+0x55 1+0x4", steady(1))},
    "DiskSlow": slow_or_quick("tierlog_bookie_sync_seconds"),
    "NoOffloader": {'tierlog_nodes{role="offloader",state="up"}': ZERO_IS_BAD},
    "BucketDown": {"tierlog_bucket_up": ZERO_IS_BAD},
    "OffloadBehind": {"tierlog_offload_backlog_age_seconds": (rising(60), steady(60))},
    "SegmentsPilingUp": {"tierlog_hot_segments_max": (steady(230), steady(20))},
    "OffloaderFailing": {"tierlog_offloader_problems": ONE_IS_BAD},
    "RequestsFailing": {
        'tierlog_request_errors_total{code="unavailable"}': (rising(60), rising(1)),
        'tierlog_request_errors_total{code="not_owner"}': rising(600),
    },
    "ProduceSlow": {
        **slow_or_quick("tierlog_request_seconds", 'api="POST /v1/topics/{topic}/records",'),
        'tierlog_request_seconds_bucket{api="Fetch",le="1.0"}': rising(100),
        'tierlog_request_seconds_bucket{api="Fetch",le="+Inf"}': rising(100),
    },
    "BrokerBusy": {
        'process_cpu_seconds_total{instance="a"}': (rising(59), rising(30)),
        'process_cpu_seconds_total{instance="b"}': rising(120),
        'tierlog_ready{instance="a",role="broker"}': steady(1),
        'tierlog_ready{instance="b",role="offloader"}': steady(1),
    },
    "MemoryBudgetSpent": {
        "tierlog_memory_budget_used_bytes": (steady(90), steady(10)),
        "tierlog_memory_budget_bytes": steady(100),
    },
    "MirrorBehind": {'tierlog_mirror_behind_seconds{mirror="m"}': (rising(60), steady(3))},
    "MirrorFailing": {'tierlog_mirror_problems{mirror="m"}': ONE_IS_BAD},
    "GroupLagging": {'tierlog_group_lag_records{group="g"}': (rising(9000), steady(9000))},
    "SubscriptionLagging": {
        # A broker restarts in the one story, and the workers catch up in the other.
        'tierlog_subscription_lag_records{instance="a"}': (
            "60000+0x52 stale 60000+0x10",
            "60000+0x52 0+0x10",
        ),
        'tierlog_subscription_lag_records{instance="b"}': steady(60000),
    },
    "StorageQuotaNear": {"tierlog_storage_quota_ratio": (steady(0.95), steady(0.5))},
    "Throttled": {"tierlog_throttled_seconds_total": (rising(50), rising(1))},
    "SignInsRefused": {"tierlog_sign_ins_refused_total": (rising(60), rising(2))},
    "ConnectionsRefused": {"tierlog_connections_refused_total": GROWTH_IS_BAD},
    "AuditEntriesLost": {"tierlog_audit_lost_total": GROWTH_IS_BAD},
    "CertificateExpiring": {
        "tierlog_certificate_expiry_timestamp_seconds": (steady(86_400), steady(30 * 86_400))
    },
}


def promtool(folder, *args):
    done = subprocess.run([program("promtool"), *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def story(alert, series, fires):
    def values(given):
        return given if isinstance(given, str) else given[not fires]

    query = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}})'
    expected = [{"labels": "{}", "value": 1}] * fires
    return {
        "interval": "1m",
        "input_series": [{"series": name, "values": values(each)} for name, each in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "1h", "exp_samples": expected}],
    }


@pytest.mark.parametrize("alert", [rule["alert"] for rule in RULES])
def test_an_alert_fires_in_trouble_and_not_otherwise(alert, tmp_path):
    stories = [story(alert, CASES[alert.removeprefix("Tierlog")], fires) for fires in (True, False)]
    suite = {"rule_files": [str(FOLDER / "alerts.yml")], "tests": stories}
    (tmp_path / "suite.yml").write_text(yaml.safe_dump(suite))
    promtool(tmp_path, "test", "rules", "suite.yml")


def test_the_example_configuration_and_its_rules_are_valid(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    for name in re.findall(r"_file: (\S+)", (FOLDER / "prometheus.yml").read_text()):
        (tmp_path / name).touch()
    promtool(tmp_path, "check", "config", "prometheus.yml")


def test_the_queries_in_the_manual_are_valid(tmp_path):
    manual = (ROOT / "docs/guides/monitoring.md").read_text()
    queries = re.findall(r"\| `(\w+[ (].*tierlog_.*\))` \|$", manual, re.MULTILINE)
    assert len(queries) == 4
    rules = [{"record": f"query{at}", "expr": query} for at, query in enumerate(queries)]
    (tmp_path / "rules.yml").write_text(yaml.safe_dump({"groups": [{"name": "a", "rules": rules}]}))
    promtool(tmp_path, "check", "rules", "rules.yml")
