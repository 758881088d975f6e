"""The server's start, its repository's layouts and configs, and loading and unloading."""

import json
import re
import shutil

import numpy as np
import onnx
import pytest

from program import snug as snug
from serving import add_model, scaling
from serving import serve as serve
from support import make_model, node

ONES = {"x": np.ones((1, 4), np.float32)}
CONFIG = """# A model.
platform: "onnxruntime_onnx"
max_batch_size: 8  # rows
input [
  {
    name: "x"
    data_type: TYPE_FP32
    dims: [ 4 ]
  }
]
output [ { name: "y" data_type: TYPE_FP32 dims: [ -1 ] } ]
dynamic_batching { preferred_batch_size: [ 2, 4 ] }
instance_group [ { count: 2 kind: KIND_CPU } ]
"""


def factor_of(server, model):
    return server.infer(model, ONES).arrays()["y"][0, 0]


def control(server, name, action, body=None):
    return server.post(f"/v2/repository/models/{name}/{action}", body)


def load_with(server, name, config):
    return control(server, name, "load", {"parameters": {"config": config}})


def test_spellings_of_one_config(serve, tmp_path, cpu_runtime):
    spellings = [
        CONFIG,
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("\n", "\r"),
        "\ufeff" + CONFIG.replace(" ", "\t").rstrip(),
        CONFIG.replace("\n", ' # {"é\n').replace("  ", "\u00a0"),
        CONFIG.replace("{", "<").replace("}", ">").replace('"', "'").replace("input", "input:"),
        CONFIG.replace('"x"', r'"" "\x78";').replace('"y"', r'"\171",').replace("8 ", "0x8 "),
        CONFIG.replace("[ 2, 4 ]", "2 preferred_batch_size: 4").replace('"x"', r'"\u0078"'),
    ]
    for index, text in enumerate(spellings):
        add_model(tmp_path, f"m{index}", scaling(), text)
    server = serve(tmp_path)
    configs = {
        re.sub(rb'"m\d', b'"m', server.get(f"/v2/models/m{index}/config").body)
        for index in range(len(spellings))
    }
    (config,) = map(json.loads, configs)
    assert config["max_batch_size"] == 8 and config["input"][0]["dims"] == [4]
    assert config["dynamic_batching"]["preferred_batch_size"] == [2, 4]
    assert config["instance_group"] == [{"name": "m_0", "kind": "KIND_CPU", "count": 2, "gpus": []}]
    assert server.log() == ""


BAD_CONFIGS = {
    "\r\n\r\nmax_batch_size 8": "line 3: expected ':' or '{'",
    "\ninput {\nname: 'x'": "line 2: 'input' lacks its closing }",
    'name: "open\n"': "line 1: a string lacks its closing",
    r'name: "\q"': "invalid escape",
    r'name: "\0"': "zero byte",
    "a {" * 10000: "nested more than 32 deep",
    "#" * (2 << 20): "more than 1048576 bytes",
    CONFIG.encode("utf-16"): "UTF-16",
    "max_batch_size: -1": "max_batch_size is '-1': expected a whole number",
    "max_batch_size: 1\nmax_batch_size: 2": "line 2: max_batch_size is given more than once",
    "dynamic_batching: true": "expected { ... }",
    'name: "other"': "names it 'other'",
    'platform: "pytorch_libtorch"': "platform is 'pytorch_libtorch'",
    "sequence_batching {}": "sequence_batching is not supported",
    'input {name: "z"}': "an input 'z', but the model does not",
    'input {name: "x" data_type: TYPE_INT32}': "TYPE_INT32, but the model has TYPE_FP32",
    'input {name: "x" data_type: TYPE_STRING}': "expected a numeric type",
    'input {name: "x" dims: [-1, 5]}': "shape [-1,5], but the model has [-1,4]",
    'max_batch_size: 2 output {name: "y" dims: [-1, 4]}': "[-1,-1,4] with the batch axis",
    'input {name: "x" dims: [3] reshape {shape: [1, 4]}}': "differ in size",
    'output {name: "y" label_filename: "no.txt"}': "label file 'no.txt': No such file",
    'output {name: "y" label_filename: "../good/1/model.onnx"}': "without a folder",
    'default_model_filename: "../../good/1/model.onnx"': "without a folder",
    'default_model_filename: "net.onnx"': "there is no file 1/net.onnx",
    "version_policy {specific {versions: 2}}": "version 2, which has no folder",
    'parameters {key: "precision" value {string_value: "int4"}}': "unknown precision 'int4'",
}


