import java.io.OutputStream;
import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.JoinWindows;
import org.apache.kafka.streams.kstream.KStream;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Kafka Streams with exactly_once_v2, until its input closes. It joins the topics "in" and "other" into "out", and
 * counts the joined records by window and by the last character of their key into "counts". Takes ADDRESS STATE_FOLDER.
 */
public final class Join {
    private static final Duration HOUR = Duration.ofHours(1);

    private Join() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("application.id", "join");
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[1]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // The next run then need not wait for the session of one that was killed.
        settings.put("group.instance.id", "only");

        StreamsBuilder builder = new StreamsBuilder();
        KStream<String, String> other = builder.stream("other");
        KStream<String, String> joined = builder.<String, String>stream("in")
                .join(other, (left, right) -> left, JoinWindows.ofTimeDifferenceAndGrace(HOUR, HOUR));
        joined.to("out");
        joined.groupBy((key, value) -> key.substring(key.length() - 1))
                .windowedBy(TimeWindows.ofSizeAndGrace(HOUR, HOUR))
                .count()
                .toStream()
                .map((window, count) -> KeyValue.pair(window.toString(), count.toString()))
                .to("counts");
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
        }
    }
}
