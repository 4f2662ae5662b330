import pytest
from botocore.regions import EndpointResolver
from botocore.session import Session

from tierlog.cold.aws_session import lean_session


@pytest.fixture(scope="module")
def sessions():
    return Session(), lean_session()


@pytest.mark.parametrize("service", ["s3", "sts", "sso", "sso-oidc"])
@pytest.mark.parametrize("region", ["us-east-1", "eu-west-1", "cn-north-1", "us-gov-west-1"])
def test_s3_and_the_sources_of_credentials_keep_their_endpoints(sessions, service, region):
    def facts(session):
        name = session.get_service_model(service).endpoint_prefix
        endpoint = EndpointResolver(session.get_data("endpoints")).construct_endpoint(name, region)
        return endpoint, session.get_available_regions(service)

    whole, lean = map(facts, sessions)
    assert all(whole)
    assert lean == whole


def test_other_services_and_the_manual_are_left_out(sessions):
    whole, lean = sessions
    assert whole.get_available_regions("ec2")
    assert not lean.get_available_regions("ec2")
    assert not lean.get_service_model("s3").operation_model("GetObject").documentation
