import org.apache.flink.api.common.functions.MapFunction;
import org.apache.flink.api.common.serialization.SimpleStringSchema;
import org.apache.flink.api.common.state.CheckpointListener;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.sink.TransactionNamingStrategy;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * {@code ADDRESS TOPIC COUNT NAMING STALL SETTING=VALUE...} writes that many numbers through Flink's
 * exactly-once sink, which has its defaults. STALL is where the job waits to be killed.
 */
public class Numbers {
    enum Stall { BEFORE_COMMIT, AFTER_COMMIT, NEVER }

    public static void main(String[] args) throws Exception {
        Configuration settings = new Configuration();
        for (int at = 5; at < args.length; at++) {
            String[] setting = args[at].split("=", 2);
            settings.setString(setting[0], setting[1]);
        }
        var records = KafkaRecordSerializationSchema.<String>builder()
                .setTopic(args[1])
                .setValueSerializationSchema(new SimpleStringSchema())
                .build();
        var sink = KafkaSink.<String>builder()
                .setBootstrapServers(args[0])
                .setRecordSerializer(records)
                .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
                .setTransactionalIdPrefix(args[1]);
        if (!args[3].equals("default")) {
            sink.setTransactionNamingStrategy(TransactionNamingStrategy.valueOf(args[3]));
        }
        var job = StreamExecutionEnvironment.createLocalEnvironment(2, settings);
        job.fromSequence(0, Long.parseLong(args[2]) - 1)
                .map(new Pace(Stall.valueOf(args[4])))
                .sinkTo(sink.build());
        job.execute();
    }

    /** It shares its thread with the sink, so nothing is committed while it stalls. */
    static class Pace implements MapFunction<Long, String>, CheckpointedFunction, CheckpointListener {
        private final Stall stall;
        private int checkpoints, recordsSince;
        private long stallingCheckpoint = -1;
        private boolean wasCompleted;

        Pace(Stall stall) {
            this.stall = stall;
        }

        @Override
        public String map(Long number) throws InterruptedException {
            boolean isDue = stall == Stall.BEFORE_COMMIT ? stallingCheckpoint >= 0 : wasCompleted;
            if (!isDue || stall == Stall.NEVER) {
                Thread.sleep(stall == Stall.NEVER ? 0 : 10);
            } else if (++recordsSince > 1) {
                // One record has gone into the next transaction, which the recovery must abort.
                System.out.println("stalled at checkpoint " + stallingCheckpoint);
                Thread.sleep(Long.MAX_VALUE);
            }
            return number.toString();
        }

        @Override
        public void snapshotState(FunctionSnapshotContext context) {
            if (++checkpoints == 3) {
                stallingCheckpoint = context.getCheckpointId();
            }
        }

        @Override
        public void notifyCheckpointComplete(long checkpoint) {
            wasCompleted |= checkpoint == stallingCheckpoint;
        }

        @Override
        public void initializeState(FunctionInitializationContext context) {}
    }
}
