import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * {@code ADDRESS INPUT OUTPUT NAME PROTOCOL COUNT} copies that many values, each in a transaction of
 * its own with its offset. Each is first written in a transaction that aborts.
 */
public class Transact {
    public static void main(String[] args) throws Exception {
        Map<String, Object> writing = Map.of("bootstrap.servers", args[0], "transactional.id", args[3]);
        Map<String, Object> reading = new HashMap<>(Map.of("bootstrap.servers", args[0]));
        reading.putAll(Map.of("group.id", args[3], "group.protocol", args[4], "max.poll.records", 1));
        reading.putAll(Map.of("auto.offset.reset", "earliest", "enable.auto.commit", false));
        try (var producer = new KafkaProducer<>(writing, new StringSerializer(), new StringSerializer());
                var consumer = new KafkaConsumer<>(reading, new StringDeserializer(), new StringDeserializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(args[1]));
            for (int left = Integer.parseInt(args[5]); left > 0; ) {
                var records = consumer.poll(Duration.ofMillis(100));
                for (var record : records) {
                    for (boolean commit : List.of(false, true)) {
                        producer.beginTransaction();
                        producer.send(new ProducerRecord<>(args[2], record.value())).get();
                        producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
                        if (commit) {
                            producer.commitTransaction();
                        } else {
                            producer.abortTransaction();
                        }
                    }
                    left--;
                }
            }
        }
    }
}
