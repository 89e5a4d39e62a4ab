// Command segmentio is kafka-go as a peer.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

// The default is ten seconds, and tests wait for several fetches that find nothing.
const maxWait = 200 * time.Millisecond

var codecs = map[string]kafka.Compression{
	"gzip":   kafka.Gzip,
	"snappy": kafka.Snappy,
	"lz4":    kafka.Lz4,
	"zstd":   kafka.Zstd,
}

func main() {
	address := os.Args[2]
	topic := os.Args[3]
	switch os.Args[1] {
	case "produce":
		produce(address, topic, os.Args[4:])
	case "read":
		read(address, topic)
	default:
		log.Fatalf("unknown command %s", os.Args[1])
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func produce(address, topic string, codec []string) {
	// By default kafka-go asks for no acknowledgement.
	writer := kafka.Writer{Addr: kafka.TCP(address), Topic: topic, RequiredAcks: kafka.RequireAll}
	for _, name := range codec {
		writer.Compression = codecs[name]
	}
	var messages []kafka.Message
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		key, value, _ := strings.Cut(lines.Text(), " ")
		messages = append(messages, kafka.Message{Key: []byte(key), Value: []byte(value)})
	}
	check(writer.WriteMessages(context.Background(), messages...))
	check(writer.Close())
}

func read(address, topic string) {
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{address}, Topic: topic, MaxWait: maxWait})
	for {
		message, err := reader.ReadMessage(context.Background())
		check(err)
		fmt.Println(message.Offset, string(message.Key))
		if string(message.Key) == "end" {
			check(reader.Close())
			return
		}
	}
}
