"""Custom operators: the example on each device, and the corners of the interface."""

import numpy as np
import pytest

import snugrt
from custom_operators import ROWS, average, averaged, compile_awkward, tally
from custom_operators import example_library as example_library
from support import (
    assert_close,
    assert_refused,
    ints,
    load,
    make_model,
    node,
    random,
    torch_on_gpu,
)

f32 = np.float32


@pytest.fixture(scope="module")
def example(example_library):
    snugrt.load_operators(example_library)


def test_any_size_and_every_replay_get_their_own_answer(runtime, example):
    nodes = [node("Softmax", "x", "a"), node("Softmax", "a", "b", axis=0), node("Log", "b", "c")]
    after = [node("Softmax", "d", "e"), node("Softmax", "e", "f", axis=0), node("Log", "f", "y")]
    engine = load(runtime, make_model([*nodes, average("c", "d", window=3), *after], ROWS, "y"))
    first = load(runtime, make_model(nodes, ROWS, "c"))
    last = load(runtime, make_model(after, {"d": ROWS["x"]}, "y"))
    for shape in [(2, 3), (300, 7), (0, 5), *[(4, 90)] * 40]:
        x = 5 * random(*shape)
        expected = last.run({"d": averaged(first.run({"x": x})["c"], 3)})["y"]
        assert_close(engine.run({"x": x})["y"], expected, tolerance=5e-6)
        engine.wait_tuned()
    assert runtime.device.is_host or engine.stats().replays > 0


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_between_layers_it_keeps_its_types_and_gets_dense_tensors(runtime, example, precision):
    nodes = [
        node("Conv", "x w", "a"),
        node("Transpose", "a", "b", perm=[0, 1, 3, 2]),
        average("b", "c"),
        node("Conv", "c w", "y"),
    ]
    w, x = random(8, 8, 1, 1), random(2, 8, 6, 5)
    engine = load(runtime, make_model(nodes, {"x": x}, "y", {"w": w}, dynamic=True), precision)
    inner = averaged(np.einsum("oi,nihw->nowh", w[..., 0, 0], x), 2)
    expected = np.einsum("oi,nihw->nohw", w[..., 0, 0], inner)
    assert_close(engine.run({"x": x})["y"], expected, precision)


def test_the_workspace_is_scratch_and_a_batch_splits_to_fit(device, example):
    engine = load(snugrt.Runtime(device, budget="12MiB"), make_model([average()], ROWS, "y"))
    x = random(2048, 1023)
    assert engine.outputs[0].shape[0] == "n"
    assert engine.memory_for({"x": x.shape}).scratch >= 2048 * 1024 * 8
    assert_close(engine.run({"x": x})["y"], averaged(x, 2))
    assert engine.stats().splits == 1


def test_constant_inputs_and_timing(runtime, example):
    small, large = random(1, 4), random(50, 4)
    nodes = [average("small", "a"), average("large", "b"), node("Sum", "x a b", "y")]
    model = make_model(nodes, {"x": (f32, [3])}, "y", {"small": small, "large": large})
    context = load(runtime, model).context()
    context.bind({"x": np.ones(3, f32)})
    assert_close(context.run()["y"], 1 + averaged(small, 2) + averaged(large, 2))
    assert "example.MovingAverage" in [each.op for each in context.time_kernels()]


def test_it_joins_the_callers_cuda_graph(cuda_runtime, example):
    torch = torch_on_gpu()
    x, y = torch.zeros(4, 9, device="cuda"), torch.zeros(4, 8, device="cuda")
    context = load(cuda_runtime, make_model([average()], ROWS, "y")).context()
    context.bind({"x": x}, {"y": y})
    context.set_scratch(torch.empty(1 << 20, dtype=torch.uint8, device="cuda"))
    context.run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        context.enqueue(torch.cuda.current_stream())
    x.normal_()
    graph.replay()
    assert_close(y.cpu().numpy(), averaged(x.cpu().numpy(), 2))


