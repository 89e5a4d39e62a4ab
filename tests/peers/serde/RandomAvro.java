import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.DecimalNode;
import com.fasterxml.jackson.databind.node.JsonNodeFactory;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.math.MathContext;
import java.math.RoundingMode;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.ZoneOffset;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.UUID;
import org.apache.avro.Conversions;
import org.apache.avro.LogicalType;
import org.apache.avro.LogicalTypes;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;
import org.apache.avro.data.TimeConversions;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericDatumReader;
import org.apache.avro.generic.GenericDatumWriter;
import org.apache.avro.generic.GenericFixed;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.DecoderFactory;
import org.apache.avro.io.EncoderFactory;

/**
 * Random schemas and records: SEEDS. Each line has a schema, its records in base64 with what Java reads in each, and a
 * changed schema with whether that reads them.
 */
public class RandomAvro {
    static final JsonNodeFactory JSON = JsonNodeFactory.instance;
    static final GenericData DATA = new GenericData();
    static final int RECORDS = 20;

    /** Decides the schema's shape. Two that start alike make the same choices, but for those that are changed. */
    final Random shape;
    final Random changes;
    final List<Schema> named = new ArrayList<>();

    RandomAvro(long seed, Random changes) {
        this.shape = new Random(seed);
        this.changes = changes;
    }

    public static void main(String[] args) throws Exception {
        List.of(new Conversions.DecimalConversion(), new Conversions.BigDecimalConversion(),
                new Conversions.UUIDConversion(), new TimeConversions.DateConversion(),
                new TimeConversions.TimeMillisConversion(), new TimeConversions.TimeMicrosConversion(),
                new TimeConversions.TimestampMillisConversion(), new TimeConversions.TimestampMicrosConversion(),
                new TimeConversions.TimestampNanosConversion(), new TimeConversions.LocalTimestampMicrosConversion())
                .forEach(DATA::addLogicalTypeConversion);
        DATA.setFastReaderEnabled(false);
        var out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (long seed = 0; seed < Long.parseLong(args[0]); seed++) {
            Random random = new Random(seed * 7919);
            Schema schema = new RandomAvro(seed * 7919, null).record(0);
            Schema changed = new RandomAvro(seed * 7919, random).record(0);
            var verdict = SchemaCompatibility.checkReaderWriterCompatibility(changed, schema).getType();
            ObjectNode line = JSON.objectNode().put("schema", schema.toString()).put("changed", changed.toString());
            line.put("reads", verdict == SchemaCompatibility.SchemaCompatibilityType.COMPATIBLE);
            ArrayNode records = line.putArray("records");
            for (int count = 0; count < RECORDS; count++) {
                var bytes = new ByteArrayOutputStream();
                // The blocking encoder writes lists in several blocks, each with its size.
                var factory = new EncoderFactory().configureBlockSize(64);
                var encoder = count % 2 == 0 ? factory.binaryEncoder(bytes, null) : factory.blockingBinaryEncoder(bytes, null);
                new GenericDatumWriter<>(schema, DATA).write(datum(schema, random, 0), encoder);
                encoder.flush();
                var decoder = DecoderFactory.get().binaryDecoder(bytes.toByteArray(), null);
                Object read = new GenericDatumReader<>(schema, schema, DATA).read(null, decoder);
                records.addArray().add(Base64.getEncoder().encodeToString(bytes.toByteArray())).add(show(read).toString());
            }
            out.println(line);
        }
    }

    boolean isChanged(int oneIn) {
        return changes != null && changes.nextInt(oneIn) == 0;
    }

    Schema record(int depth) {
        String name = "R" + named.size();
        boolean isRenamed = isChanged(30);
        Schema record = Schema.createRecord(isRenamed ? name + "x" : name, null, "n", false);
        if (isRenamed && isChanged(2)) {
            record.addAlias(name);
        }
        named.add(record);
        List<Schema.Field> fields = new ArrayList<>();
        for (int left = 1 + shape.nextInt(7); left > 0; left--) {
            Schema type = type(depth + 1, true);
            boolean hasNewName = isChanged(30);
            var field = new Schema.Field((hasNewName ? "g" : "f") + left, type);
            if (hasNewName && isChanged(2)) {
                field.addAlias("f" + left);
            }
            fields.add(field);
        }
        if (isChanged(6)) {
            fields.add(0, new Schema.Field("added", Schema.create(Schema.Type.INT), null, isChanged(4) ? null : 0));
        }
        record.setFields(fields);
        return record;
    }

