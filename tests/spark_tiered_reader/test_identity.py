"""A stream reads the bucket as whoever S3A is."""

import pytest

import spark_tiered_reader as tiered
from spark_tiered_reader import identity
from tests.harness.s3_proxy import S3Proxy
from tests.harness.waiting import eventually
from tests.spark_tiered_reader.stores import StoredTopic
from tests.spark_tiered_reader.streams import start

FROM_PROPERTIES = "software.amazon.awssdk.auth.credentials.SystemPropertyCredentialsProvider"


@pytest.mark.long
def test_a_stream_takes_the_keys_of_s3as_provider_and_their_renewals(
    spark, s3, s3_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(identity, "RENEW_SECONDS", 0.1)
    topic, session, batches = StoredTopic(s3), spark.newSession(), []
    properties = spark._jvm.System.getProperties()

    def issue(key_id):
        for name in ("aws.secretAccessKey", "aws.sessionToken", "aws.accessKeyId"):
            properties.setProperty(name, key_id)

    with S3Proxy(s3_server) as proxy:
        own = f"fs.s3a.bucket.{s3.split('/')[2]}."
        session.conf.set(own + "endpoint", proxy.endpoint)
        session.conf.set(own + "aws.credentials.provider", FROM_PROPERTIES)
        issue("FIRST")
        files = topic.fill(range(2))
        query = start(tiered.read_stream(session, "orders", store=s3), tmp_path, batches)
        try:
            query.processAllAvailable()
            assert {each.key_id for each in proxy.requests} == {"FIRST"}
            issue("SECOND")
            eventually(lambda: proxy.requests[-1].key_id == "SECOND")
            proxy.requests.clear()
            topic.commit([*files, topic.file([2])])
            eventually(lambda: len(batches) == 2)
        finally:
            query.stop()
            for name in ("aws.secretAccessKey", "aws.sessionToken", "aws.accessKeyId"):
                properties.remove(name)
    assert {each.key_id for each in proxy.file_reads()} == {"SECOND"}
    assert [[row.offset for row in rows] for rows in batches] == [[0, 1], [2]]
