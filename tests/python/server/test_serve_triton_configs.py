"""Repositories and command lines that were written for Triton, as they are."""

import json
import shutil

import numpy as np
import pytest

from program import snug as snug
from serving import add_model, scaling, wait_until
from serving import serve as serve
from support import make_model, node

ONES = {"x": np.ones((1, 4), np.float32)}
PORTS = """max_batch_size: 8
    input { name: "x" data_type: TYPE_FP32 dims: [4] }
    output { name: "y" data_type: TYPE_FP32 dims: [4] }
"""


def factor_of(server, model):
    return server.infer(model, ONES).arrays()["y"][0, 0]


def config_of(server, model):
    return server.get(f"/v2/models/{model}/config").json()


def test_the_onnx_file_beside_a_plan_is_served(serve, tmp_path):
    cases = {
        "platform": ('platform: "tensorrt_plan"', "model.plan", "model.onnx"),
        "backend": ('backend: "tensorrt" default_model_filename: "a.engine"', "a.engine", "a.onnx"),
        "usual": ('backend: "tensorrt" default_model_filename: "b.plan"', "b.plan", "model.onnx"),
        "bare": ("", "model.plan", "model.onnx"),
    }
    for name, (config, plan, onnx_file) in cases.items():
        for suffix in ("", "_alone"):
            add_model(tmp_path, name + suffix, scaling(3), config + "\n" + PORTS)
            folder = tmp_path / (name + suffix) / "1"
            (folder / plan).write_bytes(b"ftrt")
            (folder / "model.onnx").rename(folder / (onnx_file + suffix))
    server = serve(tmp_path)
    for name, (_, plan, _) in cases.items():
        assert factor_of(server, name) == 3
        advice = f"that {plan} was built from beside it, as 1/{plan.split('.')[0]}.onnx"
        assert advice in server.index()[f"{name}_alone"]["reason"]


def test_precision_mode(serve, tmp_path, open_runtime):
    open_runtime("test")
    config = """optimization { execution_accelerators { gpu_execution_accelerator : [ {
        name : "tensorrt" parameters { key: "precision_mode" value: "?" } } ] } }"""
    for mode in ("FP16", "FP32", "INT8"):
        add_model(tmp_path, mode, scaling(), config.replace("?", mode))
    server = serve(tmp_path, "--precision", "bf16", device="test")
    found = [
        config_of(server, mode)["parameters"]["precision"] for mode in ("FP16", "FP32", "INT8")
    ]
    names = [each["string_value"] for each in found]
    assert names == ["fp16", "fp32", "bf16"]  # this device computes tf32 as fp32
    assert server.log().count("warning") == 1 and "precision_mode (line 2)" in server.log()


def test_parameters_come_back_and_a_written_config_loads_in_silence(serve, tmp_path):
    names = "{'task': 'detect', 'names': {0: 'caf\u00e9'}}"
    config = f"""parameters {{ key: "metadata" value {{ string_value: "{names}" }} }}
        parameters [{{ key: "key" value: {{ string_value: "mine" }} }}]
        dynamic_batching {{ priority_levels: 2 default_priority_level: 2
            priority_queue_policy {{ key: 1 value {{ timeout_action: DELAY }} }} }}"""
    add_model(tmp_path, "m", scaling(shape=["n", 4]), PORTS + config)
    server = serve(tmp_path, "--allow-load")
    written, log = config_of(server, "m"), server.log()
    assert written["parameters"]["metadata"] == {"string_value": names}
    assert written["parameters"]["key"] == {"string_value": "mine"}
    assert log.endswith("ignored: key (line 5)\n")
    body = {"parameters": {"config": json.dumps(written)}}
    assert server.post("/v2/repository/models/m/load", body).status == 200
    assert config_of(server, "m") == written and server.log() == log


def test_completion(serve, tmp_path):
    add_model(tmp_path, "batched", scaling(), "max_batch_size: 8")
    inputs = {"x": (np.float32, ["n", 4]), "k": (np.float32, [])}
    add_model(tmp_path, "scalar", make_model([node("Mul", "x k", "y")], inputs, "y"))
    server = serve(tmp_path)
    assert "dynamic_batching" in config_of(server, "batched")
    for k in (np.float32([3]), np.array(3, np.float32)):
        assert server.infer("scalar", ONES | {"k": k}).arrays()["y"].tolist() == [[3] * 4]


