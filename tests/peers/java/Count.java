import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.processor.StateRestoreListener;

/** Counts the values of a topic with Kafka Streams until its input closes. Takes ADDRESS TOPIC STATE_FOLDER. */
public final class Count implements StateRestoreListener {
    private Count() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("application.id", "count");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[2]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Every update goes to the changelog, which gives the cleaner something to remove.
        settings.put("statestore.cache.max.bytes", 0);
        settings.put("commit.interval.ms", 200);
        settings.put("repartition.purge.interval.ms", 200);
        // Streams does not leave its group, so the next run has to be let in as the same member.
        settings.put("group.instance.id", "only");

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream(args[1])
                .groupBy((key, word) -> word)
                .count(Materialized.as("counts"))
                .toStream()
                .foreach((word, count) -> System.out.println(word + " " + count));
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.setGlobalStateRestoreListener(new Count());
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
        }
    }

    @Override
    public void onRestoreStart(TopicPartition partition, String store, long start, long end) {}

    @Override
    public void onBatchRestored(TopicPartition partition, String store, long end, long restored) {}

    @Override
    public void onRestoreEnd(TopicPartition partition, String store, long restored) {
        System.out.println("restored " + restored);
    }
}
