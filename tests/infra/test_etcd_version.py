"""The version of etcd that the module installs, and the steps to it that the agent allows."""

import importlib
import re

import pytest

from tests.harness.processes import ROOT

MODULE = ROOT / "infra/terraform/modules/tierlog"


@pytest.fixture
def check_upgrade(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(MODULE)

    def program(version):
        (path := tmp_path / version).write_text(f"#!/bin/sh\necho etcd Version: {version}\n")
        path.chmod(0o755)
        return path

    etcd = importlib.import_module("node_agent.etcd")
    return lambda old, new: etcd.check_upgrade(program(old), program(new))


@pytest.mark.parametrize(
    ("old", "new", "first"),
    [("3.5.21", "3.6.14", "3.5.32"), ("3.5.9", "3.7.0", "3.5.32"), ("3.5.33", "3.7.0", "3.6")],
)
def test_a_step_that_etcd_does_not_support_is_refused(check_upgrade, old, new, first):
    with pytest.raises(Exception, match=f"cannot go straight to {new}.* to {first}"):
        check_upgrade(old, new)


def test_the_guide_leads_from_the_former_default_to_the_one_that_is_tested(check_upgrade):
    def version(path, pattern):
        return re.search(pattern + r"v(\d+\.\d+\.\d+)", path.read_text())[1]

    default = version(MODULE / "variables.tf", "download/")
    assert default == version(ROOT / "scripts/build-etcd.sh", "version=")
    assert default == version(ROOT / "localstack/compose.yaml", "etcd:")
    between = version(ROOT / "docs/guides/aws.md", "download/")
    check_upgrade("3.5.21", between)
    check_upgrade(between, default)
