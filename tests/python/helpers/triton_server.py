"""Starts NVIDIA's Triton on loopback with the backend installed, and talks to it.

`scripts/setup.sh test` puts the server and its gRPC client in .triton, or see $SNUG_TRITON.
$SNUG_TRITON_BACKENDS may name a folder of backends in which ours is installed already.
"""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import snugrt
from program import ROOT

PACKAGES = Path(os.environ.get("SNUG_TRITON", ROOT / ".triton"))
SERVER = PACKAGES / "pytriton" / "tritonserver" / "bin" / "tritonserver"
# The build that the binding comes from, so that a sanitized run tests a sanitized backend.
BUILD = Path(snugrt.__file__).resolve().parents[2]


def type_name(dtype):
    return np.dtype(dtype).name.upper().replace("FLOAT", "FP")


class RefusedError(Exception):
    pass


def install_backend(prefix):
    if not SERVER.exists():
        pytest.skip(f"{SERVER} is missing; run scripts/setup.sh test")
    if installed := os.environ.get("SNUG_TRITON_BACKENDS"):
        return Path(installed)
    if not (BUILD / "libtriton_snug.so").exists():
        pytest.skip(f"{BUILD} holds no Triton backend")
    command = ["cmake", "--install", BUILD, "--component", "triton", "--prefix", prefix]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return prefix / "backends"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [each.getsockname()[1] for each in sockets]


class Triton:
    """Models are loaded on demand. Leaving the `with` block checks that the server ends cleanly."""

    def __init__(self, folder, backends, *options):
        self.repository = folder / "models"
        self.repository.mkdir()
        self.log_path = folder / "triton.log"
        self.http_port, self.grpc_port = free_ports(2)
        command = [
            SERVER,
            f"--model-repository={self.repository}",
            f"--backend-directory={backends}",
            "--model-control-mode=explicit",
            "--allow-metrics=false",
            "--http-address=127.0.0.1",
            f"--http-port={self.http_port}",
            "--grpc-address=127.0.0.1",
            f"--grpc-port={self.grpc_port}",
            "--exit-timeout-secs=20",
            *options,
        ]
        environment = {key: text for key, text in os.environ.items() if key != "SNUG_BACKEND_PATH"}
        with self.log_path.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def __enter__(self):
        deadline = time.monotonic() + 120
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                pytest.fail(f"Triton did not start:\n{self.log()}")
            time.sleep(0.02)
        return self

    def __exit__(self, *_):
        """A request that was never released would keep its model, and the server, from ending."""
        self.process.terminate()
        deadline = time.monotonic() + 60
        while self.process.poll() is None and not self.has_closed() and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            assert self.has_closed(), self.log()
            # Under a preloaded ASan, the server's p11-kit deadlocks in its destructor.
            if "libasan" not in os.environ.get("LD_PRELOAD", ""):
                assert self.process.wait(60) == 0, self.log()
        finally:
            self.process.kill()
            self.process.wait()

    def has_closed(self):
        log = self.log()
        opened = len(re.findall(r"Snug \S+ opened", log))
        return "Found 0 live models" in log and log.count("its peak was") == opened

    def is_ready(self):
        """Triton says that it has started a moment before it listens."""
        if "Started HTTPService" in self.log():
            with contextlib.suppress(ConnectionError):
                self.call("GET", "health/live")
                return True
        return False

    def log(self):
        return self.log_path.read_text(errors="replace")

    def call(self, method, path, body=None, headers=()):
        """The reply's JSON, and the bytes after it."""
        connection = http.client.HTTPConnection("127.0.0.1", self.http_port, timeout=120)
        with contextlib.closing(connection):
            connection.request(method, f"/v2/{path}", body, dict(headers))
            response = connection.getresponse()
            data = response.read()
        length = int(response.getheader("Inference-Header-Content-Length", len(data)))
        reply = json.loads(data[:length] or "{}")
        if response.status != 200:
            raise RefusedError(reply["error"])
        return reply, data[length:]

    def load(self, name, model, config, file="model.onnx"):
        """`model` is a ModelProto, bytes or None, and `config` is text or None."""
        path = self.repository / name / "1" / file
        path.parent.mkdir(parents=True, exist_ok=True)
        if model is not None:
            path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
        if config is not None:
            (self.repository / name / "config.pbtxt").write_text(config)
        self.call("POST", f"repository/models/{name}/load")

    def config(self, name):
        return self.call("GET", f"models/{name}/config")[0]

    def statistics(self, name):
        return self.call("GET", f"models/{name}/stats")[0]["model_stats"][0]

    def infer(self, name, inputs, outputs=(), chunk=None):
        described = [
            {
                "name": key,
                "shape": array.shape,
                "datatype": type_name(array.dtype),
                "parameters": {"binary_data_size": array.nbytes},
            }
            for key, array in inputs.items()
        ]
        request = {"inputs": described, "parameters": {"binary_data_output": True}}
        if outputs:
            binary = {"binary_data": True}
            request["outputs"] = [{"name": key, "parameters": binary} for key in outputs]
        head = json.dumps(request).encode()
        body = head + b"".join(array.tobytes() for array in inputs.values())
        headers = {"Inference-Header-Content-Length": len(head)}
        if chunk is not None:
            body = [body[start : start + chunk] for start in range(0, len(body), chunk)]
        reply, data = self.call("POST", f"models/{name}/infer", body, headers)
        results = {}
        for output in reply["outputs"]:
            size = output["parameters"]["binary_data_size"]
            dtype = output["datatype"].replace("FP", "FLOAT").lower()
            results[output["name"]] = np.frombuffer(data[:size], dtype).reshape(output["shape"])
            data = data[size:]
        return results

    def infer_grpc(self, name, inputs, outputs=()):
        if str(PACKAGES) not in sys.path:
            sys.path.append(str(PACKAGES))
        grpc = pytest.importorskip("tritonclient.grpc")
        tensors = [
            grpc.InferInput(key, array.shape, type_name(array.dtype)).set_data_from_numpy(array)
            for key, array in inputs.items()
        ]
        wanted = [grpc.InferRequestedOutput(key) for key in outputs]
        direct = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        address = f"127.0.0.1:{self.grpc_port}"
        with grpc.InferenceServerClient(address, channel_args=direct) as client:
            result = client.infer(name, tensors, outputs=wanted)
        return {
            output.name: result.as_numpy(output.name) for output in result.get_response().outputs
        }
