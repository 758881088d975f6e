"""What is narrowed to 16 bits and what stays in float32."""

import numpy as np
import pytest
from onnx import TensorProto

from compiled import choice, floats, nodes_of, requests
from support import (
    check_model,
    ints,
    load,
    make_model,
    node,
    random,
    reference,
)


@pytest.fixture
def half_runtime(open_runtime):
    """The test device has 16-bit types, as a GPU has."""
    return open_runtime("test")


def between_layers(nodes, constants=None, gain=1.0):
    """Puts nodes from `a` to `b` between two products."""
    nodes = [node("MatMul", "x w1", "a"), *nodes, node("MatMul", "b w2", "y")]
    weights = {"w1": random(8, 8) * np.float32(gain), "w2": random(8, 8)}
    return make_model(nodes, {"x": floats("n", 8)}, "y", weights | (constants or {}))


@pytest.mark.parametrize(("precision", "dtype"), [("fp16", "float16"), ("bf16", "bfloat16")])
def test_layers_and_what_lies_between_are_narrow(half_runtime, precision, dtype):
    nodes = [
        node("Conv", "x w1", "a"),
        node("AveragePool", "a", "b", kernel_shape=[2, 2]),
        node("Conv", "b w2", "c"),
        node("Softmax", "c", "y", axis=1),
    ]
    constants = {"w1": random(8, 3, 3, 3) / 5, "w2": random(4, 8, 1, 1) / 3}
    model = make_model(nodes, {"x": floats("n", 3, 6, 6)}, "y", constants)
    engine = check_model(half_runtime, model, *requests((2, 3, 6, 6)), precision=precision)
    assert nodes_of(engine) == [
        ("Conv", dtype),
        ("AveragePool", dtype),
        ("Conv", dtype),
        ("Pointwise", "float32"),
        ("Softmax", "float32"),
    ]


def test_conversions_join_the_chains_beside_them(half_runtime):
    nodes = [node("Sin", "x", "a"), node("MatMul", "a w", "b"), node("Cos", "b", "y")]
    model = make_model(nodes, {"x": floats("n", 8)}, "y", {"w": random(8, 8) / 3})
    engine = check_model(half_runtime, model, *requests((3, 8)), precision="fp16")
    assert [dtype for _, dtype in nodes_of(engine)] == ["float16", "float16", "float32"]


@pytest.mark.parametrize("fusion", [True, False])
@pytest.mark.parametrize(
    "statistic",
    [
        [node("Mul", "a a", "squares"), node("ReduceMean", "squares axes", "s")],
        [node("Pow", "a two", "squares"), node("ReduceSum", "squares axes", "s")],
        [node("ReduceSumSquare", "a axes", "s")],
    ],
    ids=["mean", "sum", "square"],
)
def test_statistics_written_out_do_not_overflow(runtime, statistic, fusion):
    nodes = [*statistic, node("Sqrt", "s", "size"), node("Div", "a size", "b")]
    model = between_layers(nodes, {"axes": ints(1), "two": np.float32(2)}, gain=500)
    check_model(runtime, model, *requests((3, 8)), precision="fp16", fusion=fusion)


@pytest.mark.parametrize("fusion", [True, False])
def test_a_mask_beyond_float16_stays_finite(runtime, fusion):
    mask = np.zeros((2, 8), np.float32)
    mask[1] = -1e30
    nodes = [node("Add", "a mask", "masked"), node("Softmax", "masked", "b")]
    model = between_layers(nodes, {"mask": mask}, gain=0.3)
    check_model(runtime, model, *requests((2, 8)), precision="fp16", fusion=fusion)


def linear_attention(separate_sums):
    """The sums over tokens pass the range of float16, though their quotient is small."""
    nodes = [node("Relu", "a", "k"), node("Transpose", "k", "t", perm=[1, 0])]
    if separate_sums:
        nodes += [node("MatMul", "t a", "s"), node("MatMul", "k s", "above")]
        nodes += [node("ReduceSum", "t one", "total"), node("MatMul", "k total", "below")]
    else:
        nodes += [node("Pad", "a pads unit", "v"), node("MatMul", "t v", "s")]
        nodes += [node("MatMul", "k s", "o"), node("Split", "o parts", "above below", axis=1)]
    return [*nodes, node("Add", "below tiny", "d"), node("Div", "above d", "b")]


@pytest.mark.parametrize("tokens", ["n", 49])
@pytest.mark.parametrize("separate_sums", [False, True])
def test_sums_over_tokens_do_not_overflow(runtime, separate_sums, tokens):
    nodes = [node("MatMul", "x w", "a"), *linear_attention(separate_sums)]
    constants = {"w": np.eye(8, dtype=np.float32), "one": ints(1), "parts": ints(8, 1)}
    constants |= {"pads": ints(0, 0, 0, 1), "unit": np.float32(1), "tiny": np.float32(1e-5)}
    model = make_model(
        [*nodes, node("MatMul", "b w", "y")], {"x": floats(tokens, 8)}, "y", constants
    )
    check_model(runtime, model, {"x": 60 + 20 * random(49, 8)}, precision="fp16")


