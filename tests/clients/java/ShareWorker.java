import java.time.Duration;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Optional;
import java.util.Properties;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * ADDRESS GROUP TOPIC [SETTING=VALUE]...: a member of a share group, until it is killed.
 *
 * <p>It prints "got VALUE COUNT" for each delivery, and "done VALUE" for each acceptance that the
 * broker confirms. The values "release", "reject" and "renew" get that, the last only once.
 */
public class ShareWorker {
    public static void main(String[] args) {
        var settings = new Properties();
        settings.put("bootstrap.servers", args[0]);
        settings.put("group.id", args[1]);
        settings.put("share.acknowledgement.mode", "explicit");
        for (var setting : List.of(args).subList(3, args.length)) {
            settings.put(setting.split("=")[0], setting.split("=")[1]);
        }
        var text = new StringDeserializer();
        var consumer = new KafkaShareConsumer<>(settings, text, text);
        var renewed = new HashSet<String>();
        consumer.subscribe(List.of(args[2]));
        while (true) {
            var accepted = new ArrayList<String>();
            for (var record : consumer.poll(Duration.ofMillis(200))) {
                System.out.println("got " + record.value() + " " + record.deliveryCount().get());
                var verdict = switch (record.value()) {
                    case "release" -> AcknowledgeType.RELEASE;
                    case "reject" -> AcknowledgeType.REJECT;
                    case "renew" -> renewed.add("renew") ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
                    default -> AcknowledgeType.ACCEPT;
                };
                consumer.acknowledge(record, verdict);
                if (verdict == AcknowledgeType.ACCEPT) {
                    accepted.add(record.value());
                }
            }
            if (consumer.commitSync().values().stream().noneMatch(Optional::isPresent)) {
                accepted.forEach(value -> System.out.println("done " + value));
            }
        }
    }
}
