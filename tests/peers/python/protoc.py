"""Compiles .proto text with the real protoc."""

import tempfile
from pathlib import Path

import grpc_tools
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_tools import protoc


def compile_files(files: dict[str, str]) -> list[descriptor_pb2.FileDescriptorProto]:
    """Each file and all that it imports, none before its imports."""
    package = Path(grpc_tools.__file__).parent
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        out = Path(folder, "out")
        includes = [f"-I{path}" for path in (folder, package / "_proto", package.parent)]
        if protoc.main(["protoc", *includes, "--include_imports", f"-o{out}", *files]) != 0:
            raise ValueError(f"protoc refuses {files}")
        return list(descriptor_pb2.FileDescriptorSet.FromString(out.read_bytes()).file)


def pool_of(files: dict[str, str]) -> descriptor_pool.DescriptorPool:
    pool = descriptor_pool.DescriptorPool()
    for file in compile_files(files):
        pool.Add(file)
    return pool
