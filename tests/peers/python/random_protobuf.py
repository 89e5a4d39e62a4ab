"""Random schemas and records: REGISTRY SEEDS. Each line has a record in base64, and then what Python reads in it.

It also fails unless protoc makes the same descriptor of the registry's text as of the original.
"""

import base64
import datetime
import json
import math
import random
import struct
import sys
from importlib import import_module
from itertools import chain
from pkgutil import iter_modules
from typing import Any

import google.type
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import message_factory
from google.protobuf.descriptor import FieldDescriptor as Field
from protoc import compile_files, pool_of

KEYS = [f"{kind}{bits}" for kind in ("int", "uint", "sint", "fixed", "sfixed") for bits in (32, 64)]
KEYS += ["bool", "string"]
# Files that the serializer leaves for the registry to know, and the type that each declares.
KNOWN = {
    "google/protobuf/timestamp": "google.protobuf.Timestamp",
    "google/protobuf/wrappers": "google.protobuf.Int64Value",
}
for module in iter_modules(google.type.__path__):
    file = module.name.removesuffix("_pb2")
    declared = import_module(f"google.type.{module.name}").DESCRIPTOR
    first_type = next(chain(declared.message_types_by_name.values(), declared.enum_types_by_name.values()))
    KNOWN[f"google/type/{file}"] = first_type.full_name

RECORDS = 20
RANGES = {
    Field.CPPTYPE_INT32: (-(2**31), 2**31 - 1),
    Field.CPPTYPE_INT64: (-(2**63), 2**63 - 1),
    Field.CPPTYPE_UINT32: (0, 2**32 - 1),
    Field.CPPTYPE_UINT64: (0, 2**64 - 1),
}


def random_file(rng: random.Random) -> str:
    is_proto3 = rng.random() < 0.7
    known = rng.sample(sorted(KNOWN), 3)
    types = [*KEYS, "float", "double", "bytes", *["E", "M0", "M1", "M1.Inner"] * 2, *(f".{KNOWN[it]}" for it in known)]

    def fields(depth: int) -> str:
        numbers = iter(rng.sample([*range(1, 30), 300, 70_000, 2**29 - 1], 30))
        lines = []
        for _ in range(rng.randrange(8)):
            number, kind = next(numbers), rng.choice(types)
            rest = f"f_{number} = {number}"
            match rng.randrange(7):
                case 0:
                    is_number = kind in KEYS[:-1]
                    packing = f" [packed = {rng.choice(['true', 'false'])}]" if is_number else ""
                    lines.append(f"repeated {kind} {rest}{packing};")
                case 1:
                    lines.append(f"map<{rng.choice(KEYS)}, {kind}> {rest};")
                case 2:
                    other = next(numbers)
                    lines.append(f"oneof o_{number} {{ {kind} {rest}; {rng.choice(types)} f_{other} = {other}; }}")
                case 3 if not is_proto3 and depth < 2:
                    label = rng.choice(["optional", "repeated"])
                    lines.append(f"{label} group G{number} = {number} {{ {fields(depth + 1)} }}")
                case 4 | 5 if is_proto3:
                    lines.append(f"{kind} {rest};")
                case _:
                    lines.append(f"optional {kind} {rest};")
        return " ".join(lines)

    imports = " ".join(f'import "{file}.proto";' for file in known)
    return f"""syntax = "proto{3 if is_proto3 else 2}"; package p; {imports} enum E {{ A = 0; B = 5; C = -1; }}
        message M0 {{ {fields(0)} }} message M1 {{ message Inner {{ {fields(0)} }} {fields(0)} }}"""


def random_scalar(field: Any, rng: random.Random) -> Any:
    if field.cpp_type in RANGES:
        low, high = RANGES[field.cpp_type]
        return rng.choice([0, 1, low, high, rng.randint(low, high)])
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    match field.type:
        case Field.TYPE_BOOL:
            return rng.random() < 0.5
        case Field.TYPE_STRING:
            return "".join(rng.choices('ab "\\\n\0é😀', k=rng.randrange(6)))
        case Field.TYPE_BYTES:
            return rng.randbytes(rng.randrange(5))
    return rng.choice([0.0, math.nan, -math.inf, rng.gauss(0, 1) * 10.0 ** rng.randint(-30, 30)])


