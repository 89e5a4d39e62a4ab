// Command franz is franz-go as a peer.
package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	switch topic, rest := os.Args[3], os.Args[4:]; os.Args[1] {
	case "produce":
		produce(topic, rest)
	case "read":
		read(topic)
	case "group":
		group(topic, rest[0], len(rest) > 1)
	case "copy":
		copyOnce(topic, rest[0])
	default:
		log.Fatalf("unknown command %s", os.Args[1])
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func connect(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(strings.Split(os.Args[2], ",")...))...)
	check(err)
	return client
}

func produce(topic string, codec []string) {
	options := []kgo.Opt{kgo.DefaultProduceTopic(topic)}
	for _, name := range codec {
		options = append(options, kgo.ProducerBatchCompression(codecs[name]))
	}
	client := connect(options...)
	defer client.Close()
	var records []*kgo.Record
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		records = append(records, kgo.KeyStringRecord(key, value))
	}
	check(client.ProduceSync(context.Background(), records...).FirstErr())
}

func read(topic string) {
	client := connect(kgo.ConsumeTopics(topic))
	defer client.Close()
	for {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		for _, record := range fetches.Records() {
			fmt.Println(record.Offset, string(record.Key))
			if string(record.Key) == "end" {
				return
			}
		}
	}
}

func group(topic, name string, isNewer bool) {
	owned := 0
	tally := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, client *kgo.Client, partitions map[string][]int32) {
			// What the client does on its own when it has no callback for revocations.
			if sign < 0 {
				_ = client.CommitUncommittedOffsets(context.Background())
			}
			owned += sign * len(partitions[topic])
			fmt.Println("assigned", owned)
		}
	}
	options := []kgo.Opt{kgo.ConsumeTopics(topic), kgo.ConsumerGroup(name),
		kgo.OnPartitionsAssigned(tally(1)), kgo.OnPartitionsRevoked(tally(-1))}
	if isNewer {
		options = append(options, kgo.ServerSideBalancer())
	}
	client := connect(options...)
	defer client.Close()
	running, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	for running.Err() == nil {
		client.PollFetches(running).EachRecord(func(record *kgo.Record) {
			fmt.Println("record", string(record.Key))
		})
	}
}

func copyOnce(from, to string) {
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(strings.Split(os.Args[2], ",")...),
		kgo.TransactionalID(to), kgo.ConsumerGroup(to), kgo.InstanceID("only"), kgo.ConsumeTopics(from),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.DefaultProduceTopic(to))
	check(err)
	background := context.Background()
	// This ends the transaction of a run that was killed, whose offsets would keep the consumer waiting.
	_, _, err = session.Client().ProducerID(background)
	check(err)
	for {
		records := session.PollRecords(background, 50).Records()
		check(session.Begin())
		sent := kgo.AbortingFirstErrPromise(session.Client())
		for _, record := range records {
			session.Produce(background, kgo.KeySliceRecord(record.Key, record.Value), sent.Promise())
		}
		outcome := kgo.TransactionEndTry(sent.Err() == nil)
		time.Sleep(50 * time.Millisecond)
		_, err = session.End(background, outcome)
		check(err)
	}
}
