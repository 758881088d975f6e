"""A lean client of Triton's gRPC service: requests are built ahead of time, and sent as bytes.

gRPC does not survive a fork, so a process that forks clients must not have connected itself.
"""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import grpc
import numpy as np
from PIL import Image
from tritonclient.grpc import service_pb2

from bench.fleet.cases import Array
from bench.serve import client

SERVICE = "/inference.GRPCInferenceService/"


def infer(model: str, inputs: Mapping[str, Array]) -> bytes:
    message = service_pb2.ModelInferRequest(model_name=model)
    for name, array in inputs.items():
        message.inputs.add(**client.describe(name, array))
        message.raw_input_contents.append(array.tobytes())
    return bytes(message.SerializeToString())


def infer_files(model: str, name: str, files: Sequence[bytes]) -> bytes:
    message = service_pb2.ModelInferRequest(model_name=model)
    message.inputs.add(name=name, datatype="BYTES", shape=[len(files), 1])
    message.raw_input_contents.append(client.as_elements(files))
    return bytes(message.SerializeToString())


def encode(pixels: Array, kind: str) -> bytes:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def tensors_of(response: Any) -> dict[str, Array]:
    return {
        output.name: np.frombuffer(raw, client.DATATYPES[output.datatype]).reshape(output.shape)
        for output, raw in zip(response.outputs, response.raw_output_contents, strict=True)
    }


class Connection:
    def __init__(self, port: int) -> None:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(f"{client.HOST}:{port}", options)
        self.unary = self.channel.unary_unary(SERVICE + "ModelInfer")

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.channel.close()

    def call(self, message: bytes) -> dict[str, Array]:
        reply = self.unary(message, timeout=client.TIMEOUT_SECONDS)
        return tensors_of(service_pb2.ModelInferResponse.FromString(reply))

    def stream(self, messages: Iterable[bytes]) -> Iterator[dict[str, Array]]:
        for reply in self.channel.stream_stream(SERVICE + "ModelStreamInfer")(iter(messages)):
            response = service_pb2.ModelStreamInferResponse.FromString(reply)
            if response.error_message:
                raise ValueError(response.error_message)
            yield tensors_of(response.infer_response)
