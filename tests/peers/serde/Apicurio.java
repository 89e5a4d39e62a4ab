import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.google.protobuf.DescriptorProtos.DescriptorProto;
import com.google.protobuf.DescriptorProtos.FieldDescriptorProto;
import com.google.protobuf.DescriptorProtos.FileDescriptorProto;
import com.google.protobuf.Descriptors.Descriptor;
import com.google.protobuf.Descriptors.FileDescriptor;
import com.google.protobuf.DynamicMessage;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.avro.Schema;
import org.apache.avro.SchemaBuilder;
import org.apache.avro.generic.GenericRecordBuilder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/**
 * Apicurio's serializers: produce|consume ADDRESS REGISTRY avro|protobuf TOPIC VERSION [SETTING=VALUE...]. Orders come
 * as JSON lines, and the consumer prints each Avro order that is left.
 */
public class Apicurio {
    public static void main(String[] args) throws Exception {
        String serde = args[3].equals("avro") ? "avro.Avro" : "protobuf.Protobuf";
        Map<String, Object> settings = new HashMap<>(Map.of(
                "bootstrap.servers", args[1],
                "apicurio.registry.url", args[2] + "/apis/registry/v3",
                "key.serializer", "org.apache.kafka.common.serialization.StringSerializer",
                "key.deserializer", "org.apache.kafka.common.serialization.StringDeserializer",
                "value.serializer", "io.apicurio.registry.serde." + serde + "KafkaSerializer",
                "value.deserializer", "io.apicurio.registry.serde." + serde + "KafkaDeserializer"));
        for (String setting : List.of(args).subList(6, args.length)) {
            settings.put("apicurio.registry." + setting.split("=")[0], setting.split("=")[1]);
        }
        if (args[0].equals("produce")) {
            produce(settings, args[3].equals("avro"), args[4], Integer.parseInt(args[5]));
        } else {
            consume(settings, new TopicPartition(args[4], 0));
        }
        // The registry's client leaves threads behind.
        System.exit(0);
    }

    static void produce(Map<String, Object> settings, boolean isAvro, String topic, int version) throws Exception {
        Descriptor message = protobufSchema(version);
        List<Future<?>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<String, Object>(settings)) {
            for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
                JsonNode order = new ObjectMapper().readTree(line);
                int rev = order.at("/value/rev").asInt();
                int customer = order.at("/value/customer/id").asInt();
                Object value = isAvro ? avro(version, rev, customer) : protobuf(message, rev, customer);
                sent.add(producer.send(new ProducerRecord<>(topic, order.get("key").asText(), value)));
            }
        }
        for (Future<?> outcome : sent) {
            outcome.get();
        }
    }

    static void consume(Map<String, Object> settings, TopicPartition partition) {
        try (var consumer = new KafkaConsumer<String, Object>(settings)) {
            consumer.assign(List.of(partition));
            consumer.seekToBeginning(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.printf("{\"key\": \"%s\", \"value\": %s}%n", record.key(), record.value());
                }
            }
        }
    }

    /** The second version puts a field before the others. */
    static Object avro(int version, int rev, int customerId) {
        Schema customer = SchemaBuilder.record("shop.Customer").fields().requiredInt("id").endRecord();
        var fields = SchemaBuilder.record("shop.Order").fields();
        if (version > 1) {
            fields = fields.optionalString("note");
        }
        Schema order = fields.requiredInt("rev").name("customer").type(customer).noDefault().endRecord();
        Object who = new GenericRecordBuilder(customer).set("id", customerId).build();
        return new GenericRecordBuilder(order).set("rev", rev).set("customer", who).build();
    }

    static Descriptor protobufSchema(int version) throws Exception {
        var customer = DescriptorProto.newBuilder().setName("Customer").addField(number("id", 1));
        var who = number("customer", 2).setType(FieldDescriptorProto.Type.TYPE_MESSAGE).setTypeName(".shop.Customer");
        var order = DescriptorProto.newBuilder().setName("Order").addField(number("rev", 1)).addField(who);
        if (version > 1) {
            order.addField(number("count", 3));
        }
        var file = FileDescriptorProto.newBuilder().setName("order.proto").setSyntax("proto3").setPackage("shop");
        file.addMessageType(customer).addMessageType(order);
        return FileDescriptor.buildFrom(file.build(), new FileDescriptor[0]).findMessageTypeByName("Order");
    }

    static FieldDescriptorProto.Builder number(String name, int number) {
        return FieldDescriptorProto.newBuilder().setName(name).setNumber(number).setType(FieldDescriptorProto.Type.TYPE_INT32);
    }

    static Object protobuf(Descriptor order, int rev, int customerId) {
        var field = order.findFieldByName("customer");
        var who = DynamicMessage.newBuilder(field.getMessageType());
        who.setField(field.getMessageType().findFieldByName("id"), customerId);
        return DynamicMessage.newBuilder(order).setField(order.findFieldByName("rev"), rev).setField(field, who.build()).build();
    }
}