def test_broken_models_say_why_and_stop_no_other(serve, tmp_path):
    causes = {"junk": "version 1: ", "empty": "no version", "fixed": "no first axis that varies"}
    for index, (config, cause) in enumerate(BAD_CONFIGS.items()):
        add_model(tmp_path, f"m{index}", scaling(shape=["n", 4]), config)
        causes[f"m{index}"] = cause
    add_model(tmp_path, "junk", b"not a model")
    add_model(tmp_path, "fixed", scaling(shape=[1, 4]), "max_batch_size: 4")
    (tmp_path / "empty").mkdir()
    add_model(tmp_path, "good", scaling())
    server = serve(tmp_path)
    index = server.index()
    for name, cause in causes.items():
        assert index[name]["state"] == "UNAVAILABLE" and cause in index[name]["reason"]
        assert cause in server.infer(name, ONES).error()
        assert f"model '{name}' failed to load: {index[name]['reason']}" in server.log()
    assert factor_of(server, "good") == 2 and server.get("/v2/health/ready").status == 200
    assert [row["name"] for row in server.post("/v2/repository/index", {"ready": True}).json()] == [
        "good"
    ]


def test_ignored_fields_are_named(serve, tmp_path):
    config = """optimization { graph { level: 1 } }
        dynamic_batching { priority_levels: 2 }
        parameters { key: "threads" value { string_value: "2" } }"""
    add_model(tmp_path, "m", scaling(), config)
    ignored = "ignored: optimization (line 1), priority_levels (line 2), threads (line 3)\n"
    assert serve(tmp_path).log().endswith(ignored)


def test_version_policies(serve, tmp_path):
    policies = {
        "": ["10"],
        "latest {num_versions: 2}": ["2", "10"],
        "all {}": ["1", "2", "10"],
        "specific: {versions: [2, 1]}": ["1", "2"],
    }
    for index, policy in enumerate(policies):
        for version in ("1", "2", "10", "011", "12a"):
            model = scaling(int(version.rstrip("a")))
            add_model(tmp_path, f"m{index}", model, f"version_policy {{{policy}}}", version)
    server = serve(tmp_path)
    for index, versions in enumerate(policies.values()):
        assert server.get(f"/v2/models/m{index}").json()["versions"] == versions
        assert factor_of(server, f"m{index}") == int(versions[-1])
        assert factor_of(server, f"m{index}/versions/{versions[0]}") == int(versions[0])


def test_plain_folder(serve, snug, tmp_path):
    for name, factor in {"a.onnx": 3, "b.v2.ONNX": 4, "twin.onnx": 5, ".hidden.onnx": 6}.items():
        (tmp_path / name).write_bytes(scaling(factor).SerializeToString())
    snug("build", "a.onnx", "-o", "built.snug")
    shutil.copy(tmp_path / "built.snug", tmp_path / "twin.snug")
    (tmp_path / "notes.txt").write_text("not a model")
    server = serve(tmp_path)
    assert list(server.index()) == ["a", "b.v2", "built", "twin"]
    assert [factor_of(server, name) for name in ("a", "b.v2", "built")] == [3, 4, 3]
    assert "both twin.onnx and twin.snug" in server.index()["twin"]["reason"]


