"""The backend inside a real Triton. Instances are KIND_GPU if $SNUG_DEVICES names only a GPU."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from net import TOLERANCES, assert_agrees, table
from program import DEVICE
from serving import counting, wait_until
from support import load, make_model, node, random, reference
from triton_server import RefusedError, Triton, install_backend

KIND = "KIND_GPU" if DEVICE.startswith("cuda") else "KIND_CPU"
SNUG = f'backend: "snug" instance_group {{ kind: {KIND} }} '
FLOATS = (np.float32, ["n", "width"])

NETWORK = make_model(
    [
        node("Conv", "x w", "c", pads=[1] * 4, name="first"),
        node("Relu", "c", "y"),
        node("ReduceMean", "y axes", "mean", keepdims=0),
    ],
    {"x": (np.float32, ["n", 3, "height", "width"])},
    "y mean",
    {"w": random(4, 3, 3, 3, seed=1), "axes": [1, 2, 3]},
)
NEGATE = make_model([node("Neg", "x", "y")], {"x": FLOATS}, "y")
LOOKUP = make_model(
    [node("Gather", "table x", "y")], {"x": (np.int64, ["n", 2])}, "y", {"table": random(9, seed=2)}
)


def port(kind, name, dims, dtype="FP32", more=""):
    return f'{kind} {{ name: "{name}" data_type: TYPE_{dtype} dims: {dims} {more} }} '


def parameter(key, text):
    return f'parameters {{ key: "{key}" value {{ string_value: "{text}" }} }} '


def waits_for(rows):
    """Triton holds requests back until it has this many rows."""
    return f"max_batch_size: {rows} dynamic_batching {{ max_queue_delay_microseconds: 60000000 }} "


def check(actual, model, inputs):
    expected = reference(model, inputs)
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_agrees(actual[name], array, TOLERANCES["fp32"], name)


def send_together(triton, name, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return [pool.submit(triton.infer, name, inputs) for inputs in requests]


def check_together(triton, name, model, requests):
    for answer, inputs in zip(send_together(triton, name, requests), requests, strict=True):
        check(answer.result(), model, inputs)


def counts(triton, name):
    """Successes, failures, rows and runs. A run is counted before its requests are answered."""
    statistics = triton.statistics(name)
    requests = [statistics["inference_stats"][key]["count"] for key in ("success", "fail")]
    return (*requests, statistics["inference_count"], statistics["execution_count"])


@pytest.fixture(scope="module")
def backends(tmp_path_factory):
    folder = install_backend(tmp_path_factory.mktemp("prefix"))
    (folder / "onnxruntime").symlink_to("snug")
    return folder


@pytest.fixture(scope="module")
def triton(tmp_path_factory, backends):
    settings = ["--backend-config=precision=fp32", "--backend-config=threads=1"]
    with Triton(tmp_path_factory.mktemp("triton"), backends, *settings) as server:
        yield server


@pytest.fixture
def name(request):
    """A model name that no other test uses."""
    return re.sub(r"\W", "_", request.node.name)


@pytest.fixture(params=["infer", "infer_grpc"])
def infer(request, triton):
    return getattr(triton, request.param)


def test_only_entry_points_are_exported(backends):
    command = ["nm", "--dynamic", "--defined-only", "--format=just-symbols", "libtriton_snug.so"]
    symbols = subprocess.check_output(command, cwd=backends / "snug", text=True).split()
    assert "TRITONBACKEND_ModelInstanceExecute" in symbols
    assert [symbol for symbol in symbols if not symbol.startswith("TRITONBACKEND_")] == []


def test_any_size_and_only_requested_outputs(triton, infer, name):
    triton.load(name, NETWORK, SNUG)
    for shape in [(1, 3, 5, 7), (4, 3, 1, 1), (2, 3, 301, 299)]:
        inputs = {"x": random(*shape)}
        answer = infer(name, inputs)
        answer["mean"] = answer["mean"].reshape(shape[0])
        check(answer, NETWORK, inputs)
    only = infer(name, inputs, ["mean"])
    assert list(only) == ["mean"]
    np.testing.assert_allclose(only["mean"][:, 0], answer["mean"], rtol=1e-5)


def test_an_input_in_many_pieces(triton, name):
    """Triton hands a chunked body over as it arrived."""
    triton.load(name, NEGATE, SNUG)
    inputs = {"x": random(2, 100_000)}
    check(triton.infer(name, inputs, chunk=10_001), NEGATE, inputs)


def test_configuration_is_completed(triton, name):
    triton.load(name, NETWORK, SNUG)
    config = triton.config(name)
    assert config["max_batch_size"] == 4
    assert "dynamic_batching" in config
    ports = [(p["name"], p["dims"], p.get("reshape")) for p in config["input"] + config["output"]]
    assert ports == [
        ("x", [3, -1, -1], None),
        ("y", [4, -1, -1], None),
        ("mean", [1], {"shape": []}),
    ]


def test_every_type_and_scalars(triton, name):
    kinds = ["bool", "float16", "float32", "float64"]
    kinds += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    inputs = {kind: random(3, dtype=kind) for kind in kinds} | {"scalar": random()}
    nodes = [node("Identity", key, f"{key}_out") for key in inputs]
    triton.load(name, make_model(nodes, inputs, [f"{key}_out" for key in inputs]), SNUG)
    inputs["scalar"] = inputs["scalar"].reshape(1)
    answer = triton.infer(name, inputs)
    for key, array in inputs.items():
        np.testing.assert_array_equal(answer[f"{key}_out"], array, strict=True)


def test_data_dependent_and_empty_tensors(triton, infer, name):
    model = make_model([node("NonZero", "x", "where")], {"x": FLOATS}, "where")
    triton.load(name, model, SNUG)
    assert triton.config(name)["max_batch_size"] == 0
    for x in [np.eye(3), np.zeros((2, 2)), np.ones((1, 5)), np.ones((2, 0))]:
        answer = infer(name, {"x": x.astype(np.float32)})
        np.testing.assert_array_equal(answer["where"], np.array(np.nonzero(x)), strict=True)


def test_requests_are_joined_where_shapes_agree(triton, name):
    ragged = port("input", "x", [-1], more="allow_ragged_batch: true") + port("output", "y", [-1])
    triton.load(name, NEGATE, SNUG + waits_for(9) + ragged)
    requests = [{"x": random(*shape)} for shape in [(1, 5), (2, 7), (3, 5), (1, 7), (2, 3)]]
    check_together(triton, name, NEGATE, requests)
    assert counts(triton, name) == (5, 0, 9, 3)
    assert triton.statistics(name)["inference_stats"]["compute_infer"]["ns"] > 0


def test_joined_requests_choose_their_own_outputs(triton, name):
    triton.load(name, NETWORK, SNUG + waits_for(2))
    first, second = {"x": random(1, 3, 4, 4)}, {"x": random(1, 3, 4, 4)}
    with ThreadPoolExecutor(2) as pool:
        means = pool.submit(triton.infer, name, first, ["mean"])
        maps = pool.submit(triton.infer, name, second, ["y"])
    assert (list(means.result()), list(maps.result())) == (["mean"], ["y"])
    assert_agrees(means.result()["mean"][0], reference(NETWORK, first)["mean"], 1e-5)
    assert_agrees(maps.result()["y"], reference(NETWORK, second)["y"], 1e-5)
    assert counts(triton, name) == (2, 0, 2, 1)


@table(
    "model, more",
    {
        "rows_mix": (make_model([node("Softmax", "x", "y", axis=0)], {"x": FLOATS}, "y"), ""),
        "deterministic": (NEGATE, parameter("deterministic", "true")),
    },
)
def test_requests_run_one_by_one(triton, name, model, more):
    triton.load(name, model, SNUG + waits_for(4) + more)
    check_together(triton, name, model, [{"x": random(2, 3)}, {"x": random(2, 3)}])
    assert counts(triton, name) == (2, 0, 4, 2)


def test_a_bad_request_fails_alone(triton, name):
    triton.load(name, LOOKUP, SNUG + waits_for(3))
    assert re.search(f"{name}: loaded .* can be joined", triton.log())
    requests = [{"x": np.array([pair])} for pair in [(0, 1), (2, 99), (8, -1)]]
    first, bad, last = send_together(triton, name, requests)
    check(first.result(), LOOKUP, requests[0])
    check(last.result(), LOOKUP, requests[2])
    with pytest.raises(RefusedError, match="(?i)index"):
        bad.result()
    assert counts(triton, name) == (2, 1, 2, 2)


def test_a_shape_that_only_the_model_refuses(triton, name):
    triton.load(name, LOOKUP, SNUG + port("input", "x", [-1, -1], "INT64"))
    with pytest.raises(RefusedError, match="'x'"):
        triton.infer(name, {"x": np.zeros((1, 3), np.int64)})
    inputs = {"x": np.ones((5, 2), np.int64)}
    check(triton.infer(name, inputs), LOOKUP, inputs)


def test_an_output_that_breaks_its_reshape(triton, name):
    output = port("output", "y", [6], more="reshape { shape: [2, 3] }")
    triton.load(name, NEGATE, SNUG + output)
    x = random(2, 3)
    np.testing.assert_array_equal(triton.infer(name, {"x": x})["y"], -x.ravel(), strict=True)
    with pytest.raises(RefusedError, match=r"'y' is \[2,4\], but its reshape expects \[2,3\]"):
        triton.infer(name, {"x": random(2, 4)})


def test_an_ensemble_passes_tensors_between_instances(triton, name):
    """On a GPU, the tensors between the steps lie in its memory, and are joined there."""
    step = f'backend: "snug" instance_group {{ kind: {KIND} count: 2 }} '
    triton.load(f"{name}_alone", NEGATE, step + "max_batch_size: 3 dynamic_batching {}")
    triton.load(f"{name}_joined", NEGATE, SNUG + waits_for(3))
    steps = [
        f'step {{ model_name: "{name}_{member}" model_version: 1 '
        f'input_map {{ key: "x" value: "t{i}" }} output_map {{ key: "y" value: "t{i + 1}" }} }}'
        for i, member in enumerate(["alone", "joined", "alone"])
    ]
    ports = port("input", "t0", [-1]) + port("output", "t3", [-1])
    schedule = f"ensemble_scheduling {{ {' '.join(steps)} }}"
    triton.load(name, None, f'platform: "ensemble" max_batch_size: 3 {ports} {schedule}')
    requests = [{"t0": random(rows, 1000)} for rows in (1, 2)]
    for answer, inputs in zip(send_together(triton, name, requests), requests, strict=True):
        np.testing.assert_array_equal(answer.result()["t3"], -inputs["t0"])


@table(
    "config",
    {
        "backend": 'backend: "onnxruntime" ' + parameter("intra_op_thread_count", "2"),
        "platform": 'platform: "onnxruntime_onnx" max_batch_size: 8 '
        + port("input", "x", [3])
        + port("output", "y", [3]),
        "windows": '# Größe\r\nbackend: "onnxruntime"\r\n',
        "absent": None,
    },
)
def test_an_onnx_runtime_repository_needs_no_edit(triton, name, config):
    triton.load(name, NEGATE, config)
    inputs = {"x": random(2, 3)}
    check(triton.infer(name, inputs), NEGATE, inputs)
    if config is not None and "intra_op" in config:
        assert f"{name}: ignoring the parameter 'intra_op_thread_count'" in triton.log()


def test_engine_files_and_reloading(triton, name, open_runtime, tmp_path):
    inputs = {"x": random(2, 3)}
    triton.load(name, NEGATE, SNUG)
    check(triton.infer(name, inputs), NEGATE, inputs)
    other = make_model([node("Abs", "x", "y")], {"x": FLOATS}, "y")
    load(open_runtime(DEVICE), other).save(tmp_path / "saved.snug")
    triton.load(name, (tmp_path / "saved.snug").read_bytes(), SNUG, "model.snug")
    check(triton.infer(name, inputs), other, inputs)


def test_any_byte_but_zero_is_true(triton, name):
    triton.load(name, make_model([node("Identity", "x", "y")], {"x": (bool, [4])}, "y"), SNUG)
    y = triton.infer(name, {"x": np.uint8([0, 1, 2, 255]).view(bool)})["y"]
    assert y.tobytes() == bytes([0, 1, 1, 1])


def test_a_folder_with_external_data(triton, name):
    folder = triton.repository / name / "1" / "lookup.onnx"
    folder.mkdir(parents=True)
    copy = onnx.load_from_string(LOOKUP.SerializeToString())
    onnx.save(copy, folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    triton.load(name, None, SNUG + 'default_model_filename: "lookup.onnx"')
    inputs = {"x": np.array([[3, 4]])}
    check(triton.infer(name, inputs), LOOKUP, inputs)


def test_a_model_chooses_its_precision(triton, name, open_runtime):
    more = parameter("precision", "bf16") + parameter("fp32_nodes", "first, y")
    triton.load(name, NETWORK, SNUG + more)
    in_use = load(open_runtime(DEVICE), NETWORK, "bf16").info.precision
    assert re.search(f"{name}: loaded .* in {in_use};", triton.log())


FIXED = make_model([node("Neg", "x", "y")], {"x": random(2, 3, seed=3)}, "y")
PAIR = make_model([node("Add", "x z", "y")], {"x": FLOATS, "z": FLOATS}, "y")


@table(
    "model, config, cause",
    {
        "name": (FIXED, port("output", "z", [2, 3]), "no output 'z'"),
        "type": (FIXED, port("input", "x", [2, 3], "INT8"), "TYPE_FP32 in the model but TYPE_INT8"),
        "size": (FIXED, port("input", "x", [2, 4]), "[2,3] in the model but [2,4]"),
        "rank": (FIXED, port("input", "x", [1] * 11), "more than 10 axes"),
        "batch": (FIXED, "max_batch_size: 2", "set max_batch_size to 0"),
        "lacking": (PAIR, port("input", "x", [-1, -1]), "lacks input 'z'"),
        "sequence": (NEGATE, "sequence_batching {}", "does not support sequence_batching"),
        "kind": (NEGATE, "instance_group { kind: KIND_MODEL }", "KIND_CPU or KIND_GPU"),
        "precision": (NEGATE, parameter("precision", "%s%n"), "'%s%n'"),
        "flag": (NEGATE, parameter("deterministic", "maybe"), "neither true nor false"),
        "count": (NEGATE, parameter("loop_limit", "1,000"), "not a whole number"),
        "node": (NEGATE, parameter("fp32_nodes", "y, nobody"), "'nobody'"),
        "outside": (NEGATE, 'default_model_filename: "../1/model.onnx"', "leaves the version's"),
        "no_file": (None, "", "model.onnx"),
        "garbage": (b"\xff" * 64, "", "model.onnx"),
    },
)
def test_a_bad_model_is_refused_with_its_cause(triton, name, model, config, cause):
    with pytest.raises(RefusedError, match=re.escape(cause)):
        triton.load(name, model, SNUG + config)


def test_models_share_one_budget(backends, tmp_path):
    """Under either backend name. Any one model's weights fit the budget, but not all of them."""
    budget = 14 << 20
    cache = tmp_path / "cache"
    settings = [f"--backend-config={text}" for text in ("budget=14MiB", f"cache-dir={cache}")]
    settings.append("--backend-config=precision=fp32")
    rows = {"x": (np.int64, ["n"])}
    tables = {f"m{i}": random(1536, 1024) for i in range(3)}
    grow = make_model(
        [
            node("Expand", "one x", "big"),
            node("CumSum", "big axis", "sums"),
            node("ReduceMax", "sums", "y"),
        ],
        {"x": (np.int64, [1])},
        "y",
        {"one": np.float32(1), "axis": 0},
    )
    with Triton(tmp_path, backends, *settings) as triton:
        for name, weights in tables.items():
            model = make_model([node("Gather", "w x", "y")], rows, "y", {"w": weights})
            triton.load(name, model, SNUG.replace("snug", "onnxruntime") if name == "m1" else SNUG)
        triton.load("grow", grow, SNUG)
        with pytest.raises(RefusedError, match="budget"):
            triton.infer("grow", {"x": np.array([budget])})
        for name, weights in [*tables.items()] * 2:
            np.testing.assert_array_equal(
                triton.infer(name, {"x": np.array([[7]])})["y"], weights[[7]]
            )
    log = triton.log()
    (peak,) = re.findall(r"its peak was (\d+) bytes", log)
    assert 6 << 20 <= int(peak) <= budget
    assert re.search(r"m1: unloading after 2 runs and [1-9]\d* evictions", log)
    assert any(path.is_file() for path in cache.rglob("*"))


