import java.util.Map;
import java.util.function.Consumer;

/** All that the load generator needs from a client library. */
interface Driver {
    /** A batch is sent with `batchRecords` in it, or after `lingerMs`. */
    record Shape(
            int partitions, int recordBytes, int batchBytes, int batchRecords, int lingerMs,
            int windowBytes) {}

    interface Sink {
        /** Blocks while the window is full. `done` gets the failure, or null. */
        void send(int partition, byte[] value, Consumer<Throwable> done) throws Exception;

        double meanBatchBytes();

        /** Returns once every record has been acknowledged or has failed. */
        void close() throws Exception;
    }

    Sink sink(String topic, Shape shape) throws Exception;

    /**
     * Passes each value to `seen`, on the client's own threads, until it is closed. With `resume`
     * it begins where the last source of the topic ended, and otherwise at the topic's start.
     */
    AutoCloseable source(String topic, int partitions, boolean resume, Consumer<byte[]> seen)
            throws Exception;

    /** Like `source`, through consumers that share a subscription and acknowledge each value. */
    default AutoCloseable subscription(
            String topic, String name, int consumers, Consumer<byte[]> seen) throws Exception {
        throw new UnsupportedOperationException("this client has no subscriptions");
    }

    /** Moves the copies of each partition to the given brokers, and returns when they are there. */
    default void reassign(String topic, Map<Integer, int[]> brokers) throws Exception {
        throw new UnsupportedOperationException("this system has no reassignment");
    }
}
