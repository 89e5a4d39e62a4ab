import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client as a peer. Each system property that starts with "kafka." is a setting. */
public final class Client {
    private static final Duration POLL = Duration.ofMillis(100);
    private static final Map<String, Object> SETTINGS = new HashMap<>();
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));

    private Client() {}

    public static void main(String[] args) throws Exception {
        SETTINGS.put("bootstrap.servers", args[1]);
        for (String name : System.getProperties().stringPropertyNames()) {
            if (name.startsWith("kafka.")) {
                SETTINGS.put(name.substring("kafka.".length()), System.getProperty(name));
            }
        }
        switch (args[0]) {
            case "produce" -> produce(args[2], args.length > 3 ? args[3] : null);
            case "read" -> read(new TopicPartition(args[2], 0));
            case "group" -> group(args[2], args[3]);
            default -> throw new IllegalArgumentException(args[0]);
        }
    }

    private static void produce(String topic, String codec) throws Exception {
        if (codec != null) {
            SETTINGS.put("compression.type", codec);
        }
        try (KafkaProducer<String, String> producer =
                new KafkaProducer<>(SETTINGS, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (String line = INPUT.readLine(); line != null; line = INPUT.readLine()) {
                String[] parts = line.split(" ", 2);
                sent.add(producer.send(new ProducerRecord<>(topic, parts[0], parts[1])));
            }
            for (Future<RecordMetadata> acknowledgement : sent) {
                acknowledgement.get();
            }
        }
    }

    private static KafkaConsumer<String, String> consumer() {
        SETTINGS.put("auto.offset.reset", "earliest");
        return new KafkaConsumer<>(SETTINGS, new StringDeserializer(), new StringDeserializer());
    }

    private static void read(TopicPartition partition) {
        try (KafkaConsumer<String, String> consumer = consumer()) {
            consumer.assign(List.of(partition));
            long end = consumer.endOffsets(List.of(partition)).get(partition);
            while (consumer.position(partition) < end) {
                for (ConsumerRecord<String, String> record : consumer.poll(POLL)) {
                    System.out.println(record.offset() + " " + record.key());
                }
            }
        }
    }

    private static void group(String topic, String group) {
        SETTINGS.put("group.id", group);
        Thread input = new Thread(() -> INPUT.lines().forEach(line -> {}));
        input.setDaemon(true);
        input.start();
        try (KafkaConsumer<String, String> consumer = consumer()) {
            ConsumerRebalanceListener listener = new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    System.out.println("revoked " + partitions.size());
                }

                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
                    System.out.println("assigned " + consumer.assignment().size());
                }
            };
            if (System.getProperty("pattern") == null) {
                consumer.subscribe(List.of(topic), listener);
            } else {
                consumer.subscribe(new SubscriptionPattern(System.getProperty("pattern")), listener);
            }
            while (input.isAlive()) {
                consumer.poll(POLL).forEach(record -> System.out.println("record " + record.key()));
            }
        }
    }
}
