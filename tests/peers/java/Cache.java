import java.io.OutputStream;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;

/**
 * Keeps a KTable of a topic, and prints each change with the time at which it came. Once its input closes, it prints
 * the table's rows. Takes ADDRESS TOPIC STATE_FOLDER APPLICATION.
 */
public final class Cache {
    private Cache() {}

    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("application.id", args[3]);
        settings.put("bootstrap.servers", args[0]);
        settings.put("state.dir", args[2]);
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Otherwise changes are printed only when Streams commits.
        settings.put("statestore.cache.max.bytes", 0);

        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>table(args[1], Materialized.as("rows"))
                .toStream()
                .foreach((key, value) ->
                        System.out.println("change " + key + " " + value + " " + System.currentTimeMillis()));
        try (KafkaStreams streams = new KafkaStreams(builder.build(), settings)) {
            streams.start();
            System.in.transferTo(OutputStream.nullOutputStream());
            ReadOnlyKeyValueStore<String, String> store =
                    streams.store(StoreQueryParameters.fromNameAndType("rows", QueryableStoreTypes.keyValueStore()));
            try (KeyValueIterator<String, String> rows = store.all()) {
                rows.forEachRemaining(row -> System.out.println("row " + row.key + " " + row.value));
            }
            System.out.println("end");
        }
    }
}
