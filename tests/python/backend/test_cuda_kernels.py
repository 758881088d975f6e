"""The GPU's own kernels, at sizes below, at and above their vectors and tiles."""

import copy
import os

import numpy as np
import pytest
from onnx import TensorProto

import snugrt
from support import Const, ints, load, make_model, node, node_model, random, reference

# The error allowed in any one element, as a share of the largest.
ERRORS = {"fp32": 2e-5, "fp16": 4e-3, "bf16": 3e-2}


@pytest.fixture(params=list(ERRORS))
def precision(request):
    return request.param


def narrowed(model, precision):
    """The model computing wholly in 16 bits, which the precision option does only near layers."""
    if precision == "fp32":
        return model
    dtype = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}[precision]
    result = copy.deepcopy(model)
    graph = result.graph
    reals = [value.name for value in graph.input]
    reals += [
        constant.name
        for constant in graph.initializer
        if constant.data_type == TensorProto.FLOAT and constant.name != "scales"
    ]
    outputs = [value.name for value in graph.output]
    names = {name: f"narrow_{name}" for name in reals + outputs}
    for each in graph.node:
        each.input[:] = [names.get(name, name) for name in each.input]
        each.output[:] = [names.get(name, name) for name in each.output]
    for name in reals:
        graph.node.insert(0, node("Cast", name, names[name], to=dtype))
    graph.node.extend(node("Cast", names[name], name, to=TensorProto.FLOAT) for name in outputs)
    return result


def check(runtime, kernel, model, requests, precision="fp32", *, expect=reference, by_option=False):
    """Compares every element of each request's outputs, and sees that `kernel` ran."""
    engine = (
        load(runtime, model, precision) if by_option else load(runtime, narrowed(model, precision))
    )
    for inputs in requests:
        case = str({name: array.shape for name, array in inputs.items()})
        outputs = engine.run(inputs)
        for name, expected in expect(model, inputs).items():
            assert (outputs[name].dtype, outputs[name].shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind == "f":
                largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(
                    outputs[name], expected, 0, ERRORS[precision] * largest, err_msg=case
                )
            else:
                np.testing.assert_array_equal(outputs[name], expected, err_msg=case)
        taken = [time.kernel for time in engine.context(inputs).time_kernels()]
        assert kernel in taken, case


def check_shapes(runtime, kernel, op, shapes, others=(), precision="fp32", **attributes):
    """One node whose first input takes each of the shapes."""
    model, _ = node_model(op, [random(*shapes[0]), *others], dynamic=True, **attributes)
    check(runtime, kernel, model, [{"in0": random(*shape)} for shape in shapes], precision)


# Generated kernels.


def test_pointwise_broadcasts(cuda_runtime, precision):
    pairs = [
        *[((1, 1, 1, size), (1, 1, 1, size)) for size in (1, 3, 4, 7, 8, 9, 2047, 2048, 70001)],
        ((2, 3, 5, 16), (1, 1, 1, 16)),
        ((2, 3, 5, 16), (2, 3, 5, 1)),
        ((2, 21, 7, 7), (1, 21, 1, 1)),
        ((2, 2, 3, 3), (2, 1, 3, 1)),
        ((3, 1, 9, 1), (1, 11, 1, 13)),
        ((1, 1, 1, 1), (2, 3, 5, 8)),
    ]
    requests = [{"a": random(*a), "b": random(*b)} for a, b in pairs]
    nodes = [node("Sigmoid", "b", "gate"), node("Mul", "a gate", "c"), node("Sub", "c b", "y")]
    model = make_model(nodes, requests[0], "y", dynamic=True)
    check(cuda_runtime, "pointwise", model, requests, precision)


def test_pointwise_reads_views(cuda_runtime):
    """One input is transposed, and the other runs backwards from an odd address."""
    nodes = [
        node("Transpose", "a", "turned", perm=[0, 2, 1]),
        node("Slice", "b start end axis step", "reversed"),
        node("Sub", "turned reversed", "y"),
    ]
    constants = {"start": ints(-2), "end": ints(-(2**31)), "axis": ints(2), "step": ints(-1)}
    sizes = [(3, 5), (8, 16), (21, 67), (64, 3)]
    requests = [{"a": random(2, n, m), "b": random(2, m, n + 1)} for m, n in sizes]
    model = make_model(nodes, requests[0], "y", constants, dynamic=True)
    check(cuda_runtime, "pointwise", model, requests)


def test_pointwise_real_functions(cuda_runtime):
    names = """Abs Acos Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
        HardSwish LeakyRelu Log Neg Relu Round Sign Sin Sinh Softplus Sqrt Tan Tanh""".split()
    nodes = [node(name, "x", name) for name in names]
    sums = [f"sum{first}" for first in range(0, len(names), 7)]
    nodes += [node("Sum", names[7 * i : 7 * i + 7], name) for i, name in enumerate(sums)]
    inputs = {"x": np.linspace(0.01, 0.99, 45, dtype=np.float32)}
    check(cuda_runtime, "pointwise", make_model(nodes, inputs, sums), [inputs])


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.float64])
def test_pointwise_mixes_types(cuda_runtime, dtype):
    nodes = [
        node("Div", "a b", "quotient"),
        node("Less", "a b", "less"),
        node("Xor", "less flag", "chosen"),
        node("Where", "chosen quotient b", "picked"),
        node("Mul", "picked factor", "y"),
        node("Cast", "a", "byte", to=TensorProto.INT8),
    ]
    inputs = {
        "a": 9 * random(3, 11, dtype=dtype),
        "b": np.arange(1, 12).astype(dtype),
        "flag": random(3, 11, dtype=bool),
    }
    model = make_model(nodes, inputs, "y byte", {"factor": np.array(-3, dtype)})
    check(cuda_runtime, "pointwise", model, [inputs])


