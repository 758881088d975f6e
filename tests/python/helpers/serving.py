"""Starts `snug serve` on a free loopback port, writes repositories for it, and talks to it."""

import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing
from typing import NamedTuple
from urllib.parse import quote

import numpy as np
import onnx
import pytest

from program import DEVICE, PROGRAM, environment
from support import make_graph, make_model, node

PATIENCE = 120
JSON_LENGTH = "Inference-Header-Content-Length"
DATATYPES = {
    "BOOL": "bool",
    **{
        f"{kind}{bits}".upper(): f"{kind}{bits}"
        for kind in ("int", "uint")
        for bits in (8, 16, 32, 64)
    },
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}


def datatype(dtype):
    return next(name for name, kind in DATATYPES.items() if np.dtype(dtype) == kind)


def add_model(repository, name, model, config=None, version=1):
    """Writes a ModelProto, or bytes, in Triton's layout. `config` is text or bytes."""
    folder = repository / name / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    content = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    (folder / "model.onnx").write_bytes(content)
    if config is not None:
        text = config.encode() if isinstance(config, str) else config
        (repository / name / "config.pbtxt").write_bytes(text)


def scaling(factor=2, shape=("n", "m")):
    """y = factor * x, whose rows are independent."""
    inputs = {"x": (np.float32, list(shape))}
    return make_model([node("Mul", "x k", "y")], inputs, "y", {"k": np.float32(factor)})


def counting():
    """y = x + count, by a Loop that takes as long as `count` says. x only gives a request size."""
    steps = [node("Add", "sum one", "next"), node("Identity", "on", "more")]
    ports = {"i": (np.int64, []), "on": (bool, []), "sum": (np.float32, [None])}
    loop = node("Loop", ["count", "", "x"], "y", body=make_graph(steps, ports, "more next"))
    inputs = {"x": (np.float32, ["n"]), "count": (np.int64, [1])}
    return make_model([loop], inputs, "y", {"one": np.float32(1)})


def binary_request(inputs, **fields):
    """The body and headers of a request with binary tensors both ways."""
    tensors = [
        {
            "name": name,
            "shape": array.shape,
            "datatype": datatype(array.dtype),
            "parameters": {"binary_data_size": array.nbytes},
        }
        for name, array in inputs.items()
    ]
    fields["parameters"] = {"binary_data_output": True, **fields.get("parameters", {})}
    head = json.dumps({"inputs": tensors, **fields}).encode()
    return head + b"".join(a.tobytes() for a in inputs.values()), {JSON_LENGTH: str(len(head))}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.01)


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body[: int(self.headers.get(JSON_LENGTH, len(self.body)))].decode())

    def error(self, status=400):
        assert self.status == status, self.body[:1000]
        return json.loads(self.body.decode())["error"]

    def arrays(self):
        arrays, offset = {}, int(self.headers.get(JSON_LENGTH, len(self.body)))
        for output in self.json()["outputs"]:
            dtype = DATATYPES[output["datatype"]]
            if "data" in output:
                array = np.array(output["data"], dtype)
            else:
                size = output["parameters"]["binary_data_size"]
                array = np.frombuffer(self.body[offset : offset + size], dtype)
                offset += size
            arrays[output["name"]] = array.reshape(output["shape"])
        assert offset == len(self.body)
        return arrays


class Server:
    """A running server, whose models have loaded. Leaving `with` checks that it ends cleanly."""

    expected_status = 0

    def __init__(self, repository, *flags, device=DEVICE, env=None, prepare=None):
        self.errors = tempfile.NamedTemporaryFile(prefix="snug-serve-")  # noqa: SIM115
        words = [PROGRAM, "serve", repository, "--device", device, "--port", 0, *flags]
        self.process = subprocess.Popen(
            [str(word) for word in words],
            stdout=subprocess.PIPE,
            stderr=self.errors,
            env={**environment(), **(env or {})},
            preexec_fn=prepare,
        )
        spoke = select.select([self.process.stdout], [], [], PATIENCE)[0]
        self.line = self.process.stdout.readline().decode() if spoke else ""
        found = re.search(r"http://(\S+):(\d+)", self.line)
        if not found:
            self.process.kill()
            self.process.wait()
            raise AssertionError(f"the server did not start: {self.log()}")
        self.url, self.host, self.port = found[0], found[1], int(found[2])
        self.address = f"{self.host}:{self.port}"
        found = re.search(r"grpc://(\S+)", self.line)
        self.grpc_address = found and found[1]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.send_signal(signal.SIGTERM)
        try:
            assert self.process.wait(PATIENCE) == self.expected_status, self.log()
        finally:
            self.process.kill()
            self.process.stdout.close()
            self.errors.close()

    def log(self):
        with open(self.errors.name, encoding="utf-8") as file:
            return file.read()

    def connect(self):
        return socket.create_connection((self.host, self.port), PATIENCE)

    def call(self, method, path, body=None, headers=None, port=None):
        if isinstance(body, dict):
            body = json.dumps(body)
        with closing(http.client.HTTPConnection(self.host, port or self.port, PATIENCE)) as link:
            link.request(method, path, body, headers or {})
            response = link.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, headers=None):
        return self.call("GET", path, None, headers)

    def post(self, path, body=None, headers=None):
        return self.call("POST", path, body, headers)

    def infer(self, model, inputs, **fields):
        """`model` may be "NAME/versions/N"."""
        return self.post(f"/v2/models/{quote(model)}/infer", *binary_request(inputs, **fields))

    def index(self):
        return {row["name"]: row for row in self.post("/v2/repository/index").json()}

    def stats(self, model):
        return self.get(f"/v2/models/{quote(model)}/stats").json()["model_stats"][0]

    def metrics(self):
        """Values by the text before them, such as 'nv_inference_count{model="m",version="1"}'."""
        lines = self.get("/metrics").body.decode().split("\n")[:-1]
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name: float(value) for name, value in pairs}

    def await_connections(self, count):
        """The connection that asks counts too."""
        wait_until(
            lambda: self.get("/v2").status == 200 and self.metrics()["snug_connections"] == count
        )


def require_program():
    if "SNUG_PROGRAM" not in os.environ and not PROGRAM.exists():
        pytest.skip(f"{PROGRAM} is not built; set $SNUG_PROGRAM to the snug program")


@pytest.fixture
def serve(open_runtime):
    """Gives a function like `Server`, whose servers stop when the test ends."""
    open_runtime(DEVICE)
    require_program()
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))
