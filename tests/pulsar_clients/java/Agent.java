import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.Duration;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.*;
import org.apache.pulsar.client.api.schema.GenericRecord;
import org.apache.pulsar.client.api.schema.GenericSchema;
import org.apache.pulsar.common.schema.SchemaInfo;
import org.apache.pulsar.common.schema.SchemaType;

/** Pulsar's Java client, steered as agents.py describes. */
@SuppressWarnings({"unchecked", "rawtypes", "deprecation"})
public final class Agent {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final TimeUnit MS = TimeUnit.MILLISECONDS;

    private final List<Object> held = new ArrayList<>();
    private final Map<Producer, Schema> schemas = new HashMap<>();
    private JsonNode given;

    public static void main(String[] args) throws Exception {
        var replies = System.out;
        System.setOut(System.err);
        var agent = new Agent();
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = requests.readLine()) != null; ) {
            Map<String, Object> reply = new HashMap<>();
            try {
                agent.given = JSON.readTree(line);
                reply.put("result", agent.run());
            } catch (Exception error) {
                error.printStackTrace();
                reply.put("error", error + ": " + error.getCause());
            }
            replies.write(JSON.writeValueAsBytes(reply));
            replies.println();
        }
        Runtime.getRuntime().halt(0);
    }

    private Object run() throws Exception {
        Object target = given.has("of") ? held.get(number("of")) : null;
        if (text("verb").equals("close") && target instanceof PulsarClient client) {
            // Its threads take two seconds to end.
            client.closeAsync();
            return null;
        }
        if (text("verb").equals("close")) {
            ((AutoCloseable) target).close();
            return null;
        }
        if (target == null) {
            return hold(connect());
        }
        if (target instanceof PulsarClient client) {
            return ofClient(client);
        }
        if (target instanceof Producer producer) {
            return text("verb").equals("send") ? send(producer) : producer.getLastSequenceId();
        }
        if (target instanceof TableView<?> view) {
            Map<String, Object> entries = new HashMap<>();
            view.forEach(entries::put);
            return entries;
        }
        return target instanceof Reader reader ? ofReader(reader) : ofConsumer((Consumer) target);
    }

    private PulsarClient connect() throws Exception {
        var builder = PulsarClient.builder().serviceUrl(text("url")).dnsLookupBind("127.0.0.1", 0);
        if (given.has("ca_file")) {
            builder.tlsTrustCertsFilePath(text("ca_file")).enableTlsHostnameVerification(true);
        }
        if (given.has("token")) {
            builder.authentication(AuthenticationFactory.token(text("token")));
        }
        if (given.has("patience_ms")) {
            builder.operationTimeout(number("patience_ms"), MS);
        }
        return builder.enableTransaction(flag("transactions")).build();
    }

    private Object ofClient(PulsarClient client) throws Exception {
        return switch (text("verb")) {
            case "partitions" -> client.getPartitionsForTopic(text("topic")).get();
            case "producer" -> hold(producer(client));
            case "subscribe" -> hold(subscribe(client));
            case "reader" -> {
                var builder = client.newReader(schema()).topic(text("topic"));
                builder.startMessageId(id(text("start")));
                yield hold((flag("inclusive") ? builder.startMessageIdInclusive() : builder).create());
            }
            case "table" -> hold(client.newTableView(Schema.STRING).topic(text("topic")).create());
            default -> throw new IllegalArgumentException(text("verb"));
        };
    }

    private Producer producer(PulsarClient client) throws Exception {
        Schema schema = schema();
        ProducerBuilder builder = client.newProducer(schema).topic(text("topic"));
        if (given.has("name")) {
            builder.producerName(text("name"));
        }
        if (given.has("batch")) {
            builder.enableBatching(number("batch") > 0).batchingMaxMessages(number("batch"));
            builder.batchingMaxPublishDelay(10, TimeUnit.SECONDS);
        }
        if (given.has("compression")) {
            builder.compressionType(CompressionType.valueOf(text("compression").toUpperCase()));
        }
        if (given.has("chunk_bytes")) {
            builder.chunkMaxMessageSize(number("chunk_bytes"));
        }
        if (flag("chunking")) {
            builder.enableBatching(false).enableChunking(true);
        }
        if (flag("exclusive")) {
            builder.accessMode(ProducerAccessMode.Exclusive);
        }
        Producer producer = builder.create();
        schemas.put(producer, schema);
        return producer;
    }

    private Consumer subscribe(PulsarClient client) throws Exception {
        ConsumerBuilder builder = client.newConsumer(schema()).subscriptionName(text("name"));
        if (given.has("pattern")) {
            builder.topicsPattern(text("pattern")).patternAutoDiscoveryPeriod(1, TimeUnit.SECONDS);
        } else {
            builder.topic(text("topic"));
        }
        builder.subscriptionType(SubscriptionType.valueOf(text("type")));
        if (flag("earliest")) {
            builder.subscriptionInitialPosition(SubscriptionInitialPosition.Earliest);
        }
        if (given.has("queue")) {
            builder.receiverQueueSize(number("queue"));
        }
        if (given.has("nack_ms")) {
            builder.negativeAckRedeliveryDelay(number("nack_ms"), MS);
        }
        if (given.has("redeliveries_max")) {
            builder.deadLetterPolicy(DeadLetterPolicy.builder()
                    .maxRedeliverCount(number("redeliveries_max"))
                    .deadLetterTopic(text("dead_letters"))
                    .build());
        }
        if (flag("batch_index_acks")) {
            builder.enableBatchIndexAcknowledgment(true);
        }
        return builder.enableRetry(flag("retry")).subscribe();
    }

    private Schema schema() {
        JsonNode schema = given.path("schema");
        String type = schema.path("type").asText("bytes");
        return switch (type) {
            case "bytes" -> Schema.BYTES;
            case "string" -> Schema.STRING;
            case "auto" -> Schema.AUTO_CONSUME();
            case "protobuf" -> Schema.PROTOBUF_NATIVE(Duration.class);
            default -> Schema.generic(SchemaInfo.builder()
                    .name("")
                    .type(SchemaType.valueOf(type.toUpperCase()))
                    .schema(schema.get("definition").toString().getBytes())
                    .properties(Map.of())
                    .build());
        };
    }

    private Object send(Producer producer) throws Exception {
        List<CompletableFuture<MessageId>> sent = new ArrayList<>();
        for (JsonNode message : given.get("messages")) {
            TypedMessageBuilder builder = producer.newMessage();
            builder.value(encode(schemas.get(producer), message.get("value")));
            message.fields().forEachRemaining(field -> set(builder, field.getKey(), field.getValue()));
            sent.add(message.has("own_thread")
                ? CompletableFuture.supplyAsync(builder::sendAsync, task -> new Thread(task).start())
                    .thenCompose(each -> (CompletableFuture<MessageId>) each)
                : builder.sendAsync());
        }
        producer.flush();
        return sent.stream().map(each -> describe(each.join())).toList();
    }

    private static void set(TypedMessageBuilder builder, String name, JsonNode value) {
        switch (name) {
            case "key" -> builder.key(value.asText());
            case "ordering_key" -> builder.orderingKey(value.asText().getBytes());
            case "properties" -> builder.properties(JSON.convertValue(value, Map.class));
            case "event_time" -> builder.eventTime(value.asLong());
            case "sequence" -> builder.sequenceId(value.asLong());
            case "delay_ms" -> builder.deliverAfter(value.asLong(), MS);
            default -> { }
        }
    }

    private static Object encode(Schema schema, JsonNode value) {
        if (value.isNull()) {
            return null;
        }
        if (value.isTextual()) {
            String text = value.asText();
            return schema == Schema.STRING ? text : text.getBytes(StandardCharsets.UTF_8);
        }
        if (schema instanceof GenericSchema<?> generic) {
            var record = generic.newRecordBuilder();
            value.fields().forEachRemaining(each -> record.set(each.getKey(), each.getValue().asInt()));
            return record.build();
        }
        return Duration.newBuilder()
                .setSeconds(value.get("seconds").asLong())
                .setNanos(value.get("nanos").asInt())
                .build();
    }

    private static Object decode(Object value) {
        if (value instanceof GenericRecord record) {
            Map<String, Object> fields = new HashMap<>();
            record.getFields().forEach(field -> fields.put(field.getName(), record.getField(field)));
            return fields;
        }
        if (value instanceof Duration span) {
            return Map.of("seconds", span.getSeconds(), "nanos", span.getNanos());
        }
        return value instanceof byte[] bytes ? new String(bytes, StandardCharsets.UTF_8) : value;
    }

    private Object ofConsumer(Consumer<?> consumer) throws Exception {
        Message message = given.has("message") ? (Message) held.get(number("message")) : null;
        switch (text("verb")) {
            case "receive" -> {
                return describe(consumer.receive(number("wait_ms"), MS));
            }
            case "last_id" -> {
                return describe(consumer.getLastMessageIds().get(0));
            }
            case "ack" -> consumer.acknowledge(message);
            case "ack_through" -> consumer.acknowledgeCumulative(message);
            case "nack" -> consumer.negativeAcknowledge(message);
            case "retry" -> consumer.reconsumeLater(message, number("delay_ms"), MS);
            case "redeliver" -> consumer.redeliverUnacknowledgedMessages();
            case "seek" -> consumer.seek(id(text("id")));
            case "seek_time" -> consumer.seek(given.get("time").asLong());
            case "unsubscribe" -> consumer.unsubscribe();
            default -> throw new IllegalArgumentException(text("verb"));
        }
        return null;
    }

    private Object ofReader(Reader<?> reader) throws Exception {
        switch (text("verb")) {
            case "receive" -> {
                return describe(reader.readNext(number("wait_ms"), MS));
            }
            case "has_next" -> {
                return reader.hasMessageAvailable();
            }
            case "seek" -> reader.seek(id(text("id")));
            case "seek_time" -> reader.seek(given.get("time").asLong());
            default -> throw new IllegalArgumentException(text("verb"));
        }
        return null;
    }

    private Object describe(Message<?> message) {
        if (message == null) {
            return null;
        }
        Map<String, Object> found = new HashMap<>();
        found.put("handle", hold(message));
        found.put("id", describe(message.getMessageId()));
        found.put("value", decode(message.getValue()));
        found.put("key", message.hasKey() ? message.getKey() : "");
        found.put("ordering_key", message.hasOrderingKey() ? decode(message.getOrderingKey()) : "");
        found.put("properties", message.getProperties());
        found.put("event_time", message.getEventTime());
        found.put("publish_time", message.getPublishTime());
        found.put("redeliveries", message.getRedeliveryCount());
        found.put("topic", message.getTopicName());
        found.put("producer", message.getProducerName());
        return found;
    }

    private static Object describe(MessageId id) {
        var parts = (MessageIdAdv) id;
        return Map.of(
                "ledger", parts.getLedgerId(),
                "entry", parts.getEntryId(),
                "index", parts.getBatchIndex(),
                "partition", parts.getPartitionIndex(),
                "stored", Base64.getEncoder().encodeToString(id.toByteArray()));
    }

    private static MessageId id(String stored) throws Exception {
        return switch (stored) {
            case "earliest" -> MessageId.earliest;
            case "latest" -> MessageId.latest;
            default -> MessageId.fromByteArray(Base64.getDecoder().decode(stored));
        };
    }

    private int hold(Object object) {
        held.add(object);
        return held.size() - 1;
    }

    private String text(String name) {
        return given.get(name).asText();
    }

    private int number(String name) {
        return given.get(name).asInt();
    }

    private boolean flag(String name) {
        return given.path(name).asBoolean();
    }
}
