import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * {@code produce ADDRESS TOPIC} reads lines that each hold a codec and its values.
 * {@code consume ADDRESS TOPIC GROUP COUNT} prints that many values, and commits.
 */
public class Client {
    public static void main(String[] args) throws Exception {
        if (args[0].equals("produce")) {
            for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
                List<String> words = List.of(line.split(" "));
                produce(args[1], args[2], words.get(0), words.subList(1, words.size()));
            }
        } else {
            consume(args[1], args[2], args[3], Integer.parseInt(args[4]));
        }
    }

    static void produce(String address, String topic, String codec, List<String> values)
            throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<?>> sent = new ArrayList<>();
            for (String value : values) {
                sent.add(producer.send(new ProducerRecord<>(topic, value)));
            }
            for (Future<?> outcome : sent) {
                outcome.get();
            }
        }
    }

    static void consume(String address, String topic, String group, int count) {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println(record.value());
                    count--;
                }
            }
            consumer.commitSync();
        }
    }
}
