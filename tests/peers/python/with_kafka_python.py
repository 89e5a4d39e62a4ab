"""kafka-python as a peer."""

import sys
import threading
from collections.abc import Collection
from itertools import chain

from kafka import ConsumerRebalanceListener, KafkaConsumer, KafkaProducer, TopicPartition


def produce(address: str, topic: str, codec: str = "none") -> None:
    producer = KafkaProducer(bootstrap_servers=address, compression_type=None if codec == "none" else codec)
    records = (line.rstrip(b"\n").split(b" ", 1) for line in sys.stdin.buffer)
    for sent in [producer.send(topic, key=key, value=value) for key, value in records]:
        sent.get()
    producer.close()


def read(address: str, topic: str) -> None:
    consumer = KafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")
    partition = TopicPartition(topic, 0)
    consumer.assign([partition])
    end: int = consumer.end_offsets([partition])[partition]
    while consumer.position(partition) < end:
        for record in chain(*consumer.poll(100).values()):
            print(record.offset, record.key.decode())
    consumer.close()


class Announcer(ConsumerRebalanceListener):
    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        print("revoked", len(revoked))

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        print("assigned", len(assigned))


def group(address: str, topic: str, name: str) -> None:
    waiting = threading.Thread(target=sys.stdin.read, daemon=True)
    waiting.start()
    consumer = KafkaConsumer(bootstrap_servers=address, group_id=name, auto_offset_reset="earliest")
    # Without the topic's metadata it assigns nothing and rejoins, and a poll that ends meanwhile loses the answer.
    consumer.partitions_for_topic(topic)
    consumer.subscribe([topic], listener=Announcer())
    while waiting.is_alive():
        for record in chain(*consumer.poll(100).values()):
            print("record", record.key.decode())
    consumer.close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
