"""Every request that is offered, with its versions."""

from kafka.protocol import admin, consumer, metadata, producer

from brokers.kafka import (
    alter_configs,
    api_versions,
    create_partitions,
    create_topics,
    delete_records,
    delete_topics,
    describe_cluster,
    describe_configs,
    fetch,
    incremental_alter_configs,
    list_offsets,
    produce,
    topic_metadata,
)
from brokers.kafka.call import Api

_OFFERED: list[Api] = [
    # Old librdkafka stops compressing unless Produce 0 is offered. Batches must be format 2 anyway.
    Api(producer.ProduceRequest, 0, 8, produce.handle, pipelined=True),
    Api(consumer.FetchRequest, 4, 11, fetch.handle),
    Api(consumer.ListOffsetsRequest, 1, 5, list_offsets.handle),
    # From version 9 on, clients check leader epochs. A log that is never truncated needs none.
    Api(metadata.MetadataRequest, 0, 8, topic_metadata.handle),
    Api(metadata.ApiVersionsRequest, 0, 4, lambda call, request: api_versions.handle(APIS)),
    Api(admin.CreateTopicsRequest, 0, 6, create_topics.handle),
    Api(admin.DeleteTopicsRequest, 0, 5, delete_topics.handle),
    Api(admin.CreatePartitionsRequest, 0, 3, create_partitions.handle),
    Api(admin.DeleteRecordsRequest, 0, 2, delete_records.handle),
    Api(admin.DescribeConfigsRequest, 0, 4, describe_configs.handle),
    Api(admin.AlterConfigsRequest, 0, 2, alter_configs.handle),
    Api(admin.IncrementalAlterConfigsRequest, 0, 1, incremental_alter_configs.handle),
    Api(admin.DescribeClusterRequest, 0, 2, describe_cluster.handle),
]

APIS: dict[int, Api] = {api.request.API_KEY: api for api in _OFFERED}
