import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * {@code ADDRESS GROUP TOPIC [SETTING=VALUE...]} is a member until it is told to stop, and prints
 * what members.py describes. With the setting {@code output}, it copies to that topic in transactions.
 */
public class GroupMember implements ConsumerRebalanceListener {
    public static void main(String[] args) throws Exception {
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", args[0], "group.id", args[1], "auto.offset.reset", "earliest"));
        for (String setting : List.of(args).subList(3, args.length)) {
            settings.put(setting.split("=")[0], setting.split("=")[1]);
        }
        String output = (String) settings.remove("output");
        var stopping = new AtomicBoolean();
        Thread main = Thread.currentThread();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            stopping.set(true);
            try {
                main.join();
            } catch (InterruptedException error) {
                throw new IllegalStateException(error);
            }
        }));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
                var producer = output == null ? null : transactional(args[0])) {
            if (args[2].startsWith("^")) {
                consumer.subscribe(new SubscriptionPattern(args[2]), new GroupMember());
            } else {
                consumer.subscribe(List.of(args[2]), new GroupMember());
            }
            while (!stopping.get()) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (producer != null && !records.isEmpty()) {
                    producer.beginTransaction();
                    records.forEach(record -> producer.send(new ProducerRecord<>(output, record.value())));
                    producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                    producer.commitTransaction();
                }
                records.forEach(record -> System.out.println("record " + record.value()));
            }
        }
    }

    static KafkaProducer<String, String> transactional(String address) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "transactional.id", "copy-" + ProcessHandle.current().pid());
        var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }

    static void tell(String event, Collection<TopicPartition> partitions) {
        long micros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        for (TopicPartition each : partitions) {
            System.out.println(event + " " + micros + " " + each.topic() + " " + each.partition());
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        tell("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        tell("revoked", partitions);
    }

    @Override
    public void onPartitionsLost(Collection<TopicPartition> partitions) {
        tell("lost", partitions);
    }
}
