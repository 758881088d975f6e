"""The execution provider inside the installed ONNX Runtime. Its profiler says who ran each node."""

import gc
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import snugrt
from support import assert_outputs_close, make_graph, make_model, node, random, reference

SNUG = "Snug"


@pytest.fixture(autouse=True)
def provider():
    try:
        snugrt.onnxruntime.library_path()
    except snugrt.Error as error:
        pytest.skip(str(error))
    yield
    gc.collect()  # a runtime's options last until its last session has gone


@pytest.fixture
def cpu(cpu_runtime):
    return {"device": "cpu"}


def open_session(model, options=None, **settings):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else model
    return snugrt.onnxruntime.session(source, options, **{"precision": "fp32", **settings})


def run(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, inputs), strict=True))


@pytest.fixture
def check(device, tmp_path):
    """Compares with plain ONNX Runtime. Gives what ran the first request: SNUG or an operator."""

    def compare(model, *requests):
        options = onnxruntime.SessionOptions()
        options.enable_profiling = True
        options.profile_file_prefix = str(tmp_path / "profile")
        session = open_session(model, options, device=device)
        assert_outputs_close(run(session, requests[0]), reference(model, requests[0]))
        events = json.loads(Path(session.end_profiling()).read_text())
        for inputs in requests[1:]:
            assert_outputs_close(run(session, inputs), reference(model, inputs))
        ran = [event["args"] for event in events if "provider" in event.get("args", {})]
        return [SNUG if SNUG in args["provider"] else args["op_name"] for args in ran]

    return compare


def convnet():
    nodes = [
        node("Conv", "x w b", "c", pads=[1, 1, 1, 1]),
        node("LeakyRelu", "c", "r", alpha=0.3),
        node("Resize", ["r", "", "scales"], "u", mode="linear"),
        node("GlobalAveragePool", "u", "y"),
    ]
    constants = {"w": random(8, 3, 3, 3), "b": random(8), "scales": np.float32([1, 1, 2, 2])}
    return make_model(nodes, {"x": (np.float32, ["n", 3, "h", "w"])}, ["y", "c"], constants)


def with_contrib(model):
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model


def foreign(source, result):
    return node("QuickGelu", source, result, domain="com.microsoft")


def logged(source, **settings):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 1
    return open_session(source, options, **settings)


def origins(log):
    return sorted(re.findall(r"Snug: engine (\w+)", log))


def test_a_supported_model_is_one_node_at_any_size(check):
    requests = [{"x": random(*shape)} for shape in [(1, 3, 8, 8), (3, 3, 5, 11)]]
    assert check(convnet(), *requests) == [SNUG]


def test_a_path_around_a_foreign_node_makes_no_cycle(check):
    nodes = [
        node("Sin", "x", "a"),
        foreign("a", "b"),
        node("Add", "a b", "c"),
        node("Cos", "a", "d"),
        foreign("c", "e"),
        node("Sum", "a d e", "y"),
    ]
    inputs = {"x": random(4, 5)}
    model = with_contrib(make_model(nodes, inputs, ["y", "d"], dynamic=True))
    assert check(model, inputs, {"x": random(2, 9)}) == [SNUG, "QuickGelu"] * 2 + [SNUG]


@pytest.mark.parametrize("seed", range(4))
def test_tangled_graphs(check, seed):
    generator = np.random.default_rng(seed)
    names, nodes = ["x"], []
    for index in range(24):
        first, second = map(str, generator.choice(names[-6:], 2))
        name = f"v{index}"
        nodes.append(foreign(first, name) if index % 4 == 2 else node("Sub", [first, second], name))
        names.append(name)
    nodes.append(node("Concat", names, "y", axis=0))
    inputs = {"x": random(7)}
    assert set(check(with_contrib(make_model(nodes, inputs, ["y"])), inputs)) == {SNUG, "QuickGelu"}


def test_strings_are_left(check):
    nodes = [node("Cast", "x", "number", to=TensorProto.FLOAT), node("Neg", "number", "y")]
    model = make_model(nodes, {"x": (np.dtype(object), [2])}, ["y"])
    assert check(model, {"x": np.array(["1.5", "-2"], object)}) == ["Cast", SNUG]


def test_a_sequence_stays_inside_or_outside(check, device):
    nodes = [
        node("Sin", "x", "a"),
        node("SequenceConstruct", "a x", "list"),
        node("ConcatFromSequence", "list", "joined", axis=0),
        foreign("joined", "y"),
    ]
    inputs = {"x": random(3)}
    assert check(with_contrib(make_model(nodes, inputs, ["y"])), inputs) == [SNUG, "QuickGelu"]

    session = open_session(make_model(nodes[:2], inputs, ["list"]), device=device)
    np.testing.assert_allclose(
        run(session, inputs)["list"], [np.sin(inputs["x"]), inputs["x"]], 1e-5
    )