def test_pointwise_reports_division_by_zero(cuda_runtime):
    model, inputs = node_model("Div", [ints(6, 6, 6), ints(1, 2, 3)])
    engine = load(cuda_runtime, model)
    assert engine.run(inputs)["out0"].tolist() == [6, 3, 2]
    with pytest.raises(snugrt.Error, match="zero"):
        engine.run({**inputs, "in1": ints(1, 0, 3)})


@pytest.mark.usefixtures("cuda_runtime")
def test_damaged_machine_code_is_compiled_again(tmp_path):
    model, inputs = node_model("Cosh", [random(9)])
    check(snugrt.Runtime(device="cuda", cache_dir=tmp_path), "pointwise", model, [inputs])
    (path,) = tmp_path.glob("kernels/*.cubin")
    whole = path.read_bytes()
    damaged = whole[:100] + bytes(byte ^ 255 for byte in whole[100:])
    path.write_bytes(damaged)
    check(snugrt.Runtime(device="cuda", cache_dir=tmp_path), "pointwise", model, [inputs])
    assert path.read_bytes() == whole


# Windows.

PICTURES = [(1, 1, 7, 7), (2, 3, 9, 12), (1, 8, 7, 10), (3, 12, 8, 7), (2, 64, 23, 29)]


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}),
        ("MaxPool", {"kernel_shape": [2, 4], "strides": [2, 3], "dilations": [3, 1]}),
        ("AveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1}),
        ("AveragePool", {"kernel_shape": [5, 7], "pads": [2, 1, 0, 3]}),
        ("AveragePool", {"kernel_shape": [3, 2], "pads": [1] * 4, "count_include_pad": 1}),
    ],
)
def test_pools(cuda_runtime, precision, op, attributes):
    check_shapes(cuda_runtime, "pool", op, PICTURES, precision=precision, **attributes)


def test_windows_along_one_axis(cuda_runtime):
    shapes = [(2, 8, 5), (1, 8, 300)]
    check_shapes(cuda_runtime, "pool", "MaxPool", shapes, kernel_shape=[4], pads=[1, 2])
    filters = [Const(random(8, 1, 5))]
    check_shapes(cuda_runtime, "depthwise", "Conv", shapes, filters, group=8, pads=[4, 0])