def is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def fill(message: Any, rng: random.Random, depth: int) -> None:
    message.SetInParent()
    if message.DESCRIPTOR.name in ("Timestamp", "Duration"):
        message.seconds, message.nanos = rng.randrange(10**10), rng.choice([0, 5 * 10**8, 1000, 7])
        return
    for field in message.DESCRIPTOR.fields:
        if rng.random() < 0.3 + 0.2 * depth:
            continue
        held = getattr(message, field.name)
        for _ in range(rng.randrange(4) if field.is_repeated else 1):
            if is_map(field):
                key_field, value_field = field.message_type.fields
                key = random_scalar(key_field, rng)
                if value_field.message_type:
                    fill(held[key], rng, depth + 1)
                else:
                    held[key] = random_scalar(value_field, rng)
            elif field.message_type:
                fill(held.add() if field.is_repeated else held, rng, depth + 1)
            elif field.is_repeated:
                held.append(random_scalar(field, rng))
            else:
                setattr(message, field.name, random_scalar(field, rng))


def show_value(field: Any, value: Any) -> Any:
    if field.message_type:
        return show(value)
    if field.enum_type:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if field.type == Field.TYPE_FLOAT:
        shortest_first = (float(f"{value:.{digits}e}") for digits in range(9))
        return next(it for it in shortest_first if struct.pack("f", it) == struct.pack("f", value))
    return value


def show(message: Any) -> Any:
    """As docs/schemas.md says that a message is shown."""
    name = message.DESCRIPTOR.name
    if name == "Timestamp":
        start = datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=message.seconds)
        fraction = f".{message.nanos:09}".removesuffix("000").removesuffix("000").removesuffix(".000")
        return f"{start.isoformat()}{fraction}Z"
    if name == "Duration":
        return f"{message.seconds}.{message.nanos:09}".rstrip("0").rstrip(".") + "s"
    if name in ("Int64Value", "FloatValue"):
        return show_value(message.DESCRIPTOR.fields[0], message.value)
    shown: dict[str, Any] = {}
    for field in message.DESCRIPTOR.fields:
        held = getattr(message, field.name)
        if is_map(field):
            shown[field.name] = {key: show_value(field.message_type.fields[1], held[key]) for key in held}
        elif field.is_repeated:
            shown[field.name] = [show_value(field, item) for item in held]
        elif not field.has_presence or message.HasField(field.name):
            shown[field.name] = show_value(field, held)
    return shown


client = SchemaRegistryClient({"url": sys.argv[1]})
for seed in range(int(sys.argv[2])):
    rng = random.Random(seed)
    files = {"random.proto": random_file(rng)}
    descriptor = pool_of(files).FindMessageTypeByName(rng.choice(["p.M0", "p.M1", "p.M1.Inner"]))
    message_class = message_factory.GetMessageClass(descriptor)
    serializer = ProtobufSerializer(message_class, client)
    for _ in range(RECORDS):
        # Two messages back to back are one, so fields come twice and out of order.
        first, second = message_class(), message_class()
        fill(first, rng, 0)
        fill(second, rng, rng.choice([0, 9]))
        framed = serializer(first, SerializationContext(f"random{seed}", MessageField.VALUE))
        assert framed is not None
        payload = framed[len(framed) - first.ByteSize() :] + second.SerializeToString()
        record = base64.b64encode(framed + second.SerializeToString()).decode()
        print(record, json.dumps(show(message_class.FromString(payload))))

    text = SchemaRegistryClient({"url": sys.argv[1]}).get_latest_version(f"random{seed}-value").schema.schema_str
    assert text is not None and compile_files({"random.proto": text}) == compile_files(files), text
