"""A stateful stream from files to a topic, which kills itself and its JVM in its second batch."""

import itertools
import json
import os
import signal
import sys

from pyspark.sql.classic.dataframe import DataFrame
from pyspark.sql.streaming import DataStreamWriter

import spark_tiered_reader as tiered
from tierlog.client.connection import Connection

url, topic, folder, moment, tasks = sys.argv[1:]
group = os.getpid()
assert group == os.getpgrp(), "it needs a process group of its own"
batches = itertools.count(1)
is_doomed = False
collect, for_each_batch = DataFrame.collect, DataStreamWriter.foreachBatch


def die_at(now):
    if is_doomed and now == moment:
        os.killpg(group, signal.SIGKILL)


def end_offsets():
    states = json.loads(Connection(url).request("GET", f"/v1/topics/{topic}"))["partition_states"]
    return sum(state["end_offset"] for state in states)


def dying_once_rows_are_written(rows):
    before = end_offsets()

    def pass_on(chunks):
        for chunk in chunks:
            yield chunk
        while end_offsets() < before + 1000:
            yield chunk  # Spark passes rows on only while more of them come.
        os.killpg(group, signal.SIGKILL)

    return rows.mapInArrow(pass_on, rows.schema)


def collect_and_die(self):
    rows = collect(self)
    die_at("after_the_tasks")
    return rows


def for_each_batch_and_die(self, write):
    def write_and_die(rows, number):
        global is_doomed
        is_doomed = next(batches) == 2
        in_a_task = is_doomed and moment == "in_a_task"
        write(dying_once_rows_are_written(rows) if in_a_task else rows, number)
        die_at("after_the_write")

    return for_each_batch(self, write_and_die)


DataFrame.collect, DataStreamWriter.foreachBatch = collect_and_die, for_each_batch_and_die
quick = {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}
spark = tiered.session(master="local[2]", config=quick)
lines = spark.readStream.option("maxFilesPerTrigger", 1).text(f"{folder}/input")
rows = lines.dropDuplicates().repartition(int(tasks))
once = {"availableNow": True}
tiered.write(rows, topic, url=url, checkpoint=f"{folder}/state", trigger=once).awaitTermination()
