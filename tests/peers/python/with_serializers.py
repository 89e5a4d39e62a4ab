"""Confluent's three serializers, at their defaults.

produce ADDRESS REGISTRY FORMAT TOPIC VERSION [header]   Orders as JSON lines, from racing producers
consume ADDRESS REGISTRY FORMAT TOPIC VERSION            Each order that is left, as a JSON line
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.schema_registry import SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import json_format, message_factory
from protoc import pool_of

PRODUCERS = 4


def avro_schema(version: int) -> str:
    """The second version puts a field before the others, and widens one."""
    customer = {"type": "record", "name": "Customer", "fields": [{"name": "id", "type": "long"}]}
    note = [{"name": "note", "type": ["null", "string"], "default": None}] if version > 1 else []
    rev = {"name": "rev", "type": "long" if version > 1 else "int"}
    fields = [*note, rev, {"name": "customer", "type": customer}]
    return json.dumps({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})


def json_schema(version: int) -> str:
    note = {"note": {"type": "string"}} if version > 1 else {}
    properties = {"rev": {"type": "integer"}, "customer": {"type": "object"}, **note}
    return json.dumps({"title": "Order", "type": "object", "properties": properties, "additionalProperties": False})


def protobuf_class(version: int) -> Any:
    """An order is not the file's first message, and its customer is in another file."""
    note = "string note = 3; google.type.Money total = 4;" if version > 1 else ""
    files = {
        "customer.proto": 'syntax = "proto3"; package shop; message Customer { int32 id = 1; }',
        "order.proto": f"""syntax = "proto3"; package shop; import "customer.proto"; import "google/type/money.proto";
            message Unused {{ google.type.Money money = 1; }}
            message Order {{ {note} int32 rev = 1; Customer customer = 2; }}""",
    }
    return message_factory.GetMessageClass(pool_of(files).FindMessageTypeByName("shop.Order"))


def produce(orders: list[Any], message_class: Any) -> None:
    client = SchemaRegistryClient({"url": registry})
    conf: Any = {"schema.id.serializer": header_schema_id_serializer} if options == ["header"] else None
    of_keys = AvroSerializer(client, '"string"' if version == 1 else '["string", "int"]', conf=conf)
    of_values: Any
    if kind == "protobuf":
        of_values = ProtobufSerializer(message_class, client, conf)
    elif kind == "avro":
        of_values = AvroSerializer(client, avro_schema(version), conf=conf)
    else:
        of_values = JSONSerializer(json_schema(version), client, conf=conf)
    producer = Producer({"bootstrap.servers": address})
    failures = []
    for order in orders:
        headers: Any = []
        value = order["value"]
        if kind == "protobuf" and value is not None:
            value = json_format.ParseDict(value, message_class())
        key = of_keys(order["key"], SerializationContext(topic, MessageField.KEY, headers))
        value = of_values(value, SerializationContext(topic, MessageField.VALUE, headers))
        producer.produce(topic, value, key, headers=headers, on_delivery=lambda error, _: failures.append(error))
    assert producer.flush(60) == 0 and not any(failures), failures


def consume(message_class: Any) -> None:
    client = SchemaRegistryClient({"url": registry})
    of_keys = AvroDeserializer(client)
    of_values: Any
    if kind == "protobuf":
        of_values = ProtobufDeserializer(message_class, None, client)
    elif kind == "avro":
        of_values = AvroDeserializer(client)
    else:
        of_values = JSONDeserializer(None, schema_registry_client=client)
    consumer = Consumer({"bootstrap.servers": address, "group.id": "g", "enable.partition.eof": True})
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    while (message := consumer.poll(60)) is not None and message.error() is None:
        key = of_keys(message.key(), SerializationContext(topic, MessageField.KEY, message.headers()))
        value = of_values(message.value(), SerializationContext(topic, MessageField.VALUE, message.headers()))
        if kind == "protobuf" and value is not None:
            value = json_format.MessageToDict(value, always_print_fields_with_no_presence=True)
        print(json.dumps({"key": key, "value": value}))
    error = message.error() if message is not None else None
    assert error is not None and error.code() == KafkaError._PARTITION_EOF, error


action, address, registry, kind, topic, version_text, *options = sys.argv[1:]
version = int(version_text)
order_class = protobuf_class(version) if kind == "protobuf" else None
if action == "produce":
    all_orders = [json.loads(line) for line in sys.stdin]
    with ThreadPoolExecutor(PRODUCERS) as pool:
        list(pool.map(lambda number: produce(all_orders[number::PRODUCERS], order_class), range(PRODUCERS)))
else:
    consume(order_class)
