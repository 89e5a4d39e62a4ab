import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends 10,000 records a second to partition 0, reads them back, and prints the 99th percentile of
 * their delays in microseconds. A delay counts from when the record was due, so a stall hides nothing.
 *
 * <p>Arguments: ADDRESS TOPIC WARMING_COUNT TIMED_COUNT
 */
public final class Latency {
    private static final long NANOS_APART = 100_000;

    private Latency() {}

    public static void main(String[] args) throws Exception {
        TopicPartition partition = new TopicPartition(args[1], 0);
        int warming = Integer.parseInt(args[2]);
        long[] delays = new long[warming + Integer.parseInt(args[3])];
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", "0");
        try (KafkaProducer<byte[], byte[]> producer =
                        new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
                KafkaConsumer<byte[], byte[]> consumer =
                        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.assign(List.of(partition));
            consumer.seekToEnd(List.of(partition));
            consumer.position(partition);
            new Thread(() -> send(producer, args[1], delays.length)).start();
            for (int count = 0; count < delays.length; ) {
                for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                    delays[count++] = System.nanoTime() - ByteBuffer.wrap(record.value()).getLong();
                    if (count == warming) {
                        System.err.println("warm");
                    }
                }
            }
        }
        Arrays.sort(delays, warming, delays.length);
        System.err.println("p99 " + delays[warming + (delays.length - warming) * 99 / 100] / 1000);
    }

    private static void send(KafkaProducer<byte[], byte[]> producer, String topic, int count) {
        long due = System.nanoTime();
        for (int sent = 0; sent < count; sent++, due += NANOS_APART) {
            while (System.nanoTime() < due) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            producer.send(new ProducerRecord<>(topic, 0, null, ByteBuffer.allocate(230).putLong(due).array()));
        }
    }
}
