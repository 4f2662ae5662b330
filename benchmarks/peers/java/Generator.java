import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * Takes one command a line, as `verb key=value ...`, and answers `ok key=value ...` or `failed
 * why`. It only sends, receives and notes times: generator.py does the arithmetic.
 */
public final class Generator {
    private final Driver driver;
    private final Map<String, Writer> writers = new HashMap<>();
    private final Map<String, String> given = new HashMap<>();
    private Reader reader;

    private Generator(Driver driver) {
        this.driver = driver;
    }

    public static void main(String[] args) throws Exception {
        var replies = System.out;
        System.setOut(System.err);
        var driver = Class.forName(args[0]).getDeclaredConstructor(String.class);
        var generator = new Generator((Driver) driver.newInstance(args[1]));
        var commands = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = commands.readLine()) != null; ) {
            try {
                replies.println("ok " + generator.run(line.split("\t")));
            } catch (Throwable error) {
                error.printStackTrace();
                replies.println(("failed " + error + ": " + error.getCause()).replace('\n', ' '));
            }
        }
        Runtime.getRuntime().halt(0);
    }

    private String run(String[] words) throws Exception {
        given.clear();
        Arrays.stream(words).skip(1).map(word -> word.split("=", 2))
                .forEach(pair -> given.put(pair[0], pair[1]));
        String topic = given.get("topic");
        Writer writer = writers.get(topic);
        switch (words[0]) {
            case "load" -> Values.make(0, 100);
            case "open" -> {
                var shape = new Driver.Shape(
                        number("partitions"), number("record_bytes"), number("batch_bytes"),
                        number("batch_records"), number("linger_ms"), number("window_bytes"));
                writers.put(topic, new Writer(driver.sink(topic, shape), shape));
            }
            case "start" -> writer.start(Long.parseLong(given.get("records")), number("rate"));
            case "mark" -> {
                writer.check();
                return "nanos=" + System.nanoTime() + " acknowledged=" + writer.acknowledged
                        + " sent=" + writer.sent;
            }
            case "join" -> writer.join(number("stop") == 1);
            case "batch" -> {
                return "bytes=" + Math.round(writer.sink.meanBatchBytes());
            }
            case "close" -> {
                writers.remove(topic).sink.close();
                writer.check();
                save(writer.acknowledgedNanos);
                return "began_nanos=" + writer.beganNanos + " sent=" + writer.sent
                        + " acknowledged=" + writer.acknowledged;
            }
            case "follow" -> {
                long beganNanos = System.nanoTime();
                boolean resume = number("resume") == 1;
                reader = new Reader(
                        seen -> driver.source(topic, number("partitions"), resume, seen),
                        number("timed"));
                return "nanos=" + beganNanos;
            }
            case "subscribe" -> {
                long beganNanos = System.nanoTime();
                String name = given.get("subscription");
                reader = new Reader(
                        seen -> driver.subscription(topic, name, number("consumers"), seen), 0);
                return "nanos=" + beganNanos;
            }
            case "finish" -> {
                long nanos = reader.finish(Long.parseLong(given.get("records")));
                long closedNanos = System.nanoTime();
                save(reader.receivedNanos);
                return "nanos=" + nanos + " closed=" + closedNanos + " records=" + reader.records
                        + " bytes=" + reader.bytes + " numbers=" + reader.numbers;
            }
            case "reassign" -> driver.reassign(topic, plan());
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
        return "";
    }

    private int number(String key) {
        return Integer.parseInt(given.get(key));
    }

    /** From `1,2,3;2,3,4`, which lists each partition's brokers. */
    private Map<Integer, int[]> plan() {
        Map<Integer, int[]> plan = new HashMap<>();
        for (String brokers : given.get("plan").split(";")) {
            int[] ids = Arrays.stream(brokers.split(",")).mapToInt(Integer::parseInt).toArray();
            plan.put(plan.size(), ids);
        }
        return plan;
    }

    private void save(long[] nanos) throws Exception {
        var buffer = ByteBuffer.allocate(Long.BYTES * nanos.length).order(ByteOrder.nativeOrder());
        buffer.asLongBuffer().put(nanos);
        Files.write(Path.of(given.get("file")), buffer.array());
    }
}
