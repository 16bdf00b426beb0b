// Lines to timeout-only sessions in Kafka Streams: parse, repartition by visitor, close on timeout.
//
// Arguments: BROKER PREFIX STATE_DIR LOG...
// Prints the lines read, the page requests among them, and the sessions and views written.
//
// Where there is a choice it takes the cheaper one: at-least-once, a store in memory, lines that
// arrive in order, and no robots, path completion or mining.
//
// The sessions are a processor over a logged key-value store. The DSL's session windows are far
// slower: their store in memory visits every end time within the timeout for each record.

import java.io.BufferedReader;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.time.OffsetDateTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.serialization.StringSerializer;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.Repartitioned;
import org.apache.kafka.streams.processor.PunctuationType;
import org.apache.kafka.streams.processor.api.ContextualProcessor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

public class Sessions {
    static final int PARTITIONS = 6;
    static final long TIMEOUT_MS = 30 * 60_000, GRACE_MS = 60_000;
    static final Duration SWEEP_INTERVAL = Duration.ofMinutes(5);
    static final DateTimeFormatter TIME_FORMAT =
            DateTimeFormatter.ofPattern("dd/MMM/yyyy:HH:mm:ss Z", Locale.ENGLISH);
    static final String END = "end", VISITS = "visits";
    static final Map<String, Object> PRODUCER_CONFIG =
            Map.of("compression.type", "lz4", "linger.ms", 50, "batch.size", 512 << 10);
    static final AtomicLong lineCount = new AtomicLong(), pageCount = new AtomicLong();
    static final AtomicLong sessionCount = new AtomicLong(), viewCount = new AtomicLong();

