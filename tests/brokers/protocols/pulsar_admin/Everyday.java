import com.google.protobuf.Field;
import java.util.*;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.admin.*;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.common.policies.data.*;
import org.apache.pulsar.common.schema.*;

/** What an operator's program does with Pulsar's admin client. It leaves topics in acme/shop. */
public class Everyday {
    public enum Color { RED, GREEN }

    public static class Order {
        public long number = 7;
        public String city = "Oslo";
        public Color color = Color.GREEN;
        public List<Double> prices = List.of(2.5);
        public java.math.BigDecimal total = new java.math.BigDecimal("1.50");
    }

    static final String SHOP = "acme/shop", T = "persistent://acme/shop/";
    static PulsarAdmin admin;
    static PulsarClient client;

    public static void main(String[] args) {
        try {
            admin = PulsarAdmin.builder().serviceHttpUrl(args[0]).build();
            // Over HTTP, so that its look-ups and its schemas take the routes too.
            client = PulsarClient.builder().serviceUrl(args[0]).build();
            scopes();
            topics();
            messages();
            schemas();
            ending();
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.exit(0);
    }

    static void scopes() throws Exception {
        Namespaces namespaces = admin.namespaces();
        Set<String> clusters = new HashSet<>(admin.clusters().getClusters());
        admin.brokers().healthcheck();
        same(1, admin.brokers().getActiveBrokers("standalone").size());
        admin.tenants().createTenant("acme", TenantInfo.builder().allowedClusters(clusters).build());
        same(clusters, admin.tenants().getTenantInfo("acme").getAllowedClusters());
        namespaces.createNamespace(SHOP);
        namespaces.createNamespace("acme/a", clusters);
        namespaces.createNamespace("acme/b", 16);
        namespaces.createNamespace("acme/c", new Policies());
        namespaces.deleteNamespace("acme/c");
        same(List.of("acme/a", "acme/b", SHOP), namespaces.getNamespaces("acme"));
        refused(409, () -> { namespaces.createNamespace(SHOP); return null; });
        refused(405, () -> { namespaces.setNamespaceMessageTTL(SHOP, 5); return null; });

        same(null, namespaces.getDeduplicationStatus(SHOP));
        namespaces.setDeduplicationStatus(SHOP, true);
        same(true, namespaces.getPolicies(SHOP).deduplicationEnabled);
        namespaces.removeDeduplicationStatus(SHOP);
        BacklogQuota quota = BacklogQuota.builder().limitSize(1 << 20).limitTime(-1)
                .retentionPolicy(BacklogQuota.RetentionPolicy.producer_request_hold).build();
        namespaces.setBacklogQuota(SHOP, quota);
        same(List.of(quota), List.copyOf(namespaces.getBacklogQuotaMap(SHOP).values()));
        namespaces.removeBacklogQuota(SHOP);
        namespaces.setRetention(SHOP, new RetentionPolicies(-1, -1));
        same(new RetentionPolicies(-1, -1), namespaces.getRetention(SHOP));
        namespaces.setSchemaCompatibilityStrategy("acme/a", SchemaCompatibilityStrategy.BACKWARD);
        same(SchemaCompatibilityStrategy.BACKWARD, namespaces.getSchemaCompatibilityStrategy("acme/a"));
    }

    static void topics() throws Exception {
        Topics topics = admin.topics();
        topics.createNonPartitionedTopic(T + "plain");
        topics.createPartitionedTopic(T + "wide", 1);
        topics.updatePartitionedTopic(T + "wide", 2);
        same(2, topics.getPartitionedTopicMetadata(T + "wide").partitions);
        same(Set.of(T + "plain", T + "wide-partition-0", T + "wide-partition-1"), Set.copyOf(topics.getList(SHOP)));
        same(List.of(T + "wide"), topics.getPartitionedTopicList(SHOP));
        same(true, admin.lookups().lookupTopic(T + "plain").startsWith("pulsar://"));
        same(2, admin.lookups().lookupPartitionedTopic(T + "wide").size());
        admin.topicPolicies().setDeduplicationStatus(T + "wide", true);
        same(true, admin.topicPolicies().getDeduplicationStatus(T + "wide"));
        topics.createSubscription(T + "wide", "s", MessageId.earliest);
        try (Producer<byte[]> producer = client.newProducer().topic(T + "wide").create()) {
            producer.send(new byte[1]);
            PartitionedTopicStats stats = topics.getPartitionedStats(T + "wide", true);
            same(1L, stats.getSubscriptions().get("s").getMsgBacklog());
            same(2, stats.getPartitions().size());
            same(2, topics.getPartitionedInternalStats(T + "wide").partitions.size());
            refused(412, () -> { topics.deletePartitionedTopic(T + "wide"); return null; });
        }
        topics.deletePartitionedTopic(T + "wide");
        refused(404, () -> topics.getPartitionedTopicMetadata(T + "wide"));
    }

    static void messages() throws Exception {
        Topics topics = admin.topics();
        String topic = T + "plain";
        topics.createSubscription(topic, "s", MessageId.latest);
        Producer<byte[]> lone = client.newProducer().topic(topic).enableBatching(false).create();
        MessageId first = lone.newMessage().key("k").property("é", "ü").eventTime(5000).value(new byte[] {1}).send();
        Producer<byte[]> batching = client.newProducer().topic(topic)
                .batchingMaxMessages(2).batchingMaxPublishDelay(1, TimeUnit.MINUTES).create();
        batching.sendAsync(new byte[] {2});
        MessageIdAdv last = (MessageIdAdv) batching.sendAsync(new byte[] {3}).get();

        List<Message<byte[]>> peeked = topics.peekMessages(topic, "s", 5);
        same(List.of(1, 2, 3), peeked.stream().map(each -> (int) each.getData()[0]).toList());
        Message<byte[]> one = peeked.get(0);
        same(List.of(first, "k", "ü", 5000L), List.of(one.getMessageId(), one.getKey(), one.getProperty("é"), one.getEventTime()));
        same(2, topics.getMessagesById(topic, last.getLedgerId(), last.getEntryId()).size());
        same(1, (int) topics.examineMessage(topic, "earliest", 1).getData()[0]);
        same(0, topics.getLastMessageId(topic).compareTo(last));
        same(first, topics.getMessageIdByTimestamp(topic, one.getPublishTime()));
        same(2, topics.getStats(topic).getPublishers().size());
        same(true, topics.getInternalStats(topic).cursors.containsKey("s"));

        Callable<Long> backlog = () -> topics.getStats(topic).getSubscriptions().get("s").getMsgBacklog();
        topics.skipMessages(topic, "s", 1);
        same(2L, backlog.call());
        topics.skipAllMessages(topic, "s");
        same(0L, backlog.call());
        topics.resetCursor(topic, "s", first, true);
        same(2L, backlog.call());
        topics.resetCursor(topic, "s", 0);
        same(3L, backlog.call());
        topics.deleteSubscription(topic, "s");
        same(List.of(), topics.getSubscriptions(topic));
        topics.unload(topic);
        lone.send(new byte[] {4});
        topics.triggerOffload(topic, last);
        until(() -> topics.offloadStatus(topic).getStatus() == LongRunningProcessStatus.Status.SUCCESS);
        same(LongRunningProcessStatus.Status.NOT_RUN, topics.compactionStatus(topic).status);
    }

    static void schemas() throws Exception {
        Field field = Field.newBuilder().setName("city").setNumber(3).setKind(Field.Kind.TYPE_STRING).build();
        written("avro", Schema.AVRO(Order.class), new Order());
        written("json", Schema.JSON(Order.class), new Order());
        written("protobuf", Schema.PROTOBUF(Field.class), field);
        written("native", Schema.PROTOBUF_NATIVE(Field.class), field);
        written("pair", Schema.KeyValue(Schema.STRING, Schema.AVRO(Order.class), KeyValueEncodingType.SEPARATED), new KeyValue<>("k", new Order()));
        written("inline", Schema.KeyValue(Schema.INT32, Schema.JSON(Order.class), KeyValueEncodingType.INLINE), new KeyValue<>(1, new Order()));
        written("text", Schema.STRING, "hello");
        written("instant", Schema.INSTANT, java.time.Instant.EPOCH);
        Schemas schemas = admin.schemas();
        SchemaInfo text = Schema.STRING.getSchemaInfo();
        same(false, schemas.testCompatibility(T + "avro", text).isCompatibility());
        same(true, schemas.testCompatibility(T + "text", text).isCompatibility());
        refused(409, () -> { schemas.createSchema(T + "avro", text); return null; });
        schemas.deleteSchema(T + "text");
        refused(404, () -> schemas.getSchemaInfo(T + "text"));
    }

    static <V> void written(String name, Schema<V> schema, V value) throws Exception {
        SchemaInfo sent = schema.getSchemaInfo();
        try (Producer<V> producer = client.newProducer(schema).topic(T + name).create()) {
            producer.send(value);
        }
        SchemaInfo kept = admin.schemas().getSchemaInfo(T + name);
        same(List.of(sent.getType(), sent.getProperties()), List.of(kept.getType(), kept.getProperties()));
        same(Arrays.toString(sent.getSchema()), Arrays.toString(kept.getSchema()));
        admin.schemas().createSchema(T + name, sent);
        same(0L, admin.schemas().getVersionBySchema(T + name, sent));
        same(1, admin.schemas().getAllSchemas(T + name).size());
        Schema<?> reading = sent.getType() == SchemaType.PROTOBUF ? schema : Schema.AUTO_CONSUME();
        try (Reader<?> reader = client.newReader(reading).topic(T + name).startMessageId(MessageId.earliest).create()) {
            Objects.requireNonNull(reader.readNext(30, TimeUnit.SECONDS).getValue());
        }
    }

    static void ending() throws Exception {
        String topic = T + "ended";
        Consumer<byte[]> consumer = client.newConsumer().topic(topic).subscriptionName("s").subscribe();
        Producer<byte[]> producer = client.newProducer().topic(topic).enableBatching(false).create();
        same(producer.send(new byte[1]), admin.topics().terminateTopic(topic));
        Message<byte[]> last = consumer.receive(30, TimeUnit.SECONDS);
        same(false, consumer.hasReachedEndOfTopic());
        consumer.acknowledge(last);
        until(consumer::hasReachedEndOfTopic);
        try {
            producer.send(new byte[1]);
            throw new AssertionError("a terminated topic took a message");
        } catch (PulsarClientException.TopicTerminatedException expected) {
            admin.topics().delete(topic, true);
        }
    }

    static void same(Object expected, Object found) {
        if (!Objects.equals(expected, found)) throw new AssertionError(found + " is not " + expected);
    }

    static void refused(int status, Callable<?> call) throws Exception {
        try {
            throw new AssertionError("it answered " + call.call());
        } catch (PulsarAdminException error) {
            same(status, error.getStatusCode());
        }
    }

    static void until(Callable<Boolean> holds) throws Exception {
        for (int tries = 0; !holds.call(); tries++) {
            if (tries == 600) throw new AssertionError("it never held");
            Thread.sleep(100);
        }
    }
}