def test_attributes_of_every_kind(check):
    fill = numpy_helper.from_array(np.float32([2.5]))
    activations = {"activations": ["Affine", "ScaledTanh"], "activation_alpha": [0.2, 0.7]}
    activations["activation_beta"] = [0.1, 0.9]
    nodes = [
        node("RNN", "x w r", ["", "h"], hidden_size=4, direction="bidirectional", **activations),
        node("Shape", "h", "shape"),
        node("ConstantOfShape", "shape", "filled", value=fill),
        node("Mul", "h filled", "scaled"),
        node("Softmax", "scaled", "y", axis=-2),
    ]
    constants = {"w": random(2, 4, 3), "r": random(2, 4, 4)}
    model = make_model(nodes, {"x": (np.float32, [5, "n", 3])}, ["y"], constants)
    assert check(model, {"x": random(5, 2, 3)}) == [SNUG]


def test_sizes_that_depend_on_data(check):
    model = make_model([node("NonZero", "x", "y")], {"x": (np.float32, ["n"])}, ["y"])
    requests = [{"x": np.float32(values)} for values in ([0, 1, 2], [0, 0], [])]
    assert check(model, *requests) == [SNUG]


def test_an_unknown_rank_is_no_scalar(check):
    model = make_model([node("Neg", "x", "y")], {"x": (np.float32, None)}, ["y"])
    assert check(model, {"x": random(2, 3)}, {"x": np.array(1, np.float32)}) == [SNUG]


def branching(then_node):
    nodes = [
        node("Sin", "x", "a"),
        node(
            "If",
            "flag",
            "y",
            then_branch=make_graph([then_node], {}, ["t"]),
            else_branch=make_graph(
                [node("Sum", "a inner outer", "e")], {}, ["e"], {"inner": random(200)}
            ),
        ),
    ]
    requests = [{"x": random(200), "flag": np.array(flag)} for flag in (True, False)]
    return with_contrib(make_model(nodes, requests[0], ["y"], {"outer": random(200)})), *requests


def test_branches_read_from_around_them(check):
    assert check(*branching(node("Cos", "a", "t"))) == [SNUG]


def test_a_branch_with_a_foreign_node_is_left(check):
    assert sorted(check(*branching(foreign("a", "t")))) == ["If", "QuickGelu", SNUG]


def test_an_input_that_only_a_branch_reads(check):
    model, *requests = branching(node("Add", "a hidden", "t"))
    model.graph.input.append(helper.make_tensor_value_info("hidden", TensorProto.FLOAT, [200]))
    ran = check(model, *[{**inputs, "hidden": random(200)} for inputs in requests])
    is_passed = int(onnxruntime.__version__.split(".")[1]) >= 27
    assert sorted(ran) == ([SNUG] if is_passed else ["Add", "If", SNUG])


def test_a_loop_is_claimed_whole(check):
    ports = {"i": (np.int64, []), "go": (np.bool_, []), "v": (np.float32, [3])}
    steps = [node("Identity", "go", "again"), node("Sin", "v", "next")]
    loop = node("Loop", ["n", "", "x"], "y", body=make_graph(steps, ports, ["again", "next"]))
    inputs = {"n": np.array(3), "x": random(3)}
    assert check(make_model([loop], inputs, ["y"]), inputs) == [SNUG]


def test_a_scan_agrees(check):
    ports = {"sum": (np.float32, [3]), "row": (np.float32, [3])}
    body = make_graph([node("Add", "sum row", "next")], ports, ["next"])
    nodes = [node("Sin", "x", "a"), node("Scan", "start a", "y", body=body, num_scan_inputs=1)]
    inputs = {"start": random(3), "x": random(4, 3)}
    assert SNUG in check(make_model(nodes, inputs, ["y"]), inputs)


def test_functions_are_claimed_once_inlined(check):
    steps = [node("Sin", "p", "q"), foreign("q", "r"), node("Cos", "r", "s")]
    opsets = with_contrib(make_model([], {}, [])).opset_import
    function = helper.make_function("local", "Wave", ["p"], ["s"], steps, opsets)
    nodes = [node("Neg", "x", "a"), node("Wave", "a", "y", domain="local")]
    inputs = {"x": random(5)}
    model = with_contrib(make_model(nodes, inputs, ["y"], functions=[function]))
    assert check(model, inputs) == [SNUG, "QuickGelu", SNUG]


def test_an_initialiser_may_be_overridden(check):
    inputs = {"x": random(3), "w": random(3)}
    model = make_model([node("Mul", "x w", "y")], inputs, ["y"], {"w": random(3)})
    assert check(model, inputs, {"x": random(3)}) == [SNUG]


