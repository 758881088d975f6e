"""The soak's small models, and its kinds of client: good, careless, slow and wrong.

Each kind makes one visit, and raises if the server does not do what it should.
"""

import gzip
import json
import random
import socket
import struct
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import grpc
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from bench.fleet import answers, cases
from bench.serve import client, grpc_client, server

BODY_LIMIT = cases.MIB
USUAL_SIDES = (16, 16)
CONFIGS = {
    "classifier": server.batching_config(8, delay_microseconds=2000),
    "segmenter": server.batching_config(4),
    "detector": "",
}
# A copy of the classifier that `unload_and_load` has to itself.
SPARE = "spare"
# The ensemble passes files through the reader, which only decodes them, to the classifier.
READER_CONFIG = 'parameters { key: "picture:image" value { string_value: "" } }'
ENSEMBLE_CONFIG = """platform: "ensemble" max_batch_size: 4
input { name: "file" data_type: TYPE_STRING dims: 1 }
output { name: "y" data_type: TYPE_FP32 dims: 8 }
ensemble_scheduling {
  step { model_name: "reader"
         input_map { key: "image" value: "file" } output_map { key: "y" value: "pixels" } }
  step { model_name: "classifier"
         input_map { key: "image" value: "pixels" } output_map { key: "y" value: "y" } }
}"""


