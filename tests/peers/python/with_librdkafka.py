"""confluent-kafka, and so librdkafka, as a peer."""

import sys
import threading
import time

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


def group(address: str, topic: str, name: str, protocol: str = "classic") -> None:
    waiting = threading.Thread(target=sys.stdin.read, daemon=True)
    waiting.start()
    settings = {"bootstrap.servers": address, "group.id": name, "auto.offset.reset": "earliest"}
    consumer = Consumer(settings | {"group.protocol": protocol})
    owned = 0

    def tally(change: int) -> None:
        nonlocal owned
        owned += change
        print("assigned", owned)

    consumer.subscribe([topic], on_assign=lambda _, new: tally(len(new)), on_revoke=lambda _, old: tally(-len(old)))
    while waiting.is_alive():
        message = consumer.poll(0.1)
        if message is not None and not message.error():
            print("record", key_of(message))
    consumer.close()


def copy(address: str, source: str, target: str) -> None:
    producer = Producer({"bootstrap.servers": address, "transactional.id": target})
    producer.init_transactions()
    member = {"group.id": target, "group.instance.id": "only", "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": address, "auto.offset.reset": "earliest", **member})
    consumer.subscribe([source])
    while True:
        messages = [message for message in consumer.consume(50, 0.1) if not message.error()]
        if not messages:
            continue
        producer.begin_transaction()
        for message in messages:
            producer.produce(target, key=message.key(), value=message.value())
        producer.send_offsets_to_transaction(
            consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
        )
        producer.flush()
        time.sleep(0.05)
        producer.commit_transaction()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