def test_external_data(check, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(convnet(), path, save_as_external_data=True, size_threshold=100)
    assert check(path, {"x": random(1, 3, 6, 6)}) == [SNUG]


def test_runs_overlap_on_one_session(device):
    model = convnet()
    session = open_session(model, device=device)
    requests = [{"x": random(1 + index % 3, 3, 9, 9)} for index in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(lambda inputs: run(session, inputs), requests * 4))
    for outputs, expected in zip(results, [reference(model, r) for r in requests] * 4, strict=True):
        assert_outputs_close(outputs, expected)


def test_sixteen_threads_cause_one_build(device, tmp_path, capfd):
    model = convnet()
    start = threading.Barrier(16)

    def create(_):
        start.wait()
        return logged(model, device=device, cache_dir=tmp_path)

    with ThreadPoolExecutor(16) as threads:
        sessions = list(threads.map(create, range(16)))
    assert origins(capfd.readouterr().err) == ["built"] + ["shared"] * 15
    assert [entry.kind for entry in snugrt.cache_entries(tmp_path)].count("engine") == 1

    del sessions[:-1]
    inputs = {"x": random(1, 3, 4, 4)}
    assert_outputs_close(run(sessions[0], inputs), reference(model, inputs))


def test_other_weights_get_another_engine(cpu, tmp_path, capfd):
    sessions = [logged(convnet(), cache_dir=tmp_path, **cpu) for _ in range(2)]
    assert origins(capfd.readouterr().err) == ["built"] * len(sessions)


def test_another_process_finds_the_engine_in_the_cache(cpu, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(convnet(), path)
    open_session(path, cache_dir=tmp_path / "cache", **cpu)
    program = """
import sys, onnxruntime, snugrt
onnxruntime.register_execution_provider_library("snug", snugrt.onnxruntime.library_path())
devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == "SnugExecutionProvider"]
options = onnxruntime.SessionOptions()
options.log_severity_level = 1
options.add_provider_for_devices(devices, {"device": "cpu", "precision": "fp32"})
onnxruntime.InferenceSession(sys.argv[1], options)
onnxruntime.unregister_execution_provider_library("snug")
"""
    environment = {**os.environ, "SNUG_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-c", program, path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert origins(done.stderr) == ["cached"]


def test_sessions_share_one_budget(cpu):
    model = convnet()
    first = open_session(model, budget="32MiB", **cpu)
    second = open_session(model, **cpu)
    with pytest.raises(Fail, match="Snug: .*budget"):
        second.run(None, {"x": np.zeros((1, 3, 1, 1 << 20), np.float32)})  # one row is not tiled
    inputs = {"x": random(1, 3, 4, 4)}
    for session in (first, second):
        assert_outputs_close(run(session, inputs), reference(model, inputs))
    with pytest.raises(Exception, match="budget differs from that of the sessions already on cpu"):
        open_session(model, budget="1GiB", **cpu)


def test_an_impossible_input_names_its_node(cpu):
    nodes = [node("Add", "a b", "y", name="uneven")]
    session = open_session(
        make_model(nodes, {"a": random(2), "b": random(2)}, ["y"], dynamic=True), **cpu
    )
    with pytest.raises(InvalidArgument, match="Snug: .*uneven"):
        session.run(None, {"a": random(2), "b": random(3)})


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"device": "tpu"}, "unknown device 'tpu'"),
        ({"precision": "fp4"}, "option precision: .*fp4"),
        ({"budget": "lots"}, "option budget: .*lots"),
        ({"threads": "-1"}, "option threads: '-1'"),
        ({"threads": "2%s"}, "option threads: '2%s'"),
        ({"colour": "red"}, "unknown option 'colour'"),
    ],
)
def test_bad_options(setting, message):
    with pytest.raises(Exception, match=message):
        open_session(convnet(), **setting)


def test_a_missing_library_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(snugrt.onnxruntime, "__file__", str(tmp_path / "onnxruntime.py"))
    with pytest.raises(snugrt.Error, match="scripts/setup.sh onnxruntime"):
        snugrt.onnxruntime.library_path()


@pytest.mark.parametrize("hint", [[1, 4], ["side", "side"]])
def test_stale_value_info_is_no_requirement(check, hint):
    """The contrib operator stays with ONNX Runtime, so its result is an input of Snug's piece."""
    nodes = [node("Gelu", "x", "between", domain="com.microsoft"), node("Neg", "between", "y")]
    model = make_model(nodes, {"x": (np.float32, [None, None])}, "y")
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    model.graph.value_info.append(helper.make_tensor_value_info("between", TensorProto.FLOAT, hint))
    assert check(model, {"x": random(2, 3)}, {"x": random(5, 7)}) == ["Gelu", SNUG]


def test_the_librarys_warnings_reach_the_log(cpu, tmp_path, capfd):
    (tmp_path / "file").touch()
    open_session(convnet(), cache_dir=str(tmp_path / "file" / "cache"), **cpu)
    assert re.search(r"\[W:onnxruntime.*Snug: .*cache", capfd.readouterr().err)