def generate(name: str) -> bytes:
    """A convolution, then pooled scores, a picture, or an output whose size depends on the data."""
    weights = np.random.default_rng(len(name)).standard_normal((8, 3, 3, 3), np.float32)
    node = helper.make_node
    convolution = [node("Conv", ["image", "w"], ["c"], pads=[1] * 4)]
    nodes = {
        "classifier": [
            *convolution,
            node("Relu", ["c"], ["r"]),
            node("GlobalAveragePool", ["r"], ["p"]),
            node("Flatten", ["p"], ["y"]),
        ],
        "segmenter": [*convolution, node("Sigmoid", ["c"], ["y"])],
        "reader": [node("Identity", ["image"], ["y"])],
        "detector": [
            node("Floor", ["image"], ["f"]),
            node("NonZero", ["f"], ["n"]),
            node("Cast", ["n"], ["y"], to=onnx.TensorProto.FLOAT),
        ],
    }[name]
    shapes: dict[str, list[str | int]] = {
        "classifier": ["batch", 8],
        "segmenter": ["batch", 8, "height", "width"],
        "reader": ["batch", 3, "height", "width"],
        "detector": [4, "found"],
    }
    tensor, real = helper.make_tensor_value_info, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        nodes,
        name,
        [tensor("image", real, ["batch", 3, "height", "width"])],
        [tensor("y", real, shapes[name])],
        [numpy_helper.from_array(weights, "w")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(model.SerializeToString())


def fill(repository: Path) -> None:
    for name, config in CONFIGS.items():
        server.add_model(repository, name, generate(name), config)
    server.add_model(repository, SPARE, generate("classifier"), CONFIGS["classifier"])
    server.add_model(repository, "reader", generate("reader"), READER_CONFIG)
    server.add_model(repository, "ensemble", b"", ENSEMBLE_CONFIG)


def require_status(reply: client.Reply, *allowed: int) -> None:
    if reply.status not in allowed or (reply.status != 200 and not reply.document()["error"]):
        raise ValueError(f"expected status {allowed}, got {reply.status}: {reply.text()[:300]}")


class Visitor:
    def __init__(self, port: int, grpc_port: int, seed: int) -> None:
        self._grpc_port = grpc_port
        self._port = port
        self._random = random.Random(seed)
        self._numbers = np.random.default_rng(seed)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._sessions = {it: onnxruntime.InferenceSession(generate(it), options) for it in CONFIGS}

    def _connect(self) -> client.Connection:
        return client.Connection(self._port)

    def _draw(self, largest: int = 64) -> tuple[str, cases.Request]:
        sides = [self._random.randint(1, largest) for _ in range(2)]
        shape = (self._random.randint(1, 3), 3, *self._random.choice([USUAL_SIDES, sides]))
        image = self._numbers.random(shape, np.float32) * np.float32(1.05)
        return self._random.choice(list(CONFIGS)), {"image": image}

    def _check(self, name: str, request: cases.Request, reply: client.Reply) -> None:
        self._check_answer(name, request, reply.tensors())

    def _check_answer(self, name: str, request: cases.Request, answer: answers.Answer) -> None:
        expected = {"y": self._sessions[name].run(None, request)[0]}
        answers.require_close(f"{name} {request['image'].shape}", answer, expected, "fp32")

    def binary(self) -> None:
        with self._connect() as connection:
            for _ in range(self._random.randint(1, 8)):
                name, request = self._draw()
                self._check(name, request, connection.call(client.infer(name, request)))

    def crowd(self) -> None:
        """Requests of one shape arrive together, and some of their clients leave at once."""
        shape = (1, 3, *USUAL_SIDES)
        requests = [{"image": self._numbers.random(shape, np.float32)} for _ in range(8)]
        connections = [self._connect() for _ in requests]
        for connection, request in zip(connections, requests, strict=True):
            connection.send(client.infer("classifier", request))
        for connection, request in zip(connections, requests, strict=True):
            with connection:
                if self._random.random() < 0.8:
                    self._check("classifier", request, connection.receive())

    def text(self) -> None:
        name, request = self._draw(16)
        tensor = client.describe("image", request["image"]) | {"data": request["image"].tolist()}
        body = json.dumps({"id": str(self._random.random()), "inputs": [tensor]}).encode()
        with self._connect() as connection:
            self._check(
                name, request, connection.call(client.post(client.infer_path(name), [body]))
            )

    def compressed(self) -> None:
        name, request = self._draw(32)
        body = client.binary_body(request)
        coding, bits = self._random.choice([("gzip", 31), ("deflate", 15)])
        headers = {client.JSON_LENGTH: len(body[0]), "Content-Encoding": coding}
        headers["Accept-Encoding"] = coding
        packed = zlib.compress(b"".join(body), 1, bits)
        with self._connect() as connection:
            reply = connection.call(client.post(client.infer_path(name), [packed], headers))
        require_status(reply, 200)
        self._check(
            name, request, reply._replace(body=memoryview(zlib.decompress(reply.body, bits)))
        )

    def questions(self) -> None:
        model = f"/v2/models/{self._random.choice(list(CONFIGS))}"
        paths = ["/v2", "/v2/health/live", "/metrics", model, f"{model}/config", f"{model}/stats"]
        with self._connect() as connection:
            for message in [*map(client.get, paths), client.post("/v2/repository/index")]:
                require_status(connection.call(message), 200)

    def dropped(self) -> None:
        """Leaves within the request or without reading the reply, politely or with a reset."""
        whole = b"".join(client.infer(*self._draw()))
        length = self._random.choice([0, 20, self._random.randrange(len(whole)), len(whole)])
        with self._connect() as connection:
            if self._random.random() < 0.5:
                linger = struct.pack("ii", 1, 0)
                connection.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
            connection.send([whole[:length]])

    def wrong(self) -> None:
        """Then the same connection must still work, unless the body was too large to read."""
        name, request = self._draw(16)
        text, data = client.binary_body(request)
        path, binary = client.infer_path(name), {client.JSON_LENGTH: len(text)}
        huge = {"name": "image", "datatype": "FP32", "shape": [1, 3, 1 << 40, 1 << 40], "data": [1]}
        bomb = gzip.compress(bytes(2 * BODY_LIMIT), 1) if self._random.random() < 0.2 else b"\x1f"
        message = self._random.choice(
            [
                client.post(path, [text[: len(text) // 2]]),
                client.post(path, [text, data[:-4]], binary),
                client.post(path, [json.dumps({"inputs": [huge]}).encode()]),
                client.post(path, [b'{"inputs":' + b"[" * 50000]),
                client.post(path, [bomb], {"Content-Encoding": "gzip"}),
                client.infer(name, {"image": request["image"][:, :2]}),
                client.infer(name, {"picture": request["image"]}),
                client.infer(f"absent{self._random.getrandbits(64)}", request),
            ]
        )
        with self._connect() as connection:
            reply = connection.call(message)
            require_status(reply, 400, 404, 413)
            if reply.status != 413:
                self._check(name, request, connection.call(client.infer(name, request)))

    def slow(self) -> None:
        """Takes about two seconds to send, and one before it reads."""
        name, request = self._draw()
        whole = b"".join(client.infer(name, request))
        cuts = sorted([0, 10, *self._random.sample(range(len(whole)), 8), len(whole)])
        with self._connect() as connection:
            for start, end in zip(cuts, cuts[1:], strict=False):
                connection.send([whole[start:end]])
                time.sleep(0.2)
            time.sleep(1)
            self._check(name, request, connection.receive())

    def grpc_calls(self) -> None:
        """One call, then a stream."""
        drawn = [self._draw() for _ in range(self._random.randint(2, 8))]
        first, *others = (grpc_client.infer(*each) for each in drawn)
        with grpc_client.Connection(self._grpc_port) as connection:
            replies = [connection.call(first), *connection.stream(others)]
        for (name, request), answer in zip(drawn, replies, strict=True):
            self._check_answer(name, request, answer)

    def grpc_dropped(self) -> None:
        """Cancels some calls, and leaves with the others unanswered."""
        with grpc_client.Connection(self._grpc_port) as connection:
            calls = [connection.unary.future(grpc_client.infer(*self._draw())) for _ in range(4)]
            time.sleep(self._random.random() * 0.005)
            calls[0].cancel()

    def pictures(self) -> None:
        """Through the ensemble: a damaged file, a lossy one, and one whose pixels are known."""
        sides = [self._random.randint(1, 200) for _ in range(2)]
        pixels = self._numbers.integers(0, 256, (*sides, 3), np.uint8)
        lossy = grpc_client.encode(pixels, self._random.choice(["JPEG", "WEBP"]))
        files = [lossy[: len(lossy) // 2], lossy, grpc_client.encode(pixels, "PNG")]
        damaged, whole, exact = (grpc_client.infer_files("ensemble", "file", [it]) for it in files)
        with grpc_client.Connection(self._grpc_port) as connection:
            refusal = connection.unary.future(damaged).code()
            if refusal != grpc.StatusCode.INVALID_ARGUMENT:
                raise ValueError(f"a damaged picture got {refusal}")
            connection.call(whole)
            image = pixels.transpose(2, 0, 1)[None].astype(np.float32) / np.float32(255)
            self._check_answer("classifier", {"image": image}, connection.call(exact))

    def reload(self) -> None:
        """Under the other visitors, whose requests must all be answered."""
        name = self._random.choice([*CONFIGS, "reader", "ensemble"])
        with self._connect() as connection:
            require_status(connection.call(client.post(f"/v2/repository/models/{name}/load")), 200)

    def unload_and_load(self) -> None:
        request = self._draw()[1]
        infer, control = client.infer(SPARE, request), f"/v2/repository/models/{SPARE}"
        with self._connect() as connection:
            require_status(connection.call(client.post(f"{control}/unload")), 200)
            require_status(connection.call(infer), 400, 404)
            require_status(connection.call(client.post(f"{control}/load")), 200)
            self._check("classifier", request, connection.call(infer))


Visit = Callable[[Visitor], None]

# One thread for each, with its visits a second.
RATES: list[tuple[Visit, float]] = [
    *[(Visitor.binary, 4)] * 3,
    *[(Visitor.slow, 1)] * 3,
    (Visitor.crowd, 2),
    (Visitor.text, 4),
    (Visitor.compressed, 4),
    (Visitor.questions, 1),
    (Visitor.dropped, 15),
    (Visitor.wrong, 8),
    (Visitor.grpc_calls, 4),
    (Visitor.grpc_dropped, 4),
    (Visitor.pictures, 4),
    (Visitor.reload, 1),
    (Visitor.unload_and_load, 1),
]
