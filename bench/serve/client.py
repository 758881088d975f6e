"""A lean client of the Open Inference Protocol, so that the server is what a benchmark measures.

Requests are built ahead of time and go over a raw keep-alive socket. Tensors are never copied.
"""

import json
import multiprocessing
import socket
import struct
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bench.fleet.cases import Array

HOST = "127.0.0.1"
JSON_LENGTH = "inference-header-content-length"
TIMEOUT_SECONDS = 120
DATATYPES = {"FP32": "float32", "FP16": "float16", "INT64": "int64", "INT32": "int32"}
DATATYPE_OF = {dtype: datatype for datatype, dtype in DATATYPES.items()}

# A request's bytes, in the pieces that are sent one after another.
Message = Sequence[bytes | memoryview]
Result = TypeVar("Result")


class Reply(NamedTuple):
    status: int
    headers: dict[str, str]
    body: memoryview

    def text(self) -> str:
        return bytes(self.body).decode()

    def document(self) -> Any:
        return json.loads(bytes(self.body[: int(self.headers.get(JSON_LENGTH, len(self.body)))]))

    def tensors(self) -> dict[str, Array]:
        if self.status != 200:
            raise ValueError(f"status {self.status}: {self.text()}")
        offset = int(self.headers.get(JSON_LENGTH, 0))
        tensors = {}
        for output in self.document()["outputs"]:
            dtype = DATATYPES[output["datatype"]]
            if "data" in output:
                flat = np.array(output["data"], dtype)
            else:
                end = offset + output["parameters"]["binary_data_size"]
                flat, offset = np.frombuffer(self.body[offset:end], dtype), end
            tensors[output["name"]] = flat.reshape(output["shape"])
        return tensors


def get(path: str) -> Message:
    return [f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n\r\n".encode()]


def post(path: str, body: Message = (), headers: Mapping[str, object] | None = None) -> Message:
    fields = {"Host": HOST, "Content-Length": sum(map(len, body)), **(headers or {})}
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return [f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode(), *body]


def text(document: object) -> bytes:
    return json.dumps(document).encode()


def infer_path(model: str) -> str:
    return f"/v2/models/{model}/infer"


def describe(name: str, array: Array) -> dict[str, Any]:
    return {"name": name, "shape": array.shape, "datatype": DATATYPE_OF[array.dtype.name]}


def binary_body(inputs: Mapping[str, Array]) -> Message:
    """The JSON, which asks for binary outputs, then each tensor."""
    described = [
        describe(name, array) | {"parameters": {"binary_data_size": array.nbytes}}
        for name, array in inputs.items()
    ]
    head = text({"inputs": described, "parameters": {"binary_data_output": True}})
    return [head, *(np.ascontiguousarray(it).data.cast("B") for it in inputs.values())]


def _post_binary(model: str, body: Message) -> Message:
    head, description, *tensors = post(infer_path(model), body, {JSON_LENGTH: len(body[0])})
    return [b"".join((head, description)), *tensors]


def infer(model: str, inputs: Mapping[str, Array]) -> Message:
    return _post_binary(model, binary_body(inputs))


def as_elements(files: Sequence[bytes]) -> bytes:
    """The data of a BYTES tensor."""
    return b"".join(struct.pack("<I", len(file)) + file for file in files)


def infer_files(model: str, name: str, files: Sequence[bytes]) -> Message:
    data = as_elements(files)
    described = {"name": name, "shape": [len(files), 1], "datatype": "BYTES"}
    inputs = [described | {"parameters": {"binary_data_size": len(data)}}]
    head = text({"inputs": inputs, "parameters": {"binary_data_output": True}})
    return _post_binary(model, [head, data])


class Connection:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection((HOST, port), TIMEOUT_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._reader = self.socket.makefile("rb")

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def send(self, message: Message) -> None:
        for piece in message:
            self.socket.sendall(piece)

    def receive(self) -> Reply:
        first = self._reader.readline()
        if not first:
            raise ConnectionError("the server closed the connection without a reply")
        headers = {}
        while line := self._reader.readline().strip():
            name, _, value = line.decode().partition(":")
            headers[name.lower()] = value.strip()
        body = np.empty(int(headers["content-length"]), np.uint8).data
        if self._reader.readinto(body) != len(body):
            raise ConnectionError("the server closed the connection within a reply")
        return Reply(int(first.split()[1]), headers, body)

    def call(self, message: Message) -> Reply:
        self.send(message)
        return self.receive()


_work: Callable[[int], Any]


def _remember(work: Callable[[int], Any]) -> None:
    global _work
    _work = work


def _run(number: int) -> Any:
    return _work(number)


def in_processes(work: Callable[[int], Result], count: int) -> list[Result]:
    """Runs `work(0)` to `work(count - 1)` at once, each forked, so that they share its arrays."""
    with ProcessPoolExecutor(
        count, multiprocessing.get_context("fork"), _remember, (work,)
    ) as pool:
        return list(pool.map(_run, range(count)))
