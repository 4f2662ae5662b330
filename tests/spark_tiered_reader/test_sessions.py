import pytest

from spark_tiered_reader.sessions import JARS_VARIABLE, session_settings
from tests.harness.jars import jars
from tierlog.errors import Invalid


def test_a_local_session_is_on_loopback_without_a_ui(spark):
    assert spark.sparkContext.uiWebUrl is None
    assert spark.conf.get("spark.driver.bindAddress") == "127.0.0.1"


def test_s3_gets_the_hadoop_aws_that_the_tests_run_with():
    package = session_settings("local[*]", needs_s3=True)["spark.jars.packages"]
    assert "{}-{}.jar".format(*package.split(":")[1:]) in [jar.name for jar in jars("spark")]
    assert "spark.jars.packages" not in session_settings("local[*]", needs_s3=False)


def test_a_folder_of_jars_takes_the_place_of_the_download(monkeypatch, tmp_path):
    (tmp_path / "a.jar").touch()
    monkeypatch.setenv(JARS_VARIABLE, str(tmp_path))
    settings = session_settings("local[*]", needs_s3=True)
    assert "spark.jars.packages" not in settings
    assert settings["spark.driver.extraClassPath"] == str(tmp_path / "a.jar")
    monkeypatch.setenv(JARS_VARIABLE, str(tmp_path / "a.jar"))
    with pytest.raises(Invalid, match="not a folder"):
        session_settings("local[*]", needs_s3=True)


def test_s3a_gets_the_usual_endpoint_and_region(s3, s3_server):
    settings = session_settings("local[*]", needs_s3=True)
    assert settings["spark.hadoop.fs.s3a.endpoint"] == s3_server.endpoint
    assert settings["spark.hadoop.fs.s3a.endpoint.region"] == "us-east-1"
