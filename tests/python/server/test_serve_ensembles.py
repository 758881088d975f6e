"""Ensembles: models of the repository, joined by named tensors."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from grpc_client import connect, tensors
from pictures import echo, encode, files, send, taking
from serving import add_model, scaling
from serving import serve as serve
from support import make_model, node, random

FLOATS = (np.float32, ["n", "m"])
ADD = make_model([node("Add", "a b", "y")], {"a": FLOATS, "b": FLOATS}, "y")
X = random(2, 3)


def port(kind, name, dtype="FP32", dims="[-1]"):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{dtype} dims: {dims} }} '


def step(model, inputs, outputs, version=-1):
    """The maps are written as "x=t0 b=t1"."""
    maps = [
        f'{kind}_map {{ key: "{pair.split("=")[0]}" value: "{pair.split("=")[1]}" }}'
        for kind, pairs in (("input", inputs), ("output", outputs))
        for pair in pairs.split()
    ]
    return f'step {{ model_name: "{model}" model_version: {version} {" ".join(maps)} }}'


def add_ensemble(root, name, *steps, ports=None):
    ports = ports or port("input", "x") + port("output", "y")
    (root / name).mkdir(exist_ok=True)
    schedule = f"ensemble_scheduling {{ {' '.join(steps)} }}"
    config = f'platform: "ensemble" max_batch_size: 4 {ports} {schedule}'
    (root / name / "config.pbtxt").write_text(config)


@pytest.fixture
def root(tmp_path):
    """`both` gives y = 2x + 3x, and twice = 2x. Its steps are listed out of order."""
    add_model(tmp_path, "scale", scaling(2), "version_policy { all {} }")
    add_model(tmp_path, "scale", scaling(3), version=2)
    add_model(tmp_path, "sum", ADD)
    steps = [step("sum", "a=twice b=thrice", "y=y"), step("scale", "x=x", "y=twice", 1)]
    ports = port("input", "x") + port("output", "y") + port("output", "twice")
    add_ensemble(tmp_path, "both", *steps, step("scale", "x=x", "y=thrice"), ports=ports)
    return tmp_path


def test_steps_run_in_order_and_only_where_needed(serve, root, device):
    add_ensemble(root, "outer", step("both", "x=x", "y=t"), step("both", "x=t", "twice=y"))
    server = serve(root, device=device)
    assert "4 of 4 models" in server.line and server.log() == ""
    found = server.infer("both", {"x": X}).arrays()
    np.testing.assert_allclose(found["y"], 5 * X, rtol=1e-6)
    np.testing.assert_array_equal(found["twice"], 2 * X)
    np.testing.assert_allclose(server.infer("outer", {"x": X}).arrays()["y"], 10 * X, rtol=1e-6)
    counts = [server.stats(name)["execution_count"] for name in ("outer", "both", "sum")]
    assert counts == [1, 3, 2]
    assert "max_batch_size is 4" in server.infer("both", {"x": random(5, 1)}).error()
    assert server.metrics()["snug_host_buffer_bytes"] == 0


def test_tensors_stay_on_the_device_between_steps(serve, tmp_path, open_runtime):
    """The tensor between the steps is larger than the server may hold on the host."""
    open_runtime("test")
    grow = make_model([node("Tile", "x k", "y")], {"x": FLOATS}, "y", {"k": [1, 2**20]})
    add_model(tmp_path, "grow", grow)
    shrink = [node("ReduceMax", "x axes", "y")]
    add_model(tmp_path, "shrink", make_model(shrink, {"x": FLOATS}, "y", {"axes": [1]}))
    add_ensemble(tmp_path, "e", step("grow", "x=x", "y=t"), step("shrink", "x=t", "y=y"))
    server = serve(tmp_path, "--host-memory", "1MiB", device="test")
    x = {"x": np.float32([[7]])}
    server.infer("grow", x).error(413)
    assert server.infer("e", x).arrays()["y"] == 7


def test_steps_of_different_requests_share_batches(serve, root, device):
    held = "max_batch_size: 4 dynamic_batching { max_queue_delay_microseconds: 100000000 }"
    add_model(root, "held", scaling(5), held)
    steps = [step("scale", "x=x", "y=a"), step("held", "x=a", "y=b"), step("scale", "x=b", "y=y")]
    add_ensemble(root, "e", *steps)
    server = serve(root, device=device)
    arrays = [random(rows, 9) for rows in (1, 2, 1)]
    with ThreadPoolExecutor(3) as pool:
        answers = pool.map(lambda x: server.infer("e", {"x": x}).arrays()["y"], arrays)
    for x, y in zip(arrays, answers, strict=True):
        np.testing.assert_allclose(y, 45 * x, rtol=1e-5)
    assert server.stats("held")["execution_count"] == 1
    cause = server.infer("e", {"x": X}, parameters={"timeout": 20000}).error(503)
    assert "step 'held': the request timed out" in cause


def test_pictures_pass_through_as_bytes_or_as_rows(serve, tmp_path, device):
    add_model(tmp_path, "m", echo(), taking("size=8 fit=letterbox"))
    outputs = port("output", "y", dims="[3, 8, 8]") + port("output", "offset", dims="[2]")
    for name, dims in {"STRING": "[1]", "UINT8": "[-1]"}.items():
        steps = step("m", "x=x", "y=y x.offset=offset")
        add_ensemble(tmp_path, name, steps, ports=port("input", "x", name, dims) + outputs)
    server = serve(tmp_path, "--grpc-port", 0, device=device)
    content = encode(size=(10, 20))
    expected = send(server, "m", content).arrays()["y"]
    with connect(server.grpc_address) as client:
        assert client.get_model_metadata("STRING").inputs[0].datatype == "BYTES"
        (found,) = client.get_model_config("STRING").config.ensemble_scheduling.step
        assert (found.model_version, dict(found.input_map)) == (-1, {"x": "x"})
        for name, x in {"STRING": files(content), "UINT8": np.uint8([list(content)])}.items():
            result = client.infer(name, tensors(x=x))
            np.testing.assert_array_equal(result.as_numpy("y"), expected)
            assert result.as_numpy("offset").tolist() == [[0, 2]]


def test_an_ensemble_brings_its_models_and_its_config_loads_back(serve, root):
    server = serve(root, "--model-control-mode=explicit", "--load-model=both")
    written = server.get("/v2/models/both/config").json()
    body = {"parameters": {"config": json.dumps(written)}}
    assert server.post("/v2/repository/models/both/load", body).status == 200
    assert server.get("/v2/models/both/config").json() == written and server.log() == ""
    server.post("/v2/repository/models/sum/unload")
    assert "step 'sum': model 'sum' is not ready" in server.infer("both", {"x": X}).error()


def test_a_reload_cannot_close_a_circle(serve, root):
    add_ensemble(root, "outer", step("both", "x=x", "y=y"))
    server = serve(root, "--allow-load")
    add_ensemble(root, "both", step("outer", "x=x", "y=y"))
    assert "cycle" in server.post("/v2/repository/models/both/load").error()
    assert server.infer("outer", {"x": X}).status == 200


def test_bad_ensembles_say_why(serve, root):
    add_model(root, "python", b"", 'backend: "python"')
    add_model(root, "dali", b"", 'backend: "dali"')
    add_model(root, "integers", make_model([node("Neg", "x", "y")], {"x": (np.int8, ["n"])}, "y"))
    simple = step("scale", "x=x", "y=y")
    cases = {
        "circle": ([step("sum", "a=x b=t", "y=y"), step("scale", "x=y", "y=t")], "has a cycle"),
        "itself": ([step("itself", "x=x", "y=y")], "have a cycle"),
        "ping": ([step("pong", "x=x", "y=y")], "have a cycle"),
        "pong": ([step("ping", "x=x", "y=y")], "have a cycle"),
        "orphan": ([step("scale", "x=t", "y=y")], "reads the tensor 't', which is no input"),
        "twice": ([simple, simple], "'y' has more than one source"),
        "unmade": ([step("scale", "x=x", "y=t")], "no step makes the ensemble's output 'y'"),
        "unknown": ([step("absent", "x=x", "y=y")], "unknown model 'absent'"),
        "version": ([step("scale", "x=x", "y=y", 9)], "no version '9'"),
        "lacking": ([step("sum", "a=x", "y=y")], "lacks input 'b'"),
        "port": ([step("scale", "x=x", "z=y")], "no output 'z'"),
        "type": ([step("integers", "x=x", "y=y")], "'x' is FP32, but input 'x' takes INT8"),
        "script": ([step("python", "x=x", "y=y")], "a picture: parameter"),
        "pipeline": ([step("dali", "x=x", "y=y")], "backend is 'dali', which Snug does not have"),
        "empty": ([], "1 to 256 steps"),
    }
    for name, (steps, _) in cases.items():
        add_ensemble(root, name, *steps)
    server = serve(root)
    index = server.index()
    for name, (_, cause) in cases.items():
        assert cause in index[name]["reason"], name
    assert server.infer("both", {"x": X}).status == 200