def test_bad_settings_are_named(backends, tmp_path):
    settings = ["--backend-config=snug,budget=plenty", "--backend-config=onnxruntime,budgt=1GiB"]
    with Triton(tmp_path, backends, *settings) as triton:
        with pytest.raises(RefusedError, match=r"budget: .*plenty"):
            triton.load("first", NEGATE, SNUG)
        triton.load("second", NEGATE, 'backend: "onnxruntime"')
    assert "ignoring the backend setting 'budgt'" in triton.log()


def test_two_names_cannot_have_two_budgets(backends, tmp_path):
    with Triton(tmp_path, backends, "--backend-config=snug,budget=1GiB") as triton:
        triton.load("first", NEGATE, SNUG)
        with pytest.raises(RefusedError, match="settings differ"):
            triton.load("second", NEGATE, 'backend: "onnxruntime"')


def test_a_cancelled_request_stops_running(triton, name):
    from grpc_client import connect, refusal, tensors

    priority = "optimization { priority: PRIORITY_MAX }"
    triton.load(name, counting(), SNUG + priority + parameter("loop_limit", str(10**9)))
    endless = tensors(x=np.float32([0]), count=np.int64([10**9]))
    with connect(f"127.0.0.1:{triton.grpc_port}") as client:
        assert refusal(client.infer, name, endless, client_timeout=0.3)[0] == "DEADLINE_EXCEEDED"
    wait_until(lambda: counts(triton, name)[1] == 1)
    assert triton.infer(name, {"x": np.float32([0]), "count": np.int64([3])})["y"] == 3