@pytest.mark.parametrize(
    ("channels", "kernel", "stride", "dilation", "activation"),
    [
        (64, (3, 3), 1, 1, "Relu"),
        (64, (3, 3), 2, 1, "HardSwish"),
        (64, (5, 5), 1, 1, "Tanh"),
        (64, (5, 5), 2, 1, "Relu"),
        (64, (7, 7), 1, 1, "Identity"),
        (40, (7, 7), 2, 1, "Relu"),
        (12, (3, 3), 1, 2, "Relu"),
        (8, (2, 4), 3, 1, "Sigmoid"),
        (7, (3, 3), 2, 1, "Relu"),
        (2, (5, 1), 1, 1, "Relu"),
    ],
)
def test_depthwise(cuda_runtime, precision, channels, kernel, stride, dilation, activation):
    window = {
        "group": channels,
        "strides": [stride] * 2,
        "dilations": [dilation] * 2,
        "pads": [kernel[0] // 2 * dilation, kernel[1] // 2 * dilation] * 2,
    }
    nodes = [
        node("Conv", "x w b", "product", **window),
        node("Add", "product x", "sum") if stride == 1 else node("Identity", "product", "sum"),
        node(activation, "sum", "y"),
    ]
    constants = {"w": random(channels, 1, *kernel) / 8, "b": random(channels)}
    model = make_model(nodes, {"x": (np.float32, ["n", channels, "h", "w"])}, "y", constants)
    # Only the last is large enough for a float32 thread to take several pixels.
    sizes = [(1, 1, 1), (3, 6, 9), (1, 8, 16 * stride), (2, 67 * stride, 71 * stride)]
    requests = [{"x": random(n, channels, height, width)} for n, height, width in sizes]
    check(cuda_runtime, "depthwise", model, requests, precision)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(
    ("filters", "attributes", "activation"),
    [
        ((64, 3, 9, 9), {"strides": [2, 2], "pads": [4] * 4}, "Relu"),
        ((16, 3, 3, 3), {"strides": [3, 3], "auto_pad": "SAME_UPPER"}, "HardSwish"),
        ((96, 4, 4, 4), {"strides": [4, 4]}, "Identity"),
        ((104, 1, 2, 3), {"strides": [3, 1], "dilations": [1, 2], "pads": [0, 1, 2, 3]}, "Tanh"),
    ],
)
def test_stem(cuda_runtime, precision, filters, attributes, activation):
    nodes = [node("Conv", "x w b", "sum", **attributes), node(activation, "sum", "y")]
    constants = {"w": random(*filters) / 8, "b": random(filters[0])}
    model = make_model(nodes, {"x": (np.float32, ["n", filters[1], "h", "w"])}, "y", constants)
    sizes = [(1, 4, 4), (1, 32, 32), (2, 37, 67), (140, 5, 4)]
    requests = [{"x": random(n, filters[1], height, width)} for n, height, width in sizes]
    check(cuda_runtime, "stem", model, requests[:2], precision)
    check(cuda_runtime, "stem", model, requests[2:], precision, by_option=True)


@pytest.mark.parametrize(
    ("filters", "attributes"),
    [
        ((16, 8, 2, 2), {"strides": [2, 2]}),
        ((8, 24, 3, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [1, 0]}),
        ((24, 3, 4, 5), {"strides": [3, 2], "pads": [3, 0, 0, 4], "group": 2}),
        ((8, 8, 3, 2), {"pads": [0, 1, 2, 0]}),
    ],
)
def test_transposed_convolution(cuda_runtime, filters, attributes):
    shapes = [(1, filters[0], 1, 2), (3, filters[0], 5, 9)]
    others = [Const(random(*filters)), Const(random(filters[1] * attributes.get("group", 1)))]
    check_shapes(
        cuda_runtime, "tiles by phase", "ConvTranspose", shapes, others, "fp16", **attributes
    )


# Folds.


def test_global_pool(cuda_runtime, precision):
    shapes = [(1, 2048, 7, 7), (3, 8, 1, 1), (2, 5, 3, 4), (1, 16, 70, 71), (2, 3, 200, 131)]
    requests = [{"x": random(*shape) + 1} for shape in shapes]
    # The first pool leaves channels innermost.
    nodes = [node("MaxPool", "x", "m", kernel_shape=[2, 2], pads=[1, 1, 0, 0])]
    nodes += [node("GlobalAveragePool", name, f"mean_{name}") for name in "mx"]
    model = make_model(nodes, requests[0], "mean_m mean_x", dynamic=True)
    check(cuda_runtime, "reduce", model, requests, precision)


@pytest.mark.parametrize("kind", ["Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare"])
@pytest.mark.parametrize("axes", [[2], [1], [0, 1, 2]])
def test_reductions(cuda_runtime, kind, axes):
    shapes = [(1, 1, 1), (2, 3, 5), (3, 33, 8), (2, 4, 1028), (1, 9000, 12), (2, 1, 40001)]
    requests = [{"in0": random(*shape) + 1} for shape in shapes]
    arguments = [requests[0]["in0"], Const(ints(*axes))]
    model, _ = node_model(f"Reduce{kind}", arguments, dynamic=True, keepdims=0)
    check(cuda_runtime, "reduce", model, requests)


@pytest.mark.parametrize("length", [2, 7, 8, 96, 770, 1024, 8200])
def test_layer_norm(cuda_runtime, precision, length):
    shapes = [(1, 1, length), (3, max(20000 // length, 2), length)]
    parameters = [Const(random(length)), Const(random(length))]
    check_shapes(
        cuda_runtime, "layer norm", "LayerNormalization", shapes, parameters, precision, epsilon=0.1
    )


def test_layer_norm_over_several_axes_far_from_zero(cuda_runtime):
    model, inputs = node_model(
        "LayerNormalization", [random(3, 5, 12) + 50, Const(random(5, 12))], axis=1
    )

    def expect(model, inputs):
        return reference(model, {"in0": inputs["in0"] - 50})

    check(cuda_runtime, "layer norm", model, [inputs], expect=expect)


@pytest.mark.parametrize(("op", "axis"), [("Softmax", -1), ("Softmax", 1), ("LogSoftmax", -1)])
def test_softmax(cuda_runtime, precision, op, axis):
    shapes = [(1, 1, 1), (2, 3, 7), (5, 16, 8), (3, 49, 49), (1, 2, 1000), (2, 1, 9001)]
    check_shapes(cuda_runtime, "softmax", op, shapes, precision=precision, axis=axis)


@pytest.mark.parametrize(("channels", "groups"), [(3, 3), (6, 2), (32, 32), (80, 2)])
def test_group_norm(cuda_runtime, precision, channels, groups):
    shapes = [(1, channels, 2, 3), (3, channels, 9, 5), (2, channels, 70, 2000 // channels + 1)]
    parameters = [Const(random(channels)), Const(random(channels))]
    op = "InstanceNormalization" if groups == channels else "GroupNormalization"
    attributes = {} if groups == channels else {"num_groups": groups}
    check_shapes(cuda_runtime, "group norm", op, shapes, parameters, precision, **attributes)


# Moves.


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.int64])
def test_transposing_copies(cuda_runtime, dtype):
    shapes = [(2, 3, 4), (1, 2, 1025), (3, 700, 3), (2, 32, 64), (2, 65, 33), (1, 21, 500)]
    requests = [{"in0": random(*shape, dtype=dtype)} for shape in shapes]
    model, _ = node_model("Transpose", [requests[0]["in0"]], dynamic=True, perm=[0, 2, 1])
    check(cuda_runtime, "copy", model, requests)


@pytest.mark.parametrize("widths", [(8, 16), (4, 2, 6), (1, 3), (4,) * 19])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_concat(cuda_runtime, widths, dtype):
    parts = [random(2, 70, width, dtype=dtype) for width in widths]
    model, inputs = node_model("Concat", parts, axis=2)
    check(cuda_runtime, "concat", model, [inputs])


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(0, 2, 0, 1, 3, 0), (1, 0, 3, 0, -1, 2)])
def test_pad(cuda_runtime, precision, mode, pads):
    shapes = [(2, 5, 5), (3, 6, 6), (2, 37, 24)]
    others = [Const(ints(*pads)), Const(1.5, np.float32)]
    if mode == "wrap":
        others[0] = Const(np.abs(ints(*pads)))
    check_shapes(cuda_runtime, "pad", "Pad", shapes, others, precision, mode=mode)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather(cuda_runtime, precision, axis):
    indices = [Const(ints(2, -1, 0, 2, 1, -3).reshape(2, 3))]
    shapes = [(3, 3, 3), (4, 5, 6), (3, 50, 40)]
    check_shapes(cuda_runtime, "gather", "Gather", shapes, indices, precision, axis=axis)


def test_gather_reports_an_index_out_of_range(cuda_runtime):
    model, inputs = node_model("Gather", [random(4, 8), ints(1, 4)])
    with pytest.raises(snugrt.Error, match="index"):
        load(cuda_runtime, model).run(inputs)


@pytest.mark.parametrize(
    ("mode", "transform"),
    [("nearest", "asymmetric"), ("linear", "half_pixel"), ("linear", "align_corners")],
)
def test_resize(cuda_runtime, precision, mode, transform):
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    # The pools put channels innermost on both sides of the second Resize.
    nodes = [
        node("Resize", ["x", "", "scales"], "y", **attributes),
        node("MaxPool", "x", "before", kernel_shape=[2, 1]),
        node("Resize", ["before", "", "scales"], "after", **attributes),
        node("MaxPool", "after", "z", kernel_shape=[2, 1]),
    ]
    requests = [{"x": random(*shape)} for shape in PICTURES]
    constants = {"scales": np.array([1, 1, 2.5, 0.75], np.float32)}
    model = make_model(nodes, requests[0], "y z", constants, dynamic=True)
    check(cuda_runtime, "resize", model, requests, precision)


# Attention.


@pytest.mark.parametrize(
    ("depth", "width"), [(8, 8), (32, 32), (64, 64), (80, 48), (128, 128), (5, 3), (40, 136)]
)
@pytest.mark.parametrize("masked", [False, True])
def test_attention(cuda_runtime, precision, depth, width, masked):
    nodes = [
        node("Transpose", "q", "queries", perm=[0, 2, 1, 3]),
        node("Transpose", "k", "keys", perm=[0, 2, 3, 1]),
        node("Transpose", "v", "values", perm=[0, 2, 1, 3]),
        node("MatMul", "queries keys", "products"),
        node("Mul", "products scale", "scaled"),
        node("Add", "scaled mask", "scores") if masked else node("Identity", "scaled", "scores"),
        node("Softmax", "scores", "weights"),
        node("MatMul", "weights values", "heads"),
        node("Transpose", "heads", "y", perm=[0, 2, 1, 3]),
    ]
    shapes = {"q": ["n", "s", 2, depth], "k": ["n", "t", 2, depth], "v": ["n", "t", 2, width]}
    shapes |= {"mask": ["n", 1, "s", "t"]} if masked else {}
    declared = {name: (np.float32, shape) for name, shape in shapes.items()}
    model = make_model(nodes, declared, "y", {"scale": np.float32(depth**-0.5)})
    requests = []
    few = [(1, 1, 1), (2, 17, 15), (1, 64, 64), (1, 67, 133), (1, 3, 400)]
    # These fill the chip. With more than 64 keys, Hopper takes them with one to three warpgroups
    # in a block, some of them idle, and with one or many heads for each block.
    many = [(30, 67, 53), (30, 67, 83), (33, 200, 128), (20, 530, 385), (250, 257, 258)]
    for n, s, t in few + many:
        sizes = {"n": n, "s": s, "t": t}
        inputs = {name: random(*[sizes.get(d, d) for d in dims]) for name, dims in shapes.items()}
        if masked:
            # Some queries see nothing of the first tile of keys.
            inputs["mask"][:, :, ::3, : t // 2] = -np.inf
        requests.append(inputs)
    # Scores that rise and fall steeply along the keys, so that the softmax must change its base.
    steep = dict(requests[-2])
    ramp = np.abs(np.linspace(-1, 1, steep["k"].shape[1], dtype=np.float32))
    steep["k"] = steep["k"] * 2 ** np.round(5 * (1 - ramp) - 3)[:, None, None]
    requests.append(steep)
    widest = 64 if os.environ.get("SNUG_IMITATE") == "sm_75" else 128
    fits = precision != "fp32" and depth % 8 == 0 and max(depth, width) <= widest
    kernel = "attention on tensor cores" if fits else "attention"
    check(cuda_runtime, kernel, model, requests, precision)


@pytest.mark.parametrize("guarded", [False, True])
def test_attention_drops_nan_in_hidden_keys(cuda_runtime, precision, guarded):
    """With the guard that PyTorch exports, a query that sees a NaN gives zeros."""
    nodes = [
        node("Transpose", "k", "keys", perm=[0, 2, 1]),
        node("MatMul", "q keys", "products"),
        node("Greater", "m zero", "seen"),
        node("Where", "seen products low", "scores"),
        node("Softmax", "scores", "p"),
        node("IsNaN", "p", "lost"),
        node("Where", "lost zero p", "weights") if guarded else node("Identity", "p", "weights"),
        node("MatMul", "weights v", "y"),
    ]
    shapes = {"q": ["n", "s", 16], "k": ["n", "t", 16], "v": ["n", "t", 16], "m": ["n", "s", "t"]}
    declared = {name: (np.float32, shape) for name, shape in shapes.items()}
    model = make_model(nodes, declared, "y", {"zero": np.float32(0), "low": np.float32(-np.inf)})
    requests = []
    for n, s, t in [(1, 3, 5), (2, 17, 133), (60, 67, 83)]:
        inputs = {"q": random(n, s, 16) / 4, "k": random(n, t, 16), "v": random(n, t, 16)}
        inputs["m"] = np.ones((n, s, t), np.float32)
        inputs["k"][:, -1], inputs["k"][:, 2] = np.nan, np.inf
        inputs["m"][:, 1:, [2, -1]] = 0
        requests.append(inputs)
    kernel = "attention" if precision == "fp32" else "attention on tensor cores"
    check(cuda_runtime, kernel, model, requests, precision)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("layout", ["planes", "pixels"])
def test_grid_sample(cuda_runtime, open_runtime, precision, mode, padding, layout):
    """Pools before and after it ask for channels innermost."""
    pool = {"op": "MaxPool", "kernel_shape": [1, 1]} if layout == "pixels" else {"op": "Identity"}
    nodes = [
        node(inputs="x", outputs="a", **pool),
        node("GridSample", "a grid", "b", mode=mode, padding_mode=padding, align_corners=1),
        node(inputs="b", outputs="y", **pool),
    ]
    declared = {"x": (np.float32, ["n", "c", "h", "w"]), "grid": (np.float32, ["n", "s", "t", 2])}
    requests = [
        # Numbers that every precision holds exactly. Some points lie outside the picture.
        {
            "x": np.round(random(n, c, 7, 10) * 16) / 16,
            "grid": np.round(random(n, s, t, 2) * 24) / 32,
        }
        for n, c, s, t in [(1, 1, 1, 6), (2, 3, 5, 9), (3, 16, 33, 4), (1, 21, 6, 40)]
    ]
    model = make_model(nodes, declared, "y")
    oracle = load(open_runtime("test"), model)
    check(
        cuda_runtime,
        "grid_sample",
        model,
        requests,
        precision,
        expect=lambda _, inputs: oracle.run(inputs),
    )


@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_arg_max(cuda_runtime, open_runtime, dtype, axis, op, last):
    """Whole numbers make ties."""
    options = {"axis": axis, "select_last_index": last, "keepdims": last}
    model, _ = node_model(op, [random(1, 1, 1, dtype=dtype)], dynamic=True, **options)
    requests = []
    for shape in [(1, 1, 1), (2, 21, 300), (3, 1000, 5), (1, 2, 70000), (40, 33, 257)]:
        values = np.round(random(*shape) * 2).astype(dtype)
        values[0, 0] = -np.inf
        values[-1, 1::7, ::3] = np.nan
        requests.append({"in0": values})
    oracle = load(open_runtime("test"), model)
    check(cuda_runtime, "arg_max", model, requests, expect=lambda _, inputs: oracle.run(inputs))
