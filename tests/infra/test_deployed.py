"""What moto holds after an apply."""

import base64
import json
import re
import subprocess

import pytest

from tests.infra.terraform import BIN, VPC_CIDR

pytestmark = [pytest.mark.infra, pytest.mark.timeout(900)]
ROLES = ("etcd", "bookie", "broker", "offloader")


@pytest.fixture(scope="module")
def outputs(deployed):
    return deployed.outputs


@pytest.fixture(scope="module")
def cold(outputs):
    return outputs["store"].replace("s3://", "arn:aws:s3:::")


@pytest.fixture(scope="module")
def instances(aws, outputs):
    """The bookies and etcd members, by name."""
    return {
        name: aws("ec2").describe_instances(InstanceIds=[node["instance_id"]])["Reservations"][0][
            "Instances"
        ][0]
        for name, node in outputs["nodes"].items()
    }


@pytest.fixture(scope="module")
def templates(aws, outputs):
    versions = aws("ec2").describe_launch_template_versions
    return [
        versions(LaunchTemplateName=f"tierlog-{role}")["LaunchTemplateVersions"][-1][
            "LaunchTemplateData"
        ]
        for role in ("broker", "offloader")
    ]


@pytest.fixture(scope="module")
def user_data(aws, instances, templates):
    attribute = aws("ec2").describe_instance_attribute
    encoded = [
        attribute(InstanceId=each["InstanceId"], Attribute="userData")["UserData"]["Value"]
        for each in instances.values()
    ]
    return [
        base64.b64decode(each).decode() for each in encoded + [t["UserData"] for t in templates]
    ]


@pytest.mark.parametrize("role", ["etcd", "bookie"])
def test_each_zone_has_one_with_an_encrypted_volume_of_its_own(aws, outputs, instances, role):
    zones = set()
    for name in (f"{role}-{number}" for number in (1, 2, 3)):
        found = aws("ec2").describe_volumes(VolumeIds=[outputs["nodes"][name]["volume_id"]])
        (volume,) = found["Volumes"]
        (attachment,) = volume["Attachments"]
        assert attachment["InstanceId"] == instances[name]["InstanceId"]
        assert volume["Encrypted"] and not attachment.get("DeleteOnTermination")
        assert "PublicIpAddress" not in instances[name]
        zones.add(volume["AvailabilityZone"])
    assert len(zones) == 3


def test_brokers_and_offloaders_are_in_groups_and_have_no_data_disk(aws, templates):
    groups = aws("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"]
    assert {
        each["AutoScalingGroupName"]: (
            each["DesiredCapacity"],
            len(each["VPCZoneIdentifier"].split(",")),
            len(each["TargetGroupARNs"]),
            each["HealthCheckType"],
        )
        for each in groups
    } == {"tierlog-broker": (2, 3, 3, "EC2"), "tierlog-offloader": (1, 3, 0, "EC2")}
    for template in templates:
        (disk,) = template["BlockDeviceMappings"]
        assert (disk["DeviceName"], disk["Ebs"]["Encrypted"]) == ("/dev/xvda", True)


def test_the_metadata_service_demands_tokens(instances, templates):
    machines = [*instances.values(), *templates]
    assert [each["MetadataOptions"]["HttpTokens"] for each in machines] == ["required"] * 8


def test_the_balancer_is_internal_and_passes_tls_through(aws, outputs):
    elb = aws("elbv2")
    (balancer,) = elb.describe_load_balancers()["LoadBalancers"]
    assert (balancer["Scheme"], balancer["Type"]) == ("internal", "network")
    assert outputs["bootstrap_servers"] == f"{balancer['DNSName']}:9092"
    assert outputs["pulsar_url"] == f"pulsar+ssl://{balancer['DNSName']}:6651"
    listeners = elb.describe_listeners(LoadBalancerArn=balancer["LoadBalancerArn"])["Listeners"]
    assert {(each["Protocol"], each["Port"]) for each in listeners} == {
        ("TCP", 9092),
        ("TCP", 8443),
        ("TCP", 6651),
    }
    groups = elb.describe_target_groups()["TargetGroups"]
    checks = [
        [each[f"HealthCheck{part}"] for part in ("Protocol", "Port", "Path")] for each in groups
    ]
    assert checks == [["HTTPS", "8443", "/readyz"]] * 3


@pytest.mark.parametrize("output", ["store", "control_bucket"])
def test_a_bucket_is_private_encrypted_and_expires_no_record(aws, outputs, output):
    s3, at = aws("s3"), {"Bucket": outputs[output].removeprefix("s3://")}
    block = s3.get_public_access_block(**at)["PublicAccessBlockConfiguration"]
    assert list(block.values()) == [True] * 4
    (rule,) = s3.get_bucket_encryption(**at)["ServerSideEncryptionConfiguration"]["Rules"]
    assert rule["ApplyServerSideEncryptionByDefault"]["SSEAlgorithm"] == "AES256"
    assert s3.get_bucket_versioning(**at)["Status"] == "Enabled"
    (statement,) = json.loads(s3.get_bucket_policy(**at)["Policy"])["Statement"]
    assert statement["Effect"] == "Deny"
    assert statement["Condition"] == {"Bool": {"aws:SecureTransport": "false"}}
    rules = s3.get_bucket_lifecycle_configuration(**at)["Rules"]
    assert rules[0]["AbortIncompleteMultipartUpload"] == {"DaysAfterInitiation": 2}
    expiring = [each["Filter"]["Prefix"] for each in rules if each["Expiration"].get("Days")]
    assert expiring == ([] if output == "store" else ["snapshots/scheduled/"])


