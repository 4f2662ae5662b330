"""Run a streaming DataFrame, and keep what it gives."""


def start(frame, checkpoint, batches, fail=lambda rows: False, **trigger):
    """Appends the rows of each batch to `batches`, but crashes on one for which `fail` holds."""

    def keep(batch, _):
        rows = batch.collect()
        if fail(rows):
            raise RuntimeError("the sink crashed")
        batches.append(rows)

    writer = frame.writeStream.foreachBatch(keep).option("checkpointLocation", str(checkpoint))
    return (writer.trigger(**trigger) if trigger else writer).start()


def run_available(frame, checkpoint, batches, **options):
    query = start(frame, checkpoint, batches, availableNow=True, **options)
    try:
        assert query.awaitTermination(200)
    finally:
        query.stop()


def drain(frame, checkpoint):
    batches = []
    run_available(frame, checkpoint, batches)
    return [row for rows in batches for row in rows]
