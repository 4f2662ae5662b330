import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.util.ArrayList;
import java.util.List;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;
import org.apache.avro.SchemaCompatibility.SchemaCompatibilityType;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.Encoder;
import org.apache.avro.io.EncoderFactory;
import org.apache.avro.util.RandomData;

/** Reads a list of cases, each a writer, a reader and perhaps a value, and says what Avro makes of them. */
public class AvroVerdicts {
    public static void main(String[] args) throws IOException {
        ObjectMapper json = new ObjectMapper();
        List<ObjectNode> verdicts = new ArrayList<>();
        for (JsonNode each : json.readTree(System.in)) {
            ObjectNode verdict = json.createObjectNode();
            verdicts.add(verdict);
            Schema writer = parse(each.get("writer").asText());
            Schema reader = parse(each.get("reader").asText());
            verdict.put("writer", writer == null ? null : writer.toString());
            verdict.put("reader", reader == null ? null : reader.toString());
            if (writer != null && reader != null) {
                verdict.put("equal", reader.equals(writer));
                verdict.put("compatible", canRead(reader, writer));
                if (each.has("value")) {
                    verdict.put("value", resolve(each.get("value").binaryValue(), writer, reader));
                }
                if (each.has("seed")) {
                    for (Object value : new RandomData(writer, 20, each.get("seed").asLong())) {
                        verdict.withArray("made").add(inBlocks(value, writer));
                    }
                }
            }
        }
        json.writeValue(System.out, verdicts);
    }

    static Schema parse(String text) {
        try {
            return new Schema.Parser().parse(text);
        } catch (RuntimeException | StackOverflowError refused) {
            return null;
        }
    }

    static boolean canRead(Schema reader, Schema writer) {
        try {
            return SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getType()
                == SchemaCompatibilityType.COMPATIBLE;
        } catch (RuntimeException ambiguous) {
            return false;
        }
    }

    /** Arrays and maps come in several blocks, each with its size. */
    static byte[] inBlocks(Object value, Schema schema) throws IOException {
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        Encoder encoder = new EncoderFactory().configureBlockSize(64).blockingBinaryEncoder(out, null);
        new GenericDatumWriter<>(schema).write(value, encoder);
        encoder.flush();
        return out.toByteArray();
    }

    /** The value as a consumer with the reader's schema sees it, written with that schema. */
    static byte[] resolve(byte[] value, Schema writer, Schema reader) throws IOException {
        Object seen = new GenericDatumReader<>(writer, reader)
            .read(null, DecoderFactory.get().binaryDecoder(value, null));
        ByteArrayOutputStream out = new ByteArrayOutputStream();
        new GenericDatumWriter<>(reader).write(seen, EncoderFactory.get().directBinaryEncoder(out, null));
        return out.toByteArray();
    }
}