def test_the_security_groups_open_exactly_these_ports(aws, outputs):
    groups = aws("ec2").describe_security_groups()["SecurityGroups"]
    ours = [each for each in groups if each["GroupName"].startswith("tierlog-")]
    names = {each["GroupId"]: each["GroupName"].removeprefix("tierlog-") for each in ours}

    def rules(direction):
        return {
            (names[group["GroupId"]], peer, rule.get("FromPort"))
            if (rule["IpProtocol"], rule.get("ToPort")) == ("tcp", rule.get("FromPort"))
            else str(rule)
            for group in ours
            for rule in group[direction]
            for peer in [each["CidrIp"] for each in rule["IpRanges"]]
            + [names[each["GroupId"]] for each in rule["UserIdGroupPairs"]]
        }

    inside = {
        *(("etcd", role, 2379) for role in ROLES),
        ("etcd", "etcd", 2380),
        *(("bookie", role, 3181) for role in ("broker", "offloader")),
        *(("broker", role, 3182) for role in ("broker", "offloader")),
        *(("broker", "balancer", port) for port in (9092, 8443, 6651)),
    }
    clients = {(to, VPC_CIDR, port) for to in ("balancer", "broker") for port in (9092, 8443, 6651)}
    monitors = {
        (to, "10.9.0.0/24", n) for to, n in zip(ROLES, (2381, 9464, 8443, 9464), strict=True)
    }
    assert rules("IpPermissions") == inside | clients | monitors
    assert rules("IpPermissionsEgress") == {
        *((source, to, port) for to, source, port in inside),
        *((role, "0.0.0.0/0", 443) for role in ROLES),
    }


def test_each_role_has_only_its_own_rights(aws, outputs, cold):
    policies = {role: aws.policy(f"tierlog-{role}") for role in ROLES}
    control, file = f"arn:aws:s3:::{outputs['control_bucket']}", f"{cold}/acme/shop/t/0/a.parquet"
    for action, resource, expected in (
        ("s3:GetObject", file, {"broker", "offloader"}),
        ("s3:PutObject", file, {"offloader"}),
        ("s3:DeleteObjectVersion", file, {"offloader"}),
        ("s3:DeleteObject", f"{cold}/@admin/audit/1", set()),
        ("s3:DeleteBucket", cold, set()),
        ("s3:GetObject", "arn:aws:s3:::another/key", set()),
        ("s3:GetObject", f"{control}/snapshots/final/1.db", {"etcd"}),
        ("s3:DeleteObject", f"{control}/marks/etcd/founded", set()),
        *(("s3:PutObject", f"{control}/{f}/a", set()) for f in ("wheels", "agent", "roles")),
        ("secretsmanager:GetSecretValue", outputs["admin_token_secret"], {"broker"}),
        ("secretsmanager:GetSecretValue", "another", set()),
        ("kms:Sign", "another", set()),
        ("ssm:GetParameter", "any", set()),
        ("ssmmessages:OpenDataChannel", "any", set(ROLES)),
    ):
        allowed = {role for role in ROLES if policies[role].allows(action, resource)}
        assert allowed == expected, (action, resource)
    statements = [each for policy in policies.values() for each in policy.statements]
    assert not [action for each in statements for action in each["Action"] if "*" in action]


def test_spark_reads_its_namespaces_and_nothing_else(aws, outputs, cold):
    policy = aws.policy("tierlog-spark-shop")
    assert {a for each in policy.statements for a in each["Action"]} == {
        "s3:GetObject",
        "s3:ListBucket",
    }
    own = ["acme/shop/names/orders", "acme/web/t/0/manifest.json"]
    others = ["acme/shopping/progress", "acme/hr/progress", "public/default/progress", "acme/", ""]
    private = ["cluster", "@admin/tenancy", "@admin/audit/1", "@logs/internal-groups/0"]
    for key in own + others + private:
        assert policy.allows("s3:GetObject", f"{cold}/{key}") == (key in own), key
        assert policy.allows("s3:ListBucket", cold, prefix=key) == (key in own), key
    assert not policy.allows("s3:ListBucket", cold)
    assert not policy.allows("s3:GetObject", f"arn:aws:s3:::{outputs['control_bucket']}/{own[0]}")
    role = aws("iam").get_role(RoleName="tierlog-spark-shop")["Role"]
    (trust,) = role["AssumeRolePolicyDocument"]["Statement"]
    assert trust["Principal"]["AWS"] == ["arn:aws:iam::123456789012:role/emr"]


def test_the_admin_token_is_in_secrets_manager_alone(aws, deployed, user_data):
    secret = aws("secretsmanager").get_secret_value(SecretId=deployed.outputs["admin_token_secret"])
    token = secret["SecretString"]
    assert re.fullmatch(r"[A-Za-z0-9]{48}", token)
    for text in (*user_data, (deployed.folder / "terraform.tfstate").read_text()):
        assert token not in text and "PRIVATE KEY" not in text


def test_user_data_is_small_and_sound(user_data):
    for text in user_data:
        assert len(text.encode()) < 16_384
        done = subprocess.run([BIN / "shellcheck", "-"], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
