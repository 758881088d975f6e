"""The CPU's fast kernels against ONNX Runtime, below, at and above their tile sizes.

Vectors have 4, 8 or 16 lanes, a panel 8, 16 or 64 columns, and a tile of a product 6 rows. Each
check also names the kernel that must have run, so a fall back on the scalar loops fails it.
"""

import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from onnx import helper

import snugrt
from resident import needs_plain_allocator, resident_growth
from support import (
    Const,
    assert_close,
    assert_outputs_close,
    check_model,
    ints,
    load,
    make_model,
    node,
    node_model,
    random,
    reference,
)

WIDTHS = [1, 3, 4, 7, 8, 9, 16, 17, 33, 63, 64, 65, 130]
INSTRUCTION_SETS = {"baseline": "SSE41", "avx2": "AVX2", "avx512": "AVX512_CORE"}


@pytest.fixture(scope="module")
def cpu(cpu_runtime):
    """Three threads cut most loops unevenly."""
    assert cpu_runtime.device.is_host
    return snugrt.Runtime(device="cpu", threads=3)


def instruction_set(runtime):
    return next(name for name in INSTRUCTION_SETS if f"({name})" in runtime.device.description)


def kernels_of(engine, inputs):
    return [time.kernel for time in engine.context(inputs).time_kernels()]


def check(cpu, kernel, model, *requests, tolerance=2e-5):
    engine = check_model(cpu, model, *requests, tolerance=tolerance)
    if (
        kernel in ("product", "depthwise", "winograd", "transposed")
        and instruction_set(cpu) == "baseline"
    ):
        kernel = "onednn"
    for inputs in requests:
        used = kernels_of(engine, inputs)
        assert any(name.startswith(kernel) for name in used), f"{kernel} is not among {used}"
    return engine


def check_op(cpu, kernel, op, arguments, **attributes):
    return check(cpu, kernel, *node_model(op, arguments, **attributes))


def check_shapes(cpu, kernel, nodes, constants, shapes, **options):
    """One engine from x to y, at each of the shapes."""
    declared = [
        sizes[0] if len(set(sizes)) == 1 else f"axis{axis}"
        for axis, sizes in enumerate(zip(*shapes, strict=True))
    ]
    model = make_model(nodes, {"x": (np.float32, declared)}, ["y"], constants, **options)
    return check(cpu, kernel, model, *({"x": random(*shape)} for shape in shapes))


def identity_pool(source, result):
    """Leaves a picture as it is, but with its channels innermost."""
    return node("MaxPool", source, result, kernel_shape=[1, 1])


def floats(*values):
    return np.array(values, np.float32)


# Convolutions and products.


def check_conv(cpu, kernel, weights, shapes, **attributes):
    constants = {"w": random(*weights), "b": random(weights[0])}
    channels = weights[1] * attributes.get("group", 1)
    shapes = [(shape[0], channels, *shape[1:]) for shape in shapes]
    return check_shapes(cpu, kernel, [node("Conv", "x w b", "y", **attributes)], constants, shapes)


@pytest.mark.parametrize("columns", WIDTHS)
def test_linear_tiles(cpu, columns):
    constants = {"w": random(19, columns), "b": random(columns)}
    shapes = [(rows, 19) for rows in (1, 2, 3, 4, 5, 6, 7, 13, 97, 257, 800)]
    check_shapes(cpu, "product", [node("Gemm", "x w b", "y")], constants, shapes)


@pytest.mark.parametrize("depth", [1, 2, 511, 512, 513, 1100])
def test_linear_depths(cpu, depth):
    nodes = [node("MatMul", "x w", "p"), node("Relu", "p", "y")]
    check_shapes(cpu, "product", nodes, {"w": random(depth, 70)}, [(1, 1, depth), (2, 7, depth)])