def test_load_and_unload(serve, tmp_path):
    root = tmp_path / "repository"
    add_model(root, "a", scaling(2))
    add_model(root, "b", scaling(3))
    server = serve(root, "--model-control-mode=explicit", "--load-model=a")
    assert [row["state"] for row in server.index().values()] == ["READY", "UNAVAILABLE"]
    add_model(root, "c", scaling(4))
    assert control(server, "c", "load").status == 200 and factor_of(server, "c") == 4

    add_model(root, "c", b"half written")
    assert "model 'c' failed to load" in control(server, "c", "load").error()
    assert factor_of(server, "c") == 4 and server.stats("c")["inference_count"] == 2
    assert (
        control(server, "c", "unload", {"parameters": {"unload_dependents": False}}).status == 200
    )
    assert "not ready: unloaded" in server.infer("c", ONES).error()
    shutil.rmtree(root / "c")
    assert list(server.index()) == ["a", "b"]

    config = {"max_batch_size": 5, "input": [{"name": "x", "dims": ["4"]}]}
    assert load_with(server, "b", json.dumps(config)).status == 200
    served = server.get("/v2/models/b/config").json()
    assert served["max_batch_size"] == 5
    assert load_with(server, "b", json.dumps(served)).status == 200
    assert server.get("/v2/models/b/config").json() == served

    camel = {"maxBatchSize": 6, "dynamicBatching": {"preferredBatchSize": [3]}}
    assert load_with(server, "b", json.dumps(camel)).status == 200
    served = server.get("/v2/models/b/config").json()
    assert (served["max_batch_size"], served["dynamic_batching"]["preferred_batch_size"]) == (
        6,
        [3],
    )
    assert "not supported" in load_with(server, "b", '{"sequenceBatching": {}}').error()
    control(server, "c", "load").error(404)
    assert control(server, "never", "unload").status == 200 and "never" not in server.index()


def test_a_client_names_no_file_outside_a_model(serve, tmp_path):
    root = tmp_path / "repository"
    add_model(root, "a", scaling(2))
    add_model(tmp_path, "outside", scaling(3))
    server = serve(root, "--allow-load")
    for name in ("..", ".", "..%2Foutside", "../outside", "%2E%2E%252Foutside", "a%2F..", "a%00"):
        control(server, name, "load").error(404)
    server.get("/v2/models/a/versions/..%2F..%2Foutside%2F1").error(404)
    path = "../../../outside/1/model.onnx"
    names = {
        path: "without a folder",
        path.replace("/", r"\u002f"): "without a folder",
        path.replace("/", r"\057"): "without a folder",
        str(tmp_path / "outside/1/model.onnx"): "without a folder",
        '." ".': "without a folder",
        r"..\u0000x": "zero byte",
        path.replace("/", "%2F"): "%2F",
    }
    for name, cause in names.items():
        for config in ('default_model_filename: "?"', 'output {name: "y" label_filename: "?"}'):
            assert cause in load_with(server, "a", config.replace("?", name)).error()
    files = {"parameters": {"file:1/model.onnx": ""}}
    assert "cannot bring files" in control(server, "a", "load", files).error()
    assert factor_of(server, "a") == 2


def test_a_web_page_needs_a_token_to_load_or_unload(serve, tmp_path):
    add_model(tmp_path, "m", scaling())
    server = serve(tmp_path, "--allow-load")
    guarded = serve(tmp_path, "--allow-load", env={"SNUG_TOKEN": "sesame"})
    for action in ("load", "unload"):
        path, page = f"/v2/repository/models/m/{action}", {"Origin": "null"}
        assert "Origin" in server.post(path, None, page).error(403)
        assert guarded.post(path, None, {**page, "Authorization": "Bearer sesame"}).status == 200
    assert factor_of(server, "m") == 2


