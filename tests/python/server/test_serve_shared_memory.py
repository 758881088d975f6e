"""Tensors in system and CUDA shared memory, over HTTP and gRPC."""

import ctypes
import os
import uuid
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from grpc_client import connect, refusal, triton
from program import DEVICE
from serving import Server, add_model, require_program, scaling, wait_until
from serving import serve as serve
from support import random

http = pytest.importorskip("tritonclient.http")

HELD = "max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 100000000 }"
REGION = "/v2/systemsharedmemory/region/r"
X = random(1, 8)


@pytest.fixture(scope="module")
def repository(tmp_path_factory, open_runtime):
    open_runtime(DEVICE)
    require_program()
    root = tmp_path_factory.mktemp("repository")
    add_model(root, "m", scaling())
    add_model(root, "held", scaling(), HELD)
    return root


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, "--grpc-port", 0, "--allow-client-shm") as running:
        yield running


@pytest.fixture
def memory(server):
    """A shared memory object of 256 bytes. Region r is all but its first 16, and begins with X."""
    path = Path("/dev/shm", f"snug-test-{uuid.uuid4()}")
    path.write_bytes((bytes(16) + X.tobytes()).ljust(256, b"\0"))
    try:
        assert register(server, path, offset=16, byte_size=240).status == 200
        yield path
    finally:
        path.unlink()
        server.post("/v2/systemsharedmemory/unregister")


def register(server, path, region=REGION, headers=None, **fields):
    return server.post(f"{region}/register", {"key": f"/{path.name}", **fields}, headers)


def place(offset, size=32, region="r"):
    names = ("shared_memory_offset", "shared_memory_byte_size", "shared_memory_region")
    return dict(zip(names, (offset, size, region), strict=True))


def infer(server, source=None, target=None, model="m"):
    x = {"name": "x", "datatype": "FP32", "shape": [1, 8], "parameters": source or place(0)}
    body = {"inputs": [x], "outputs": [{"name": "y", "parameters": target or place(65)}]}
    return server.post(f"/v2/models/{model}/infer", body)


@pytest.mark.parametrize("module", [http, triton], ids=["http", "grpc"])
def test_tritons_clients(server, memory, module):
    is_http = module is http
    client = http.InferenceServerClient(server.address) if is_http else connect(server.grpc_address)
    with client:
        client.unregister_system_shared_memory("r")
        client.register_system_shared_memory("r", f"/{memory.name}", 240, 16)
        status = client.get_system_shared_memory_status()
        found = status[0] if is_http else {"byte_size": status.regions["r"].byte_size}
        assert found["byte_size"] == 240
        x = module.InferInput("x", [1, 8], "FP32").set_shared_memory("r", 32)
        y = module.InferRequestedOutput("y")
        y.set_shared_memory("r", 100, 65)
        output = client.infer("m", [x], outputs=[y]).get_output("y")
        assert list(output["shape"] if is_http else output.shape) == [1, 8]
        assert memory.read_bytes()[81:] == (2 * X).tobytes().ljust(175, b"\0")
        np.testing.assert_array_equal(client.infer("m", [x]).as_numpy("y"), 2 * X)


def test_it_is_off_by_default(serve, repository, memory):
    server = serve(repository, "--grpc-port", 0, "--allow-client-shm=false")
    assert "--allow-client-shm" in register(server, memory, byte_size=8).error()
    assert "--allow-client-shm" in infer(server).error()
    assert "system_shared_memory" not in server.get("/v2").json()["extensions"]
    with connect(server.grpc_address) as client:
        cause = refusal(client.register_cuda_shared_memory, "r", b64encode(bytes(64)), 0, 8)[1]
    assert "--allow-client-shm" in cause


def test_bad_registrations(server, memory):
    other = REGION + "2"
    assert "registered already" in register(server, memory, byte_size=8).error()
    assert "out of range" in register(server, memory, other, byte_size=257).error()
    huge = 2**63 - 1
    assert "out of range" in register(server, memory, other, offset=huge, byte_size=huge).error()
    assert "cannot open" in register(server, Path(memory.name + "x"), other, byte_size=1).error()
    assert "Origin" in register(server, memory, other, {"Origin": "null"}, byte_size=1).error(403)
    server.get(f"{other}/status").error(404)
    body = {"raw_handle": {"b64": "AAAA"}, "device_id": 99, "byte_size": 8}
    path = "/v2/cudasharedmemory/region/c/register"
    assert "64 bytes" in server.post(path, body).error()
    body["raw_handle"]["b64"] = b64encode(bytes(64)).decode()
    assert "does not use that GPU" in server.post(path, body).error()


def test_bad_places(server, memory):
    before = memory.read_bytes()
    assert "out of range" in infer(server, place(209)).error()
    assert "out of range" in infer(server, target=place(2**63 - 1, 2**63 - 1)).error()
    assert "needs 32 bytes" in infer(server, place(0, 31)).error()
    assert "are too small" in infer(server, target=place(65, 31)).error()
    assert "no shared memory region 'q'" in infer(server, place(0, region="q")).error(404)
    assert memory.read_bytes() == before and infer(server).status == 200


@pytest.mark.parametrize("mishap", ["has shrunk", "was unregistered"])
def test_a_region_that_changes_while_in_use(server, memory, mishap):
    pending = 'nv_inference_pending_request_count{model="held",version="1"}'
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(infer, server, model="held")
        wait_until(lambda: server.metrics()[pending] == 1)
        if mishap == "has shrunk":
            os.truncate(memory, 20)
            assert mishap in infer(server).error()
        else:
            assert server.post(f"{REGION}/unregister").status == 200
        np.testing.assert_array_equal(server.infer("held", {"x": X}).arrays()["y"], 2 * X)
        assert mishap in waiting.result().error()
    assert memory.stat().st_size == (20 if mishap == "has shrunk" else 256)


def test_cuda_memory(serve, repository, cuda_runtime):
    driver = ctypes.CDLL("libcuda.so.1")
    context, address = ctypes.c_void_p(), ctypes.c_void_p()
    handle, size = ctypes.create_string_buffer(64), ctypes.c_size_t(256)
    content = ctypes.create_string_buffer(X.tobytes(), 256)
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == driver.cuMemAlloc_v2(ctypes.byref(address), size) == 0
    assert driver.cuMemcpyHtoD_v2(address, content, size) == driver.cuCtxSynchronize() == 0
    assert driver.cuIpcGetMemHandle(handle, address) == 0
    server = serve(repository, "--grpc-port", 0, "--allow-client-shm", device="cuda:0")
    with connect(server.grpc_address) as client:
        add = client.register_cuda_shared_memory
        assert "out of range" in refusal(add, "r", b64encode(handle.raw), 0, 1 << 30)[1]
        add("r", b64encode(handle.raw), 0, 256)
        assert client.get_cuda_shared_memory_status().regions["r"].byte_size == 256
        assert infer(server).json()["outputs"][0]["shape"] == [1, 8]
        assert (
            infer(server, target={"binary_data": True}).arrays()["y"].tolist() == (2 * X).tolist()
        )
        client.unregister_cuda_shared_memory()
    assert driver.cuMemcpyDtoH_v2(content, address, size) == driver.cuMemFree_v2(address) == 0
    assert content.raw[65:97] == (2 * X).tobytes()