def test_a_layer_reads_a_long_sum_as_it_is(runtime):
    nodes = [node("Abs", "a", "sizes"), node("ReduceSum", "sizes zero", "b")]
    model = between_layers(nodes, {"zero": ints(0)}, gain=30)
    check_model(runtime, model, *requests((3000, 8)), precision="fp16")


def test_unfused_attention_is_narrow(half_runtime):
    nodes = [node("Transpose", "a", "t"), node("MatMul", "a t", "scores")]
    nodes += [node("Softmax", "scores", "weights"), node("MatMul", "weights a", "b")]
    engine = load(half_runtime, between_layers(nodes), "fp16")
    assert nodes_of(engine).count(("MatMul", "float16")) == 2


@pytest.mark.parametrize("narrow", [TensorProto.FLOAT, TensorProto.FLOAT16])
def test_a_files_own_casts_are_honoured(runtime, narrow):
    nodes = [
        node("Cast", "a", "narrow", to=narrow),
        node("Cast", "narrow", "wide", to=TensorProto.FLOAT),
        node("Mul", "wide gain", "scaled"),
        node("ReduceMax", "scaled one", "highest"),
        node("Div", "scaled highest", "ratio"),
        node("Cast", "ratio", "back", to=narrow),
        node("Cast", "back", "b", to=TensorProto.FLOAT),
    ]
    model = between_layers(
        [node("Abs", "c", "a"), *nodes], {"gain": np.float32(6e4), "one": ints(1)}
    )
    model.graph.node[0].output[0] = "c"
    check_model(runtime, model, *requests((3, 8)), precision="fp16")


def test_a_lone_cast_keeps_nothing_wide(half_runtime):
    nodes = [node("Cast", "a", "same", to=TensorProto.FLOAT), node("Softmax", "same", "b")]
    assert ("Softmax", "float16") in nodes_of(load(half_runtime, between_layers(nodes), "fp16"))


def test_weights_beyond_float16_stay_finite(runtime):
    model = make_model(
        [node("MatMul", "x w", "y")], {"x": floats(2, 8)}, "y", {"w": random(8, 8) * 1e6}
    )
    check_model(runtime, model, *requests((2, 8)), precision="fp16")


def test_boxes_after_the_last_layer_keep_their_fractions(runtime):
    nodes = [
        node("MatMul", "x w", "offsets"),
        node("Concat", "offsets offsets", "both", axis=0),
        node("Add", "both anchors", "y"),
    ]
    anchors = np.float32([4001, 4002, 4003, 4005])
    model = make_model(nodes, {"x": floats(2, 8)}, "y", {"w": random(8, 4), "anchors": anchors})
    inputs = {"x": random(2, 8)}
    actual = load(runtime, model, "fp16").run(inputs)["y"]
    np.testing.assert_allclose(actual, reference(model, inputs)["y"], rtol=0, atol=0.02)


def test_positions_between_layers_stay_exact(runtime):
    nodes = [
        node("Sign", "a", "sign"),
        node("Add", "sign offset", "position"),
        node("ReduceMax", "position axes", "highest", keepdims=0),
        node("Cast", "highest", "index", to=TensorProto.INT64),
        node("Gather", "table index", "b"),
    ]
    constants = {"offset": np.float32(4098), "axes": ints(1), "table": random(4101, 8)}
    check_model(runtime, between_layers(nodes, constants), *requests((3, 8)), precision="fp16")


def test_layers_inside_a_branch_are_narrow(half_runtime):
    model = between_layers(
        [
            node("Shape", "x", "rows", end=1),
            node("Equal", "rows one", "single"),
            choice("single", [node("MatMul", "a w2", "inner")], [node("Relu", "a", "plain")]),
            node("Identity", "chosen", "b"),
        ],
        {"one": ints(1)},
    )
    engine = check_model(half_runtime, model, *requests((1, 8), (3, 8)), precision="fp16")
    layers = [dtype for op, dtype in nodes_of(engine) if op == "Linear"]
    assert sorted(layers) == ["float16", "widened", "widened"]


def test_a_float16_file_is_widened_on_the_cpu(cpu_runtime):
    nodes = [node("MatMul", "x w", "a"), node("Softmax", "a", "y")]
    inputs = {"x": random(3, 8, dtype=np.float16)}
    model = make_model(nodes, inputs, "y", {"w": random(8, 8, dtype=np.float16)})
    dtypes = [dtype for _, dtype in nodes_of(check_model(cpu_runtime, model, inputs))]
    assert dtypes == ["float32", "float32", "float32", "float16"]