    Schema type(int depth, boolean mayBeUnion) {
        Schema.Type[] plain = {Schema.Type.BOOLEAN, Schema.Type.INT, Schema.Type.LONG, Schema.Type.FLOAT,
            Schema.Type.DOUBLE, Schema.Type.STRING, Schema.Type.BYTES};
        switch (shape.nextInt(depth > 3 ? 6 : mayBeUnion ? 12 : 9)) {
            case 0, 1, 2:
                return Schema.create(plain[(shape.nextInt(plain.length) + (isChanged(8) ? 1 : 0)) % plain.length]);
            case 3:
                return logical();
            case 4:
                var symbols = isChanged(4) ? List.of("C", "A") : List.of("A", "B", "C");
                return remember(Schema.createEnum("E" + named.size(), null, "n", symbols, isChanged(2) ? "A" : null));
            case 5:
                return remember(Schema.createFixed("F" + named.size(), null, "other", isChanged(20) ? 4 : 3));
            case 6:
                return Schema.createArray(type(depth + 1, true));
            case 7:
                return Schema.createMap(type(depth + 1, true));
            case 8:
                return record(depth);
            case 9:
                // It may be a record that this is a part of.
                return Schema.createUnion(Schema.create(Schema.Type.NULL), named.get(shape.nextInt(named.size())));
            default:
                List<Schema> branches = new ArrayList<>(List.of(Schema.create(Schema.Type.NULL)));
                for (int left = 1 + shape.nextInt(3); left > 0; left--) {
                    Schema branch = type(depth + 1, false);
                    if (branches.stream().noneMatch(it -> clash(it, branch)) && !isChanged(20)) {
                        branches.add(branch);
                    }
                }
                return Schema.createUnion(branches);
        }
    }

    /** Java's writer takes any decimal for a union's first. */
    static boolean clash(Schema one, Schema other) {
        return one.getFullName().equals(other.getFullName()) || isDecimal(one) && isDecimal(other);
    }

    static boolean isDecimal(Schema schema) {
        return schema.getLogicalType() != null && schema.getLogicalType().getName().endsWith("decimal");
    }

    Schema remember(Schema schema) {
        named.add(schema);
        return schema;
    }

    Schema logical() {
        Schema asInt = Schema.create(Schema.Type.INT);
        Schema asLong = Schema.create(Schema.Type.LONG);
        Schema asBytes = Schema.create(Schema.Type.BYTES);
        Schema asFixed = Schema.createFixed("L" + named.size(), null, "n", 16);
        return switch (shape.nextInt(11)) {
            case 0 -> LogicalTypes.decimal(30, 7).addToSchema(asBytes);
            case 1 -> remember(LogicalTypes.decimal(30, 0).addToSchema(asFixed));
            case 2 -> LogicalTypes.bigDecimal().addToSchema(asBytes);
            case 3 -> remember(LogicalTypes.uuid().addToSchema(asFixed));
            case 4 -> LogicalTypes.date().addToSchema(asInt);
            case 5 -> LogicalTypes.timeMillis().addToSchema(asInt);
            case 6 -> LogicalTypes.timeMicros().addToSchema(asLong);
            case 7 -> LogicalTypes.timestampMillis().addToSchema(asLong);
            case 8 -> LogicalTypes.timestampMicros().addToSchema(asLong);
            case 9 -> LogicalTypes.timestampNanos().addToSchema(asLong);
            default -> LogicalTypes.localTimestampMicros().addToSchema(asLong);
        };
    }

    static Object datum(Schema schema, Random random, int depth) {
        if (schema.getLogicalType() != null) {
            return logicalDatum(schema.getLogicalType(), random);
        }
        int count = depth > 5 ? 0 : random.nextInt(5);
        byte[] bytes = new byte[schema.getType() == Schema.Type.FIXED ? schema.getFixedSize() : count];
        random.nextBytes(bytes);
        switch (schema.getType()) {
            case BOOLEAN: return random.nextBoolean();
            case INT: return random.nextInt() >> random.nextInt(32);
            case LONG: return random.nextLong() >> random.nextInt(64);
            case FLOAT: return count == 4 ? Float.NEGATIVE_INFINITY : Float.intBitsToFloat(random.nextInt());
            case DOUBLE: return count == 4 ? Double.NaN : Double.longBitsToDouble(random.nextLong());
            case STRING: return text(random);
            case BYTES: return ByteBuffer.wrap(bytes);
            case FIXED: return new GenericData.Fixed(schema, bytes);
            case ENUM: return new GenericData.EnumSymbol(schema, schema.getEnumSymbols().get(count % 3));
            case UNION: return datum(schema.getTypes().get(count % schema.getTypes().size()), random, depth + 1);
            case ARRAY:
                List<Object> items = new ArrayList<>();
                while (items.size() < count) {
                    items.add(datum(schema.getElementType(), random, depth + 1));
                }
                return items;
            case MAP:
                Map<String, Object> entries = new HashMap<>();
                while (entries.size() < count) {
                    entries.put(text(random), datum(schema.getValueType(), random, depth + 1));
                }
                return entries;
            case RECORD:
                var record = new GenericData.Record(schema);
                schema.getFields().forEach(field -> record.put(field.pos(), datum(field.schema(), random, depth + 1)));
                return record;
            default: return null;
        }
    }

