"""confluent-kafka, and so librdkafka, as a peer."""

import sys
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition


def key_of(message: Message) -> str:
    return (message.key() or b"").decode()


def produce(address: str, topic: str, codec: str = "") -> None:
    def check(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    producer = Producer({"bootstrap.servers": address} | ({"compression.type": codec} if codec else {}))
    for line in sys.stdin:
        key, value = line.rstrip("\n").split(" ", 1)
        producer.produce(topic, key=key, value=value, on_delivery=check)
    producer.flush()


def read(address: str, topic: str) -> None:
    consumer = Consumer({"bootstrap.servers": address, "group.id": "unused", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while True:
        for message in consumer.consume(timeout=0.1):
            if error := message.error():
                if error.code() == KafkaError._PARTITION_EOF:
                    return consumer.close()
                raise KafkaException(error)
            print(message.offset(), key_of(message))


def group(address: str, topic: str, name: str) -> None:
    waiting = threading.Thread(target=sys.stdin.read, daemon=True)
    waiting.start()
    consumer = Consumer({"bootstrap.servers": address, "group.id": name, "auto.offset.reset": "earliest"})
    consumer.subscribe([topic], on_assign=lambda _, partitions: print("assigned", len(partitions)))
    while waiting.is_alive():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            print("record", key_of(message))
    consumer.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
