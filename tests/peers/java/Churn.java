import java.nio.file.Files;
import java.nio.file.Path;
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
 * Sends a file's keys and values to each of some empty topics in turn, and reads them back meanwhile. For each it prints
 * the records a second, and the 99th percentile of their delays in microseconds, counted from when each was due.
 *
 * <p>Arguments: ADDRESS FILE NANOS_APART TOPIC...
 */
public final class Churn {
    private Churn() {}

    public static void main(String[] args) throws Exception {
        List<byte[][]> records = Files.readAllLines(Path.of(args[1])).stream()
                .map(line -> line.split(" ", 2))
                .map(parts -> new byte[][] {parts[0].getBytes(), parts[1].getBytes()})
                .toList();
        long apart = Long.parseLong(args[2]);
        Map<String, Object> settings = Map.of("bootstrap.servers", args[0], "linger.ms", apart > 0 ? "0" : "5");
        try (KafkaProducer<byte[], byte[]> producer =
                        new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
                KafkaConsumer<byte[], byte[]> consumer =
                        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            for (String topic : Arrays.copyOfRange(args, 3, args.length)) {
                TopicPartition partition = new TopicPartition(topic, 0);
                consumer.assign(List.of(partition));
                consumer.seek(partition, 0);
                // This outlasts a fetch that is still waiting on the last topic.
                consumer.poll(Duration.ofMillis(600));
                producer.partitionsFor(topic);

                long start = System.nanoTime();
                Thread sender = new Thread(() -> send(producer, topic, records, start, apart));
                sender.start();
                long[] delays = new long[records.size()];
                for (int count = 0; count < delays.length; ) {
                    for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofSeconds(1))) {
                        if (record.offset() != count) {
                            throw new IllegalStateException("offset " + count + " was left out");
                        }
                        delays[count] = System.nanoTime() - start - count * apart;
                        count++;
                    }
                }
                double rate = delays.length * 1e9 / (System.nanoTime() - start);
                sender.join();
                Arrays.sort(delays);
                System.out.println(topic + " " + rate + " " + delays[delays.length * 99 / 100] / 1000);
            }
        }
    }

    private static void send(
            KafkaProducer<byte[], byte[]> producer, String topic, List<byte[][]> records, long start, long apart) {
        long due = start;
        for (byte[][] record : records) {
            while (apart > 0 && System.nanoTime() < due) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            producer.send(new ProducerRecord<>(topic, 0, record[0], record[1]));
            due += apart;
        }
    }
}