    static Object logicalDatum(LogicalType type, Random random) {
        BigInteger digits = new BigInteger(1 + random.nextInt(95), random).multiply(BigInteger.valueOf(random.nextInt(3) - 1));
        // Java's own conversion of nanoseconds is wrong before 1970.
        long earliest = type.getName().endsWith("nanos") ? 0 : -4_000_000_000L;
        Instant instant = Instant.ofEpochSecond(random.nextLong(earliest, 8_000_000_000L), random.nextInt(1_000_000_000));
        LocalDateTime local = LocalDateTime.ofInstant(instant.truncatedTo(ChronoUnit.MICROS), ZoneOffset.UTC);
        return switch (type.getName()) {
            case "decimal" -> new BigDecimal(digits, ((LogicalTypes.Decimal) type).getScale());
            case "big-decimal" -> new BigDecimal(digits, random.nextInt(-20, 40));
            case "uuid" -> new UUID(random.nextLong(), random.nextLong());
            case "date" -> local.toLocalDate();
            case "time-millis", "time-micros" -> local.toLocalTime();
            case "local-timestamp-micros" -> local;
            default -> instant;
        };
    }

    static String text(Random random) {
        String[] letters = {"a", "b", " ", "\"", "\\", "\n", "\0", "\u00e9", "\ud83d\ude00"};
        var text = new StringBuilder();
        random.ints(random.nextInt(30), 0, letters.length).forEach(index -> text.append(letters[index]));
        return text.toString();
    }

    /** As docs/schemas.md says that a value is shown. */
    static JsonNode show(Object value) {
        if (value instanceof GenericRecord record) {
            ObjectNode object = JSON.objectNode();
            record.getSchema().getFields().forEach(field -> object.set(field.name(), show(record.get(field.pos()))));
            return object;
        } else if (value instanceof Map<?, ?> map) {
            ObjectNode object = JSON.objectNode();
            map.forEach((key, item) -> object.set(key.toString(), show(item)));
            return object;
        } else if (value instanceof List<?> list) {
            return JSON.arrayNode().addAll(list.stream().map(RandomAvro::show).toList());
        } else if (value instanceof Float || value instanceof Double) {
            return shortest((Number) value);
        } else if (value instanceof Number number) {
            return new DecimalNode(new BigDecimal(number.toString()));
        } else if (value instanceof ByteBuffer buffer) {
            return JSON.textNode(StandardCharsets.US_ASCII.decode(Base64.getEncoder().encode(buffer)).toString());
        } else if (value instanceof GenericFixed fixed) {
            return show(ByteBuffer.wrap(fixed.bytes()));
        } else if (value instanceof LocalDate date) {
            return show(date.atStartOfDay());
        } else if (value instanceof LocalDateTime time) {
            return show(time.toInstant(ZoneOffset.UTC));
        } else if (value instanceof LocalTime time) {
            return JSON.textNode(time.toString().length() == "00:00".length() ? time + ":00" : time.toString());
        } else if (value instanceof Boolean flag) {
            return JSON.booleanNode(flag);
        }
        return value == null ? JSON.nullNode() : JSON.textNode(value.toString());
    }

    /** The fewest digits that give the same number, which Java 17 does not always print. */
    static JsonNode shortest(Number number) {
        if (!Double.isFinite(number.doubleValue())) {
            return JSON.textNode(number.toString());
        }
        for (int digits = 1; ; digits++) {
            BigDecimal rounded = new BigDecimal(number.doubleValue()).round(new MathContext(digits, RoundingMode.HALF_EVEN));
            if (number instanceof Float ? rounded.floatValue() == number.floatValue() : rounded.doubleValue() == number.doubleValue()) {
                return new DecimalNode(rounded);
            }
        }
    }
}