    public static void main(String[] arguments) throws Exception {
        String broker = arguments[0], prefix = arguments[1];
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", broker))) {
            admin.createTopics(List.of(
                    new NewTopic(prefix + "-lines", 1, (short) 1),
                    new NewTopic(prefix + "-sessions", PARTITIONS, (short) 1))).all().get();
        }
        long shippedCount = shipLogs(broker, prefix + "-lines",
                List.of(arguments).subList(3, arguments.length));
        Properties settings = new Properties();
        settings.putAll(Map.of(
                "bootstrap.servers", broker,
                "application.id", prefix,
                "state.dir", arguments[2],
                "commit.interval.ms", 5000,
                "consumer.max.poll.records", 10_000,
                "buffered.records.per.partition", 50_000,
                "statestore.cache.max.bytes", 256 << 20,
                "default.key.serde", Serdes.StringSerde.class,
                "default.value.serde", Serdes.StringSerde.class));
        PRODUCER_CONFIG.forEach((name, value) -> settings.put("producer." + name, value));
        try (KafkaStreams streams = new KafkaStreams(buildTopology(prefix).build(), settings)) {
            streams.start();
            while (lineCount.get() < shippedCount || viewCount.get() < pageCount.get()) {
                if (streams.state().hasStartedOrFinishedShuttingDown()) System.exit(1);
                Thread.sleep(100);
            }
        }
        System.out.printf("%d %d %d %d%n",
                lineCount.get(), pageCount.get(), sessionCount.get(), viewCount.get());
    }

    /** Produces the lines of the logs round-robin, which restores their original order. */
    static long shipLogs(String broker, String topic, List<String> logs) throws Exception {
        Properties settings = new Properties();
        settings.putAll(PRODUCER_CONFIG);
        settings.put("bootstrap.servers", broker);
        List<BufferedReader> readers = new ArrayList<>();
        for (String log : logs) {
            readers.add(Files.newBufferedReader(Path.of(log), StandardCharsets.ISO_8859_1));
        }
        long count = 0;
        var serializer = new StringSerializer();
        try (var producer = new KafkaProducer<>(settings, serializer, serializer)) {
            String line;
            while ((line = readers.get((int) (count % logs.size())).readLine()) != null) {
                producer.send(new ProducerRecord<>(topic, line));
                count++;
            }
            producer.send(new ProducerRecord<>(topic, END));
        }
        return count;
    }

    static StreamsBuilder buildTopology(String prefix) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.addStateStore(Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore(VISITS), Serdes.String(), Serdes.ByteArray())
                .withCachingEnabled());
        builder.<String, String>stream(prefix + "-lines")
                .process(Parse::new)
                .repartition(Repartitioned.<String, String>numberOfPartitions(PARTITIONS))
                .process(Sessionize::new, VISITS)
                .to(prefix + "-sessions", Produced.with(Serdes.String(), Serdes.ByteArray()));
        return builder;
    }

    /** A visit is the time of its last page, the number of its pages, and the pages. */
    static class Sessionize extends ContextualProcessor<String, String, String, byte[]> {
        static final int TIME_OFFSET = 0, COUNT_OFFSET = Long.BYTES;
        static final int HEADER_BYTES = COUNT_OFFSET + Integer.BYTES;
        KeyValueStore<String, byte[]> openVisits;

        @Override
        public void init(ProcessorContext<String, byte[]> context) {
            super.init(context);
            openVisits = context.getStateStore(VISITS);
            context.schedule(SWEEP_INTERVAL, PunctuationType.STREAM_TIME, this::expireVisits);
        }

        @Override
        public void process(Record<String, String> record) {
            if (record.value().equals(END)) return;
            byte[] visit = openVisits.get(record.key());
            if (visit != null && record.timestamp() - getLastTime(visit) > TIMEOUT_MS) {
                emitSession(record.key(), visit);
                visit = null;
            }
            if (visit == null) visit = new byte[HEADER_BYTES];
            byte[] page = record.value().getBytes(StandardCharsets.UTF_8);
            ByteBuffer extended = ByteBuffer.allocate(visit.length + 1 + page.length);
            extended.put(visit).put((byte) ' ').put(page);
            extended.putLong(TIME_OFFSET, Math.max(getLastTime(visit), record.timestamp()));
            extended.putInt(COUNT_OFFSET, extended.getInt(COUNT_OFFSET) + 1);
            openVisits.put(record.key(), extended.array());
        }

        void expireVisits(long now) {
            List<KeyValue<String, byte[]>> expired = new ArrayList<>();
            try (var visits = openVisits.all()) {
                visits.forEachRemaining(visit -> {
                    if (now - getLastTime(visit.value) > TIMEOUT_MS + GRACE_MS) {
                        expired.add(visit);
                    }
                });
            }
            for (var visit : expired) {
                openVisits.put(visit.key, null);
                emitSession(visit.key, visit.value);
            }
        }

        void emitSession(String visitor, byte[] visit) {
            context().forward(new Record<>(visitor, visit, getLastTime(visit)));
            sessionCount.incrementAndGet();
            viewCount.addAndGet(ByteBuffer.wrap(visit).getInt(COUNT_OFFSET));
        }

        static long getLastTime(byte[] visit) {
            return ByteBuffer.wrap(visit).getLong(TIME_OFFSET);
        }
    }

    /** A combined line becomes its page, keyed by address and agent, at the time in the line. */
    static class Parse extends ContextualProcessor<String, String, String, String> {
        String lastTime = "";
        long eventTimeMs;

        @Override
        public void process(Record<String, String> record) {
            String line = record.value();
            if (line.equals(END)) {
                // Enough visitors, a day later, to close the visits of every partition.
                for (int visitor = 0; visitor < 20 * PARTITIONS; visitor++) {
                    context().forward(new Record<>(END + visitor, END, eventTimeMs + 86_400_000));
                }
                return;
            }
            int time = line.indexOf('[') + 1, request = line.indexOf('"', time);
            int target = line.indexOf(' ', request) + 1, status = line.indexOf('"', target) + 2;
            String page = line.substring(target, line.indexOf(' ', target));
            int query = page.indexOf('?');
            page = query < 0 ? page : page.substring(0, query);
            boolean isSuccess = line.startsWith("200", status) || line.startsWith("304", status);
            if (isSuccess && (page.indexOf('.') < 0 || page.endsWith(".html"))) {
                if (lastTime.isEmpty() || !line.startsWith(lastTime, time)) {
                    lastTime = line.substring(time, line.indexOf(']', time));
                    eventTimeMs = OffsetDateTime.parse(lastTime, TIME_FORMAT).toEpochSecond() * 1000;
                }
                int agent = line.indexOf("\" \"", status) + 3;
                String visitor = line.substring(0, line.indexOf(' ')) + " "
                        + line.substring(agent, line.indexOf('"', agent)).hashCode();
                pageCount.incrementAndGet();
                context().forward(new Record<>(visitor, page, eventTimeMs));
            }
            lineCount.incrementAndGet();
        }
    }
}
