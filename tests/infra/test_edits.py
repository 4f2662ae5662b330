"""What a change would touch."""

import pytest

from tests.infra.artifacts import new_wheel
from tests.infra.terraform import MODULE

pytestmark = [pytest.mark.infra, pytest.mark.timeout(900)]
BOOKIES = {"bookie-1": 0, "bookie-2": 1, "bookie-3": 2}
PROTECTED = "has lifecycle.prevent_destroy set"


def test_a_second_plan_is_empty(deployed):
    assert deployed.plan() == {}


def test_the_broker_count_touches_that_group_alone(deployed):
    with deployed.changed(broker_count=5):
        assert deployed.plan() == {'aws_autoscaling_group.stateless["broker"]': "update"}


def test_a_new_wheel_touches_no_machine(deployed):
    with new_wheel(deployed.wheelhouse, "planned") as wheel:
        assert deployed.plan() == {
            f'aws_s3_object.wheel["{wheel.name}"]': "update",
            **{
                f'aws_s3_object.release["{r}"]': "update" for r in ("bookie", "broker", "offloader")
            },
        }


def test_a_new_image_or_type_restarts_no_bookie_or_etcd_member(deployed):
    types = {"bookie": "m7i.xlarge", "etcd": "m7i.xlarge"}
    with deployed.changed(ami_id="ami-0123456789abcdef0", instance_types=types):
        assert deployed.plan() == {
            f'{kind}.stateless["{role}"]': "update"
            for kind in ("aws_launch_template", "aws_autoscaling_group")
            for role in ("broker", "offloader")
        }


def test_a_new_release_of_amazon_linux_changes_nothing(deployed, aws):
    module = deployed.folder.parent / "modules/tierlog/main.tf"
    text = module.read_text()
    # moto's own parameter cannot be written, so the module reads another.
    aws("ssm").put_parameter(Name="/newer", Type="String", Value="ami-0123456789abcdef0")
    before, _, rest = text.partition('"/aws/service/')
    module.write_text(before + '"/newer"' + rest.partition('"')[2])
    try:
        assert rest and deployed.plan() == {}
    finally:
        module.write_text(text)


def test_a_replaced_instance_keeps_its_volume_and_address(deployed):
    assert deployed.plan(f'-replace={MODULE}aws_instance.stateful["bookie-2"]') == {
        'aws_instance.stateful["bookie-2"]': "replace",
        'aws_volume_attachment.data["bookie-2"]': "replace",
    }


def test_a_new_bookie_touches_no_other(deployed):
    with deployed.changed(bookies={**BOOKIES, "bookie-4": 0}):
        plan = deployed.plan()
    assert set(plan.values()) == {"create"}
    assert len(plan) == 5 and all('["bookie-4"]' in address for address in plan)


@pytest.mark.parametrize(
    "option",
    [
        "-destroy",
        f'-replace={MODULE}aws_ebs_volume.data["etcd-1"]',
        f'-replace={MODULE}aws_network_interface.stateful["etcd-1"]',
        f'-replace={MODULE}aws_s3_bucket.this["cold"]',
    ],
)
def test_data_is_not_destroyed(deployed, option):
    assert PROTECTED in deployed.refusal("plan", option)


@pytest.mark.parametrize(
    "arguments",
    [
        {"name": "renamed"},
        {"bookies": {"bookie-1": 0, "bookie-2": 1, "bookie-4": 2}},
        {"bookies": {"bookie-1": 1, "bookie-2": 0, "bookie-3": 2}},
        {"certificate_authorities": ["b"]},
    ],
)
def test_data_is_not_lost_to_an_edit(deployed, arguments):
    with deployed.changed(**arguments):
        assert PROTECTED in deployed.refusal("plan")


def test_glue_gives_the_offloaders_a_flag_and_rights_to_their_own_databases(deployed, aws):
    with deployed.changed(glue=True):
        assert deployed.plan() == {
            "aws_iam_role_policy.glue[0]": "create",
            'aws_s3_object.release["offloader"]': "update",
        }
        deployed.apply()
        policy = aws.policy("tierlog-offloader")
    deployed.apply()
    glue = "arn:aws:glue:us-east-1:123456789012"
    assert policy.allows("glue:UpdateTable", f"{glue}:table/tierlog_public_default/orders")
    assert not policy.allows("glue:UpdateTable", f"{glue}:table/sales/orders")