def test_devices_and_precision_per_model(serve, tmp_path, open_runtime):
    open_runtime("cpu"), open_runtime("test")
    weights = {"w": np.full((4, 4), 0.5, np.float32)}
    model = make_model([node("MatMul", "x w", "y")], {"x": (np.float32, ["n", 4])}, "y", weights)
    half = 'parameters {key: "precision" value {string_value: "fp16"}}'
    add_model(tmp_path, "both", model)
    add_model(tmp_path, "gpu", model, "instance_group {kind: KIND_GPU gpus: 0}" + half)
    add_model(tmp_path, "cpu", model, "instance_group {kind: KIND_CPU}")
    add_model(tmp_path, "far", model, "instance_group {gpus: 3}")

    def placements(server):
        pattern = r'snug_model_weights_bytes{model="(\w+)",version="1",device="(\w+)"} [1-9]'
        return set(re.findall(pattern, server.get("/metrics").body.decode()))

    server = serve(tmp_path, "--precision", "fp32", device="test,cpu")
    assert placements(server) == {
        ("both", "test"),
        ("both", "cpu"),
        ("gpu", "test"),
        ("cpu", "cpu"),
    }
    assert "GPU 3, which --device leaves out" in server.index()["far"]["reason"]
    for name, precision in {"gpu": "fp16", "both": "fp32"}.items():
        parameters = server.get(f"/v2/models/{name}/config").json()["parameters"]
        assert parameters == {"precision": {"string_value": precision}}
    for _ in range(2):
        assert factor_of(server, "both") == 2
    scratch = 'snug_model_scratch_peak_bytes{model="both",version="1",device="test"}'
    assert server.metrics()[scratch] > 0
    assert placements(serve(tmp_path, device="test")) == {
        ("both", "test"),
        ("gpu", "test"),
        ("cpu", "cpu"),
    }
    server = serve(tmp_path, device="cpu")
    assert factor_of(server, "far") == 2
    assert "model 'far' asks for a GPU, but runs on the CPU" in server.log()


def test_every_gpu_and_its_metrics(serve, tmp_path, cuda_runtime):
    add_model(tmp_path, "m", scaling())
    server = serve(tmp_path, device="all")
    assert " on cuda:0" in server.line and factor_of(server, "m") == 2
    pattern = r'nv_gpu_(\w+){gpu_uuid="GPU-[-0-9a-f]{36}"} (\S+)'
    readings = {n: float(v) for n, v in re.findall(pattern, server.get("/metrics").body.decode())}
    assert 0 < readings["memory_used_bytes"] < readings["memory_total_bytes"]
    assert 0 <= readings["utilization"] <= 1 and readings["power_usage"] > 0


@pytest.mark.parametrize("from_file", [False, True])
def test_token_guards_all_but_health(serve, tmp_path, from_file):
    add_model(tmp_path, "m", scaling())
    (tmp_path / "token").write_bytes("\ufeffsesame\r\n".encode())
    flags = ["--token-file", tmp_path / "token"] * from_file
    token = "overruled" if from_file else "sesame"
    server = serve(tmp_path, "--metrics-port", 0, *flags, env={"SNUG_TOKEN": token})
    assert server.get("/v2/health/live").status == server.get("/v2/health/ready").status == 200
    right = {"Authorization": "bearer sesame"}
    for path in ("/v2", "/v2/models/m/ready", "/metrics"):
        assert server.get(path, right).status == 200
        for wrong in ("", "Bearer", "Bearer sesam", "Bearer sesamesesame", "Basic sesame"):
            assert "token" in server.get(path, {"Authorization": wrong}).error(401)
    server.get("/nothing").error(401)
    server.infer("m", {"x": np.ones((1000, 1000), np.float32)}).error(401)
    port = int(re.search(r":(\d+)/metrics", server.line)[1])
    assert b"nv_inference_count" in server.call("GET", "/metrics", None, right, port).body
    server.call("GET", "/metrics", port=port).error(401)
    server.call("GET", "/v2", None, right, port).error(404)


def test_failures_to_start(serve, snug, tmp_path):
    assert "has no models" in snug.fails("serve", ".", "--port", 0)
    onnx.save(scaling(), tmp_path / "m.onnx")
    snug.write("blank", b"\n")
    causes = {
        "": (2, "expected one repository"),
        ". --port 65536": (2, "a port from 0 to 65535"),
        ". --device tpu": (2, "unknown device 'tpu'"),
        ". --device test,test": (2, "listed twice"),
        ". --model-control-mode never": (2, "expected none|explicit"),
        "nowhere": (1, "cannot read the folder nowhere"),
        ". --load-model n": (1, "unknown model 'n'"),
        ". --token-file blank": (1, "'blank': it is empty"),
        f". --port {serve(tmp_path).port}": (1, "Address already in use"),
    }
    for line, (status, cause) in causes.items():
        assert cause in snug.fails("serve", "--port", 0, *line.split(), status=status)