@pytest.mark.parametrize(
    "weights, attributes",
    [
        ((20, 5, 1, 1), {}),
        ((20, 5, 1, 1), {"strides": [2, 3]}),
        ((9, 17, 1, 1), {"pads": [1, 0, 0, 2]}),
        ((17, 3, 7, 7), {"strides": [2, 2], "pads": [3] * 4}),
        ((8, 1, 3, 3), {"pads": [4] * 4}),
        ((65, 15, 3, 3), {"pads": [1] * 4, "strides": [1, 2]}),
        ((7, 16, 3, 3), {"pads": [0, 1, 2, 0], "strides": [2, 1]}),
        ((15, 70, 3, 3), {"pads": [2] * 4, "dilations": [2, 2]}),
        ((5, 530, 2, 2), {"auto_pad": "SAME_LOWER"}),
        ((24, 3, 4, 4), {"strides": [4, 4]}),
        ((12, 6, 1, 7), {"pads": [0, 3, 0, 3]}),
        ((15, 4, 3, 3), {"pads": [1] * 4, "group": 3}),
        ((40, 9, 3, 3), {"strides": [2, 2], "group": 2}),
        ((10, 1, 3, 3), {"pads": [1] * 4, "group": 5}),
    ],
)
def test_conv_windows(cpu, weights, attributes):
    check_conv(cpu, "product", weights, [(1, 4, 4), (3, 7, 5), (1, 23, 37)], **attributes)


@pytest.mark.parametrize("channels, columns", [(16, 16), (17, 33), (64, 64), (65, 23), (150, 70)])
@pytest.mark.parametrize(
    "attributes",
    [{"pads": [1] * 4}, {"pads": [0, 3, 2, 0]}, {"pads": [3] * 4, "dilations": [2, 3]}],
)
def test_winograd(cpu, channels, columns, attributes):
    shapes = [(1, 24, 24), (3, 15, 21), (1, 33, 95)]
    check_conv(cpu, "winograd", (columns, channels, 3, 3), shapes, **attributes)


