import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;
import java.util.function.IntFunction;
import org.apache.pulsar.client.api.MessageId;
import org.apache.pulsar.client.api.MessageIdAdv;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.SizeUnit;
import org.apache.pulsar.client.api.SubscriptionInitialPosition;
import org.apache.pulsar.client.api.SubscriptionType;

/**
 * Pulsar's Java client, for Pulsar and tierlog alike. It has a producer and a reader for each
 * partition, as the client has inside.
 */
final class PulsarDriver implements Driver {
    private static final int PREFETCHED_RECORDS = 100_000;
    /** Thousands of producers or readers that connect at once would time out. */
    private static final int OPENED_AT_ONCE = 100;

    private final String url;
    private final Map<String, MessageId[]> positions = new ConcurrentHashMap<>();

    PulsarDriver(String url) {
        this.url = url;
    }

    @Override
    public Sink sink(String topic, Shape shape) throws Exception {
        var client = client(shape.windowBytes());
        List<String> names = client.getPartitionsForTopic(topic, false).get();
        List<Producer<byte[]>> producers = each(shape.partitions(), n -> client.newProducer()
                .topic(names.get(n))
                .batchingMaxMessages(shape.batchRecords())
                .batchingMaxBytes(shape.batchBytes())
                .batchingMaxPublishDelay(shape.lingerMs(), TimeUnit.MILLISECONDS)
                .blockIfQueueFull(true)
                // De-duplication asks for retries without end.
                .sendTimeout(0, TimeUnit.SECONDS)
                .createAsync());
        var records = new LongAdder();
        var answered = new LongAdder();
        var batches = new LongAdder();
        return new Sink() {
            @Override
            public void send(int partition, byte[] value, Consumer<Throwable> done) {
                records.increment();
                producers.get(partition).sendAsync(value).whenComplete((id, failure) -> {
                    if (id != null && ((MessageIdAdv) id).getBatchIndex() <= 0) {
                        batches.increment();
                    }
                    done.accept(failure);
                    answered.increment();
                });
            }

            @Override
            public double meanBatchBytes() {
                return (double) answered.sum() * shape.recordBytes() / batches.sum();
            }

            @Override
            public void close() throws Exception {
                while (answered.sum() < records.sum()) {
                    Thread.sleep(1);
                }
                client.close();
            }
        };
    }

    @Override
    public AutoCloseable source(String topic, int partitions, boolean resume, Consumer<byte[]> seen)
            throws Exception {
        var client = client(0);
        MessageId[] last = resume
                ? positions.computeIfAbsent(topic, unknown -> new MessageId[partitions])
                : new MessageId[partitions];
        List<String> names = client.getPartitionsForTopic(topic, false).get();
        each(partitions, n -> client.newReader()
                .topic(names.get(n))
                .startMessageId(last[n] == null ? MessageId.earliest : last[n])
                .receiverQueueSize(Math.max(1000, PREFETCHED_RECORDS / partitions))
                .readerListener((reader, message) -> {
                    last[n] = message.getMessageId();
                    seen.accept(message.getData());
                })
                .createAsync());
        return client;
    }

    @Override
    public AutoCloseable subscription(
            String topic, String name, int consumers, Consumer<byte[]> seen) throws Exception {
        var client = client(0);
        var all = each(consumers, n -> client.newConsumer()
                .topic(topic)
                .subscriptionName(name)
                .subscriptionType(SubscriptionType.Shared)
                .subscriptionInitialPosition(SubscriptionInitialPosition.Earliest)
                .messageListener((consumer, message) -> {
                    consumer.acknowledgeAsync(message);
                    seen.accept(message.getData());
                })
                .subscribeAsync());
        return () -> {
            each(consumers, n -> all.get(n).closeAsync());
            // Its threads linger, which is no part of the time.
            client.closeAsync();
        };
    }

    private PulsarClient client(int memoryBytes) throws Exception {
        return PulsarClient.builder()
                .serviceUrl(url)
                .dnsLookupBind("127.0.0.1", 0)
                .memoryLimit(memoryBytes, SizeUnit.BYTES)
                .operationTimeout(120, TimeUnit.SECONDS)
                .build();
    }

    private static <T> List<T> each(int partitions, IntFunction<CompletableFuture<T>> open) {
        List<CompletableFuture<T>> opening = new ArrayList<>();
        for (int n = 0; n < partitions; n++) {
            if (n >= OPENED_AT_ONCE) {
                opening.get(n - OPENED_AT_ONCE).join();
            }
            opening.add(open.apply(n));
        }
        return opening.stream().map(CompletableFuture::join).toList();
    }
}
