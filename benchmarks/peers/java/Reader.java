import java.util.concurrent.atomic.LongAdder;
import java.util.function.Consumer;

/** Counts what a consumer gets, and adds up the records' numbers, so that a swap shows too. */
final class Reader {
    private static final long SILENCE_NANOS_MAX = 60_000_000_000L;

    final LongAdder records = new LongAdder();
    final LongAdder bytes = new LongAdder();
    final LongAdder numbers = new LongAdder();
    /** When each of the first records came, by its number. */
    final long[] receivedNanos;
    private final AutoCloseable source;

    interface Opener {
        AutoCloseable open(Consumer<byte[]> seen) throws Exception;
    }

    Reader(Opener opener, int timedRecords) throws Exception {
        receivedNanos = new long[timedRecords];
        source = opener.open(this::count);
    }

    /** Returns the time at which that many had come, or at which it gave up. Then it closes. */
    long finish(long expected) throws Exception {
        long seen = 0;
        long progressNanos = System.nanoTime();
        while (seen < expected && System.nanoTime() - progressNanos < SILENCE_NANOS_MAX) {
            Thread.sleep(2);
            if (records.sum() > seen) {
                seen = records.sum();
                progressNanos = System.nanoTime();
            }
        }
        source.close();
        return progressNanos;
    }

    private void count(byte[] value) {
        long number = Values.number(value);
        if (number < receivedNanos.length) {
            receivedNanos[(int) number] = System.nanoTime();
        }
        numbers.add(number);
        bytes.add(value.length);
        records.increment();
    }
}