@pytest.mark.parametrize("group, kernel", [(1, "product"), (9, "depthwise")])
def test_conv_in_one_dimension(cpu, group, kernel):
    shapes = [(1, 2), (2, 7), (1, 300)]
    check_conv(cpu, kernel, (9, 9 // group, 5), shapes, pads=[2, 1], strides=[2], group=group)


@pytest.mark.parametrize("channels", [2, 7, 8, 9, 16, 17, 40])
@pytest.mark.parametrize(
    "size, stride, dilation", [(3, 1, 1), (3, 2, 1), (5, 1, 1), (5, 2, 1), (7, 1, 1), (4, 3, 2)]
)
def test_depthwise(cpu, channels, size, stride, dilation):
    check_conv(
        cpu,
        "depthwise",
        (channels, 1, size, size),
        [(1, 1, 1), (2, 5, 6), (1, 7, 7), (1, 3, 8), (1, 14, 14), (1, 9, 45)],
        group=channels,
        pads=[size // 2 * dilation] * 4,
        strides=[stride] * 2,
        dilations=[dilation] * 2,
    )


@pytest.mark.parametrize("width, groups", [(2, 3), (2, 9), (4, 2), (4, 7), (8, 2), (8, 5)])
@pytest.mark.parametrize("size, stride", [(1, 1), (3, 1), (3, 2), (5, 1)])
def test_narrow_groups(cpu, width, groups, size, stride):
    weights = (width * groups, width, size, size)
    window = {"pads": [size // 2] * 4, "strides": [stride] * 2}
    check_conv(cpu, "depthwise", weights, [(2, 5, 6), (1, 9, 45)], group=groups, **window)


def test_a_nan_stays_in_its_group(cpu):
    x = random(1, 16, 4, 9)
    x[0, 5, 2, 3] = np.nan
    check_op(cpu, "depthwise", "Conv", [x, Const(random(16, 4, 3, 3))], group=4)


@pytest.mark.parametrize("columns", [1, 16, 70])
@pytest.mark.parametrize(
    "window, attributes",
    [
        ((2, 2), {"strides": [2, 2]}),
        ((3, 3), {"pads": [1, 0, 1, 2]}),
        ((4, 3), {"strides": [2, 2], "pads": [1] * 4, "output_padding": [0, 1]}),
        ((2, 3), {"strides": [3, 2], "dilations": [1, 2]}),
        ((5,), {"strides": [3], "pads": [2, 1]}),
    ],
)
def test_transposed_conv(cpu, columns, window, attributes):
    nodes = [
        node("ConvTranspose", "x w b", "c", **attributes),
        node("ConvTranspose", "x v", "r", **attributes),
        node("Add", "c r", "s"),
        node("Tanh", "s", "y"),
    ]
    constants = {name: random(9, columns, *window) / 8 for name in "wv"} | {"b": random(columns)}
    shapes = [(1, 9, 2, 2), (3, 9, 5, 7), (1, 9, 101, 4)]
    check_shapes(cpu, "transposed", nodes, constants, [size[: 2 + len(window)] for size in shapes])


ACTIVATIONS = {
    "relu": [node("Relu", "s", "a")],
    "clip": [node("Clip", "s low high", "a")],
    "leaky": [node("LeakyRelu", "s", "a", alpha=0.3)],
    "sigmoid": [node("Sigmoid", "s", "a")],
    "tanh": [node("Tanh", "s", "a")],
    "silu": [node("Sigmoid", "s", "g"), node("Mul", "s g", "a")],
    "hard_sigmoid": [node("HardSigmoid", "s", "a", alpha=0.3, beta=0.4)],
    "hard_swish": [node("HardSwish", "s", "a")],
    "gelu": [node("Gelu", "s", "a")],
    "gelu_tanh": [node("Gelu", "s", "a", approximate="tanh")],
}


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(
    "group, height, kernel", [(1, 1, "product"), (1, 3, "winograd"), (20, 3, "depthwise")]
)
def test_residual_and_activation_into_a_concatenation(cpu, activation, group, height, kernel):
    nodes = [
        identity_pool("x", "r"),
        node("Conv", "x w b", "c", pads=[height // 2, 1] * 2, group=group),
        node("Add", "c r", "s"),
        *ACTIVATIONS[activation],
        identity_pool("x", "side"),
        node("Concat", "side a", "both", axis=1),
        identity_pool("both", "y"),
    ]
    constants = {
        "w": random(20, 20 // group, height, 3) / 4,
        "b": random(20),
        "low": np.float32(-1),
        "high": np.float32(2),
    }
    check_shapes(cpu, kernel, nodes, constants, [(2, 20, 15, 18)])


@pytest.mark.parametrize(
    "op, shapes, attributes",
    [
        ("ConvTranspose", [(2, 6, 2, 5, 7), (6, 9, 2, 2, 2)], {"strides": [2, 2, 2]}),
        ("ConvTranspose", [(1, 6, 5, 7), (6, 4, 3, 3)], {"pads": [1] * 4, "group": 2}),
        ("Conv", [(1, 5, 4, 6, 7), (17, 5, 3, 3, 3)], {"pads": [1] * 6}),
    ],
)
@pytest.mark.parametrize("kind", [Const, np.asarray])
def test_layers_of_onednn(cpu, op, shapes, attributes, kind):
    check_op(cpu, "onednn", op, [random(*shapes[0]), kind(random(*shapes[1]))], **attributes)


@pytest.mark.parametrize(
    "left, right", [((7, 9), (9, 17)), ((2, 1, 5, 8), (3, 8, 4)), ((9,), (2, 9, 3)), ((4, 9), (9,))]
)
def test_matmul(cpu, left, right):
    check_op(cpu, "onednn", "MatMul", [random(*left), random(*right)])


@pytest.mark.parametrize("mask", [None, "keys", "full"])
@pytest.mark.parametrize("depth, width", [(1, 1), (8, 17), (33, 70)])
def test_attention(cpu, mask, depth, width):
    nodes = [
        node("Transpose", "k", "kt", perm=[0, 2, 3, 1]),
        node("MatMul", "q kt", "raw"),
        node("Mul", "raw scale", "scaled"),
        *([node("Add", "scaled m", "masked")] if mask else []),
        node("Softmax", "masked" if mask else "scaled", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    for queries, keys in [(1, 1), (6, 16), (48, 7), (49, 65), (100, 130)]:
        inputs = {
            "q": random(2, 3, queries, depth),
            "k": random(2, keys, 3, depth),
            "v": random(2, 3, keys, width),
        }
        if mask:
            inputs["m"] = random(2, 1, 1, keys) if mask == "keys" else random(queries, keys)
            inputs["m"][..., 1::3] = -np.inf
        check(
            cpu, "attention", make_model(nodes, inputs, ["y"], {"scale": np.float32(0.3)}), inputs
        )


# Elementwise chains.

FUNCTIONS = {
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sqrt": np.sqrt,
    "Round": np.rint,
    "Floor": np.floor,
    "Sin": np.sin,
    "Cos": np.cos,
    "Asin": np.arcsin,
    "Acos": np.arccos,
    "Atan": np.arctan,
    "Erf": np.vectorize(math.erf),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "Relu": lambda x: np.maximum(x, 0),
}


@pytest.mark.parametrize("op", FUNCTIONS)
def test_functions_are_accurate_everywhere(cpu, op):
    sizes = np.concatenate([np.geomspace(1e-42, 3e38, 3000), np.linspace(0, 110, 3000), [np.inf]])
    x = np.concatenate([sizes, -sizes, [np.nan]]).astype(np.float32)
    model, inputs = node_model(op, [x], opset=22)
    engine = load(cpu, model)
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(engine.run(inputs)["out0"], expected, rtol=2e-6, atol=1e-37)
    assert "pointwise" in kernels_of(engine, inputs)


@pytest.mark.parametrize("activation", ["silu", "hard_swish"])
def test_fused_activations_are_accurate_everywhere(cpu, activation):
    if instruction_set(cpu) == "baseline":
        pytest.skip("on the baseline, the activations of layers are oneDNN's")
    x = np.concatenate([np.linspace(-120, 120, 4001), [-1e30, 1e30, np.inf, np.nan]])
    inputs = {"x": x.astype(np.float32)[:, None]}
    nodes = [node("MatMul", "x one", "s"), *ACTIVATIONS[activation]]
    engine = load(cpu, make_model(nodes, inputs, ["a"], {"one": floats([1])}))
    x = inputs["x"].astype(np.float64)
    with np.errstate(all="ignore"):
        gate = 1 / (1 + np.exp(-x)) if activation == "silu" else np.clip(x / 6 + 0.5, 0, 1)
    slack = 1e-35 if activation == "silu" else 2e-7
    np.testing.assert_allclose(engine.run(inputs)["a"], x * gate, rtol=1e-5, atol=slack)
    assert kernels_of(engine, inputs) == ["product"]


def test_chain_with_every_kind_of_broadcast(cpu):
    nodes = [
        node("Mul", "a b", "product"),
        node("Transpose", "c", "turned", perm=[0, 2, 1]),
        node("Add", "product turned", "sum"),
        node("Slice", "d zero end last two", "sparse"),
        node("Max", "sum sparse", "larger"),
        node("Sub", "larger e", "less"),
        node("Mul", "less product", "y"),
    ]
    requests = [
        {
            "a": random(2, rows, columns),
            "b": random(1, 1, columns),
            "c": random(2, columns, rows),
            "d": random(2, rows, 2 * columns),
            "e": random(2, rows, 1),
        }
        for rows, columns in [(1, 1), (3, 5), (16, 16), (17, 127), (200, 3), (5, 1024), (2, 1100)]
    ]
    constants = {"zero": ints(0), "end": ints(1 << 30), "last": ints(2), "two": ints(2)}
    model = make_model(nodes, requests[0], ["y"], constants, dynamic=True)
    check(cpu, "pointwise", model, *requests)


def test_chain_on_rows_with_gaps(cpu):
    nodes = [
        node("Slice", "x one end one", "part"),
        node("Neg", "part", "a"),
        node("Abs", "x", "b"),
        node("Concat", "b a", "both", axis=1),
        node("Softmax", "both", "y"),
    ]
    shapes = [(70, columns) for columns in (4, 12, 128, 132, 1500)]
    check_shapes(cpu, "pointwise", nodes, {"one": ints(1), "end": ints(1 << 30)}, shapes)


def test_long_chain_with_many_constants(cpu):
    nodes, constants = [], {}
    for index in range(40):
        constants[f"c{index}"] = np.float32(1 + index / 100)
        operands = [f"t{index - 1}" if index else "x", f"c{index}"]
        nodes.append(node(["Add", "Div", "Max", "Mul"][index % 4], operands, f"t{index}"))
    nodes.append(node("Sub", "t39 t3", "y"))
    check_shapes(cpu, "pointwise", nodes, constants, [(1,), (47,), (5000,)])


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16", "int32", "int64", "float16"])
def test_chain_through_other_types(cpu, dtype):
    x = np.abs(random(3, 700, dtype=dtype) * 12).astype(dtype)
    nodes = [
        node("Add", "x x", "twice"),
        node("Cast", "twice", "real", to=1),
        node("Less", "real limit", "small"),
        node("Sqrt", "limit", "other"),
        node("Where", "small real other", "chosen"),
        node("Cast", "chosen", "y", to=helper.np_dtype_to_tensor_dtype(x.dtype)),
    ]
    model = make_model(nodes, {"x": x}, ["y"], {"limit": np.float32(100)})
    check(cpu, "int8 lookup" if x.itemsize == 1 else "pointwise", model, {"x": x})


# Pools, reductions and norms.


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "AveragePool with pads"])
@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [2, 2], "strides": [2, 2]},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4},
        {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "ceil_mode": 1},
        {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1, 2, 0, 1]},
        {"kernel_shape": [4], "strides": [3], "pads": [2, 1]},
    ],
)
def test_pools(cpu, op, attributes):
    if "pads" in op:
        attributes = {**attributes, "count_include_pad": 1}
    rank = 2 + len(attributes["kernel_shape"])
    shapes = [(2, channels, 5 + channels % 4, 9)[:rank] for channels in WIDTHS]
    check_shapes(cpu, "pool", [node(op.split()[0], "x", "y", **attributes)], {}, shapes, opset=22)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool"])
def test_pools_in_three_dimensions(cpu, op):
    check_op(cpu, "onednn", op, [random(2, 9, 4, 5, 6)], kernel_shape=[2, 3, 3], pads=[1] * 6)


@pytest.mark.parametrize("op", ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare"])
@pytest.mark.parametrize("axes", [(0,), (1,), (2,), (0, 2), (1, 2), (0, 1, 2)])
def test_reductions(cpu, op, axes):
    nodes = [node("Add", "x one", "s"), node(f"Reduce{op}", "s axes", "y", keepdims=len(op) % 2)]
    shapes = [(1, 1, 1), (3, 64, 7), (2, 65, 16), (5, 3, 129), (2, 2, 1030)]
    check_shapes(cpu, "reduce", nodes, {"axes": ints(*axes), "one": np.float32(1)}, shapes)


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_global_pools(cpu, op):
    shapes = [(2, channels, 7, 1 + channels % 20) for channels in WIDTHS]
    check_shapes(cpu, "reduce", [identity_pool("x", "p"), node(op, "p", "y")], {}, shapes)


@pytest.mark.parametrize("op", ["Mean", "Max", "Min", "L2"])
def test_tall_reductions_in_bands(cpu, op):
    shapes = [(33, 1030), (49, 960), (785, 129), (20000, 2)]
    nodes = [node("Add", "x one", "s"), node(f"Reduce{op}", "s axes", "y")]
    check_shapes(cpu, "reduce", nodes, {"axes": ints(0), "one": np.float32(-5)}, shapes)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_stay_accurate(cpu, axis):
    x = np.full((1 << 20, 2) if axis == 0 else (2, 1 << 20), 0.1, np.float32)
    model, inputs = node_model("ReduceMean", [x, Const(ints(axis))], keepdims=0)
    assert_close(load(cpu, model).run(inputs)["out0"], floats(0.1, 0.1), tolerance=2e-6)


@pytest.mark.parametrize(
    "op, function", [("ReduceMax", np.max), ("ReduceMin", np.min), ("ReduceMean", np.mean)]
)
@pytest.mark.parametrize("place", [0, 50_000, 50_001, 100_002])
@pytest.mark.parametrize("value", [-1e4, 1e4, np.nan])
def test_a_whole_tensor_is_reduced_in_bands(cpu, op, function, place, value):
    x = random(100_003) + np.float32(1)
    x[place] = value
    model, inputs = node_model(op, [x], keepdims=0)
    assert_close(load(cpu, model).run(inputs)["out0"], np.float32(function(x.astype(np.float64))))


@pytest.mark.parametrize("op, function", [("ReduceMax", np.max), ("ReduceMin", np.min)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_wins(cpu, op, function, axis):
    x = random(70, 70)
    x[np.arange(0, 70, 3), np.arange(0, 70, 3)] = np.nan
    model, inputs = node_model(op, [x, Const(ints(axis))], keepdims=0)
    assert_close(load(cpu, model).run(inputs)["out0"], function(x, axis))


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax(cpu, op, axis):
    shapes = [(3, 17, width) for width in WIDTHS] + [(2, 1, 1100), (1, 1100, 2)]
    nodes = [node("Mul", "x large", "scores"), node(op, "scores", "y", axis=axis)]
    check_shapes(cpu, "row_norm", nodes, {"large": np.float32(40)}, shapes)


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
@pytest.mark.parametrize("row", [(width,) for width in WIDTHS] + [(1100,), (5, 7)])
@pytest.mark.parametrize("turned", [False, True])
def test_layer_norm(cpu, op, row, turned):
    operands = "t scale bias" if op == "LayerNormalization" else "t scale"
    order = list(range(1 + len(row)))[:: -1 if turned else 1]
    nodes = [node("Transpose", "x", "t", perm=order), node(op, operands, "y", axis=1)]
    shapes = [tuple((rows, *row)[axis] for axis in order) for rows in (1, 16, 35)]
    constants = {"scale": random(*row), "bias": random(*row)}
    check_shapes(cpu, "row_norm", nodes, constants, shapes, opset=23)


@pytest.mark.parametrize(
    "op, attributes", [("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": 3})]
)
def test_group_norm(cpu, op, attributes):
    nodes = [node(op, "x scale bias", "y", **attributes)]
    shapes = [(2, 6, 3, width) for width in (1, 8, 17, 400)]
    check_shapes(cpu, "group_norm", nodes, {"scale": random(6), "bias": random(6)}, shapes)


@pytest.mark.parametrize(
    "op, attributes", [("InstanceNormalization", {}), ("GroupNormalization", {"num_groups": 4})]
)
def test_group_norm_between_convolutions_needs_no_copy(cpu, op, attributes):
    nodes = [
        node("Conv", "x w b", "a"),
        node(op, "a scale bias", "n", **attributes),
        node("Relu", "n", "r"),
        node("Conv", "r v", "y"),
    ]
    constants = {"w": random(20, 3, 1, 1), "b": random(20) + 5, "v": random(3, 20, 1, 1)}
    constants |= {"scale": random(20), "bias": random(20)}
    shapes = [(1, 3, 2, 5), (2, 3, 8, 16), (3, 3, 31, 67)]
    engine = check_shapes(cpu, "group_norm", nodes, constants, shapes)
    used = kernels_of(engine, {"x": random(*shapes[-1])})
    place = used.index("group_norm")
    assert "copy" not in used[place - 1 : place + 2]


# Movement.


@pytest.mark.parametrize(
    "attributes",
    [
        {"mode": "nearest", "coordinate_transformation_mode": "asymmetric"},
        {"mode": "linear"},
        {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
        {"mode": "linear", "antialias": 1, "exclude_outside": 1},
        {"mode": "cubic"},
    ],
)
@pytest.mark.parametrize("size", [(1, 1), (4, 30), (9, 5), (18, 26), (41, 64)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_resize(cpu, attributes, size, channels_last):
    nodes = [node("Resize", ["x", "", "", "size"], "y", **attributes)]
    if channels_last:
        resize = node("Resize", ["p", "", "", "size"], "r", **attributes)
        nodes = [identity_pool("x", "p"), resize, identity_pool("r", "y")]
    for channels in (1, 3, 17):
        shapes = [(2, channels, 9, 13), (2, channels, 20, 5)]
        check_shapes(cpu, "resize", nodes, {"size": ints(2, channels, *size)}, shapes)


def test_antialiasing_spreads_a_nan_only_where_it_has_weight(cpu):
    """Shrinking by three, output i lies on input 3i + 1, and gives weight to two on each side."""
    x = np.ones((1, 1, 30, 30), np.float32)
    x[0, 0, np.arange(30), np.arange(30)] = np.nan
    inputs = [x, None, None, Const(ints(1, 1, 30, 10))]
    model, request = node_model("Resize", inputs, mode="linear", antialias=1)
    is_reached = abs(np.arange(30)[:, None] - (3 * np.arange(10) + 1)) <= 2
    expected = np.where(is_reached, np.nan, 1).astype(np.float32)
    assert_close(load(cpu, model).run(request)["out0"][0, 0], expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
@pytest.mark.parametrize("order", [(1, 0, 2), (0, 2, 1), (2, 1, 0), (2, 0, 1)])
def test_strided_copies(cpu, dtype, order):
    shapes = [(2, 3, 4), (4, 4, 4), (5, 17, 3), (3, 130, 67), (2, 2, 2100)]
    requests = [{"x": random(*shape, dtype=dtype)} for shape in shapes]
    model = make_model([node("Transpose", "x", "y", perm=order)], requests[0], ["y"], dynamic=True)
    check(cpu, "copy", model, *requests, tolerance=0)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_concat(cpu, axis):
    nodes = [node("Transpose", "x", "t", perm=[0, 2, 1]), node("Concat", "x t x", "y", axis=axis)]
    check_shapes(cpu, "concat", nodes, {}, [(2, side, side) for side in (1, 4, 9, 70)])


@pytest.mark.parametrize("activation", ["relu", "clip", "silu"])
@pytest.mark.parametrize("width, rank", [(8, 3), (24, 4), (2056, 4), (16, 5)])
def test_scaled_concat(cpu, activation, width, rank):
    nodes = [
        node("Neg", "x", "other"),
        node("Concat", "x other", "both", axis=1),
        node("BatchNormalization", "both scale bias mean variance", "s"),
        *ACTIVATIONS[activation],
        node("Identity", "a", "y"),
    ]
    constants = {name: random(2 * width) for name in ("scale", "bias", "mean")}
    constants["variance"] = 1 + np.abs(random(2 * width))
    constants |= {"low": np.float32(-1), "high": np.float32(2)}
    shapes = [(1, width, 1, 1, 1)[:rank], (2, width, 19, 7, 3)[:rank]]
    check_shapes(cpu, "scaled_concat", nodes, constants, shapes)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64])
def test_pad(cpu, mode, dtype):
    for pads in [ints(0, 1, 2, 0, 3, 4), ints(1, 0, -2, 1, -1, 2)]:
        arguments = [random(3, 5, 70, dtype=dtype), Const(pads), Const(7, dtype)]
        check_op(cpu, "pad", "Pad", arguments, mode=mode)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather(cpu, axis):
    engine = check_op(cpu, "gather", "Gather", [random(5, 6, 70), ints([0, -5], [4, 4])], axis=axis)
    with pytest.raises(snugrt.Error, match="index"):
        engine.run({"in0": random(5, 6, 70), "in1": ints([0, 70], [1, 2])})


# The device.


def small_network():
    """Runs on oneDNN and on kernels of ours, with a workspace for each."""
    nodes = [
        node("Conv", "x first", "a", pads=[1] * 4),
        node("Relu", "a", "b"),
        node("ConvTranspose", "b second", "c", strides=[2, 2], group=2),
        node("Softmax", "c", "y", axis=1),
    ]
    constants = {"first": random(16, 3, 3, 3) / 5, "second": random(16, 4, 2, 2) / 4}
    return make_model(nodes, {"x": (np.float32, [1, 3, "h", "w"])}, ["y"], constants)


def test_threads_share_an_engine(cpu):
    model = small_network()
    engine = load(cpu, model)
    requests = [{"x": random(1, 3, side, side)} for side in (20, 20, 20, 31)]
    expected = [reference(model, inputs) for inputs in requests]
    with ThreadPoolExecutor(4) as pool:
        for index, outputs in enumerate(pool.map(engine.run, requests * 8)):
            assert_outputs_close(outputs, expected[index % 4])


@pytest.mark.parametrize("threads", [2, 7])
def test_results_repeat_whichever_thread_takes_a_piece(cpu_runtime, threads):
    nodes = [
        node("Conv", "x first", "a", pads=[1] * 4),
        node("Tanh", "a", "b"),
        node("Conv", "b second", "c"),
        node("Gelu", "c", "d"),
        node("GlobalAveragePool", "d", "mean"),
        node("Mul", "d mean", "y"),
    ]
    constants = {"first": random(70, 32, 3, 3) / 17, "second": random(300, 70, 1, 1) / 8}
    model = make_model(nodes, {"x": (np.float32, [1, 32, "h", "w"])}, ["y"], constants)
    requests = [{"x": random(1, 32, *size)} for size in [(5, 7), (53, 41)]]
    engine = check_model(snugrt.Runtime(device="cpu", threads=threads), model, *requests)
    for inputs in requests:
        assert len({engine.run(inputs)["y"].tobytes() for _ in range(10)}) == 1


@needs_plain_allocator
@pytest.mark.own_process
def test_device_memory_stays_flat_over_shapes(cpu_runtime):
    engine = load(snugrt.Runtime(device="cpu", threads=1), small_network())
    sizes = []
    shapes = np.random.default_rng(0).permutation(list(product(range(1, 26), repeat=2)))
    with resident_growth() as growth:
        for height, width in shapes:
            engine.run({"x": np.zeros((1, 3, height, width), np.float32)})
            sizes.append(growth())
    assert sizes[-1] - sizes[len(sizes) // 2] < 6 << 20


@needs_plain_allocator
@pytest.mark.own_process
def test_device_trim_returns_resident_pages(cpu_runtime):
    runtime = snugrt.Runtime(device="cpu", threads=1)
    load(runtime, small_network()).run({"x": random(1, 3, 400, 400)})
    scratch = runtime.memory().scratch
    assert scratch > 25 << 20
    with resident_growth() as growth:
        runtime.trim()
        assert -growth() > 0.8 * scratch


@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_device_with_other_instruction_sets(cpu, name):
    """oneDNN's limit, which our kernels follow, is read once, so each set needs its own process."""
    names = list(INSTRUCTION_SETS)
    if names.index(name) > names.index(instruction_set(cpu)):
        pytest.skip(f"this processor has no {name}")
    environment = {**os.environ, "ONEDNN_MAX_CPU_ISA": INSTRUCTION_SETS[name]}
    environment["OMP_WAIT_POLICY"] = "passive"
    describe = "import snugrt; print(snugrt.Runtime(device='cpu').device.description)"
    description = subprocess.check_output([sys.executable, "-c", describe], env=environment)
    assert f"({name})" in description.decode()
    if name != instruction_set(cpu):
        options = ["-q", "-x", "-p", "no:cacheprovider", "-k", "not test_device"]
        command = [sys.executable, "-m", "pytest", __file__, *options]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