def test_version_zero_and_files_in_subfolders(serve, tmp_path):
    config = 'default_model_filename: "a/b.onnx" output { name: "y" label_filename: "c/d.txt" }'
    add_model(tmp_path, "m", scaling(5), config, version=0)
    (tmp_path / "m/0/a").mkdir()
    (tmp_path / "m/0/model.onnx").rename(tmp_path / "m/0/a/b.onnx")
    (tmp_path / "m/c").mkdir()
    (tmp_path / "m/c/d.txt").write_bytes("\u00e9lan\r\ndog".encode("utf-16"))
    server = serve(tmp_path)
    wish = {"name": "y", "parameters": {"classification": 1, "binary_data": False}}
    answer = server.infer("m/versions/0", ONES, outputs=[wish]).json()
    assert answer["model_version"] == "0" and answer["outputs"][0]["data"] == [
        "5.000000:0:\u00e9lan"
    ]
    server.get("/v2/models/m/versions/00").error(404)


def test_warm_up_runs_before_the_model_is_ready(serve, tmp_path, device):
    table = {"t": np.float32([10, 20, 30])}
    lookup = make_model([node("Gather", "t x", "y")], {"x": (np.int64, ["n", 2])}, "y", table)
    sample = """max_batch_size: 4 model_warmup [{ name: "s" batch_size: 3 count: 2
        inputs { key: "x" value { data_type: TYPE_INT64 dims: [2] ? } } }]"""
    causes = {"wild": "index", "short": "needs 48 bytes", "absent": "No such file"}
    for name, row in {"good": [0, 2], "wild": [0, 9], "short": [0], "absent": None}.items():
        add_model(tmp_path, name, lookup, sample.replace("?", 'input_data_file: "row"'))
        if row is not None:
            (tmp_path / name / "warmup").mkdir()
            np.int64(row).tofile(tmp_path / name / "warmup" / "row")
    for name in ("zero_data", "random_data"):
        add_model(tmp_path, name, lookup, sample.replace("?", f"{name}: true"))
    server = serve(tmp_path, device=device)
    index = server.index()
    assert all(index[name]["state"] == "READY" for name in ("good", "zero_data", "random_data"))
    for name, cause in causes.items():
        assert "model_warmup 's'" in index[name]["reason"] and cause in index[name]["reason"]
    assert server.stats("good")["execution_count"] == 0 and "ignored" not in server.log()


def test_polling_follows_the_repository(serve, tmp_path):
    root, staged = tmp_path / "models", tmp_path / "staged"
    add_model(root, "m", scaling(2))
    server = serve(root, "--model-control-mode=poll", "--repository-poll-secs=0.05")
    add_model(staged, "m", scaling(3), version=2)
    (staged / "m/2").rename(root / "m/2")
    wait_until(lambda: factor_of(server, "m") == 3)
    add_model(root, "m", b"half written", version=3)
    wait_until(lambda: "failed to load" in server.log())
    assert factor_of(server, "m") == 3
    add_model(root, "new", scaling(4))
    wait_until(lambda: server.get("/v2/models/new/ready").status == 200)
    shutil.rmtree(root / "m")
    wait_until(lambda: server.get("/v2/models/m/ready").status != 200)
    assert factor_of(server, "new") == 4


def test_tritons_flags_are_named_when_ignored(serve, snug, tmp_path):
    add_model(tmp_path, "m", scaling())
    flags = "--strict-model-config=false --log-verbose 1 --disable-auto-complete-config"
    flags += " --backend-config=tensorrt,coalesce-request-input=true --grpc-use-ssl=false"
    server = serve(tmp_path, *flags.split(), "--exit-timeout-secs", 9, "--http-max-input-size=999")
    ignored = [line.split("--")[1] for line in server.log().splitlines()]
    assert ignored == [word[2:].split("=")[0] for word in flags.split() if word != "1"]
    assert "999 bytes" in server.post("/v2/models/m/infer", bytes(1000)).error(413)
    assert "unknown option" in snug.fails("serve", ".", "--verbosity=1", status=2)


@pytest.mark.parametrize("flag", ["--grpc-use-ssl=1", "--http-restricted-api=inference:k=v"])
def test_a_flag_that_guards_the_server_is_never_ignored(snug, flag):
    assert "would leave the server open" in snug.fails("serve", ".", flag, status=2)
