import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ForkJoinPool;
import java.util.stream.IntStream;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Producers each commit one transaction after another, of twelve records in four partitions. Prints the commits a second,
 * and the 99th percentile of a whole transaction's time in microseconds. As many again come first, and are not timed.
 *
 * <p>Arguments: ADDRESS TOPIC PRODUCERS COMMITS_EACH
 */
public final class Commits {
    private static final byte[] VALUE = new byte[245];

    private Commits() {}

    public static void main(String[] args) throws Exception {
        int count = Integer.parseInt(args[3]);
        var producers = IntStream.range(0, Integer.parseInt(args[2]))
                .mapToObj(number -> connect(args[0], args[1] + number))
                .toList();
        ForkJoinPool threads = new ForkJoinPool(producers.size());
        for (boolean isTimed : new boolean[] {false, true}) {
            long start = System.nanoTime();
            var tasks = producers.stream().map(it -> threads.submit(() -> commit(it, args[1], count))).toList();
            long[] times = tasks.stream().flatMapToLong(task -> Arrays.stream(task.join())).sorted().toArray();
            if (isTimed) {
                double rate = times.length * 1e9 / (System.nanoTime() - start);
                System.out.println(rate + " " + times[times.length * 99 / 100] / 1000);
            }
        }
        producers.forEach(KafkaProducer::close);
    }

    private static KafkaProducer<byte[], byte[]> connect(String address, String id) {
        // Kafka may tell a producer to try again, and the default pause would then be most of its time.
        Map<String, Object> settings = Map.of("bootstrap.servers", address, "transactional.id", id, "retry.backoff.ms", 1);
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.initTransactions();
        return producer;
    }

    private static long[] commit(KafkaProducer<byte[], byte[]> producer, String topic, int count) {
        long[] times = new long[count];
        for (int done = 0; done < count; done++) {
            long start = System.nanoTime();
            producer.beginTransaction();
            for (int record = 0; record < 12; record++) {
                producer.send(new ProducerRecord<>(topic, record % 4, null, VALUE));
            }
            producer.commitTransaction();
            times[done] = System.nanoTime() - start;
        }
        return times;
    }
}