def test_refusals_name_the_node_and_the_cause(runtime, example):
    def model(inputs=ROWS, **attributes):
        return make_model([average(name="smooth", **attributes)], inputs, "y")

    words = 'example.MovingAverage node "smooth": the input must be float32'
    assert_refused(runtime, model({"x": (np.int32, [2, 2])}), "invalid_model", words)
    assert_refused(runtime, model(window=0), "invalid_model", "the window must be")
    assert_refused(runtime, model(window=1.5), "invalid_model", "expected an integer")
    assert_refused(runtime, model(stride=2), "unsupported", '"stride" is not supported')
    engine = load(runtime, model(window=4))
    with pytest.raises(snugrt.Error, match='"smooth": the window must be'):
        engine.run({"x": random(2, 3)})
    assert engine.run({"x": random(2, 4)})["y"].shape == (2, 1)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    path = compile_awkward(tmp_path_factory.mktemp("operators") / "awkward.so")
    snugrt.load_operators(path)
    return path


@pytest.mark.parametrize("name", ["cpu", "test"])
def test_omitted_empty_and_unused_tensors(open_runtime, awkward, name):
    runtime = open_runtime(name)
    for x in [random(0, 3), random(30, 7)]:
        for results in ["t", "t unused"]:
            found = load(runtime, tally(results=results, offsets=[4, 5])).run({"x": x})
            assert_close(found["t"], ints(x.size, 0, 9))
        found = load(runtime, tally("x x", "t y", "t y")).run({"x": x})
        assert_close(found["t"], ints(x.size, x.size, 0))
        assert_close(found["y"], x)


@pytest.mark.parametrize(
    ("mode", "words"),
    [
        ("no type", "gives output 0 no dtype"),
        ("rank", "the rank 11"),
        ("negative", "the size -1"),
        ("fickle", "float32 3x2, which contradicts"),
        ("greedy", "asks for a workspace of"),
        ("fails", r"awkward.Tally node .*: out of\?luck"),
    ],
)
def test_a_faulty_operator_fails_its_request(cpu_runtime, awkward, mode, words):
    with pytest.raises(snugrt.Error, match=words):
        load(cpu_runtime, tally(results="t y", outputs="t y", mode=mode)).run({"x": random(2, 2)})


def test_a_device_without_a_launch_refuses_the_model(device, awkward, open_runtime):
    op, lacking = ("Tally", "CUDA") if device.startswith("cuda") else ("GpuOnly", "the CPU")
    assert_refused(open_runtime(device), tally(op=op), "unsupported", f"no launch for {lacking}")


def test_bad_libraries_are_refused_whole(awkward, tmp_path):
    def refused(path, words):
        with pytest.raises(snugrt.Error, match=words):
            snugrt.load_operators(path)

    for macros, words in {
        ("VERSION=2",): "version 2 of the interface",
        ("WIDTH=4",): "'Tally': an operator of that name is loaded already",
        ('DOMAIN="other"', 'NAME="GpuOnly"'): "loaded already",
        ('DOMAIN=""', 'NAME="Relu"'): "Snug has that operator itself",
        ('DOMAIN="other"', "INPUTS=33"): "1 to 33 inputs",
        ("snug_operator_library_entry=other",): "no library of Snug's operators",
    }.items():
        refused(compile_awkward(tmp_path / "bad.so", *macros), words)
    (tmp_path / "text.so").write_text("not a library")
    refused(tmp_path / "text.so", "cannot load the operators of .*text.so")
    refused(tmp_path / "absent.so", "absent.so")
    refused(tmp_path, tmp_path.name)
    snugrt.load_operators(awkward)

    path = compile_awkward(tmp_path / "other.so", 'DOMAIN="other"')
    snugrt.load_operators(path)
    compile_awkward(tmp_path / "new.so", 'DOMAIN="another"').replace(path)
    refused(path, "has changed since")
