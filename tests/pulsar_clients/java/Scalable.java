import java.time.Duration;
import org.apache.pulsar.client.api.v5.PulsarClient;
import org.apache.pulsar.client.api.v5.PulsarClientException;
import org.apache.pulsar.client.api.v5.schema.Schema;

/** Writes to a topic through 5.0's API for scalable topics, and prints how that went. */
public final class Scalable {
    public static void main(String[] args) throws Exception {
        var builder = PulsarClient.builder().operationTimeout(Duration.ofSeconds(10));
        try (var client = builder.serviceUrl(args[0]).build()) {
            client.newProducer(Schema.string()).topic(args[1]).create().newMessage().value("").send();
            System.out.println("stored");
        } catch (PulsarClientException error) {
            System.out.println("refused: " + error);
        }
        Runtime.getRuntime().halt(0);
    }
}
