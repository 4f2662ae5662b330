import java.util.List;
import java.util.Map;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.errors.StreamsUncaughtExceptionHandler.StreamThreadExceptionResponse;

/** {@code ADDRESS INPUT OUTPUT STATE_FOLDER}: counts words exactly once, until it is ended. */
public class WordCount {
    public static void main(String[] args) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues(count -> count.toString())
                .to(args[2]);
        KafkaStreams streams = new KafkaStreams(builder.build(), new StreamsConfig(Map.of(
                "bootstrap.servers", args[0],
                "application.id", "count-" + args[1],
                "processing.guarantee", "exactly_once_v2",
                "state.dir", args[3],
                "session.timeout.ms", "6000",
                "heartbeat.interval.ms", "1000",
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class)));
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return StreamThreadExceptionResponse.SHUTDOWN_CLIENT;
        });
        streams.start();
    }
}
