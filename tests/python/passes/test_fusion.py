"""Each spelling of a pattern becomes one operator, and each near miss stays as it is.

Every case is also compared with ONNX Runtime, at two sets of sizes from one engine, and with
its unfused form on inputs that are empty or hold zeros, NaN or infinity.
"""

import numpy as np
import pytest

from net import ACTIVATIONS, batch_norm, table
from support import assert_close, ints

SIZES = ({"n": 1, "m": 1, "h": 9, "w": 6}, {"n": 3, "m": 3, "h": 8, "w": 11})

f32 = np.float32


@pytest.fixture
def compiled(runtime, net):
    """Checks the net's results, and gives the number of its device nodes by operator."""

    def check(outputs, sizes=SIZES):
        outputs = [outputs] if isinstance(outputs, str) else outputs
        net.check(runtime, outputs, sizes)
        net.check_rewrites(runtime, outputs, sizes[-1])
        return net.operators(runtime, *outputs)

    return check


def conv(net, x, outputs=8, inputs=4, size=1, **attributes):
    return net.add("Conv", x, net.noise(outputs, inputs, size, size, scale=0.5), **attributes)


def linear(net, x, inputs=8, outputs=8):
    product = net.add("MatMul", x, net.noise(inputs, outputs, scale=0.4))
    return net.add("Add", net.noise(outputs), product)


def chain(net, x, *steps):
    """Applies (operator, other inputs...) in turn; numbers become float32."""
    for op, *others in steps:
        x = net.add(
            op, x, *(f32(item) if isinstance(item, int | float) else item for item in others)
        )
    return x


# ---- Activations ----


def erf_gate(net, x, root=2**0.5):
    return chain(net, x, ("Div", root), ("Erf",), ("Add", 1))


def tanh_gate(net, x, cube, factor=0.044715):
    inner = net.add("Add", x, net.add("Mul", f32(factor), cube))
    return chain(net, inner, ("Mul", 0.7978845608), ("Tanh",), ("Add", 1))


def fast_gelu(net, x):
    square = chain(net, x, ("Mul", 0.044715), ("Mul", x), ("Add", 1))
    gate = chain(net, x, ("Mul", 0.7978845608), ("Mul", square), ("Tanh",), ("Add", 1))
    return chain(net, x, ("Mul", 0.5), ("Mul", gate))


def erfc_gelu(net, x):
    gate = net.add("Sub", f32(1), chain(net, x, ("Neg",), ("Mul", 0.70710677), ("Erf",)))
    return chain(net, x, ("Mul", 0.5), ("Mul", gate))


def relu6(net, x, top=6):
    return chain(net, x, ("Add", 3), ("Clip", 0, top))


SPELLINGS = {
    **ACTIVATIONS,
    "gelu_half_last": lambda net, x: chain(net, x, ("Mul", erf_gate(net, x)), ("Mul", 0.5)),
    "gelu_half_first": lambda net, x: chain(net, x, ("Mul", 0.5), ("Mul", erf_gate(net, x))),
    "gelu_half_gate": lambda net, x: chain(net, erf_gate(net, x), ("Div", 2), ("Mul", x)),
    "gelu_erfc": erfc_gelu,
    "gelu_pow": lambda net, x: chain(
        net, tanh_gate(net, x, chain(net, x, ("Pow", 3))), ("Mul", 0.5), ("Mul", x)
    ),
    "gelu_products": lambda net, x: chain(
        net, tanh_gate(net, x, chain(net, x, ("Mul", x), ("Mul", x))), ("Mul", x), ("Mul", 0.5)
    ),
    "gelu_factored": fast_gelu,
    "silu_swapped": lambda net, x: chain(net, x, ("Sigmoid",), ("Mul", x)),
    "swish_of_paddle": lambda net, x: chain(net, x, ("Mul", 1), ("Sigmoid",), ("Mul", x)),
    "hard_swish_gate": lambda net, x: net.add("Mul", x, net.add("HardSigmoid", x, alpha=1 / 6)),
    "hard_swish_divided": lambda net, x: chain(net, x, ("Mul", relu6(net, x)), ("Div", 6)),
    "hard_swish_scaled": lambda net, x: chain(net, relu6(net, x), ("Mul", 0.166667), ("Mul", x)),
    "hard_sigmoid_relu6": lambda net, x: chain(net, relu6(net, x), ("Div", 6)),
    "hard_sigmoid_keras": lambda net, x: chain(net, x, ("Mul", 0.2), ("Add", 0.5), ("Clip", 0, 1)),
    "relu_min": lambda net, x: chain(net, x, ("Relu",), ("Min", 1.5)),
    "min_max": lambda net, x: chain(net, x, ("Min", 1), ("Max", -0.5)),
    "clip_above": lambda net, x: net.add("Clip", x, "", f32(0.5)),
    "prelu_scalar": lambda net, x: chain(net, x, ("PRelu", 0.3)),
}

NEAR_ACTIVATIONS = {
    "wrong_root": lambda net, x: chain(net, x, ("Mul", erf_gate(net, x, 1.4)), ("Mul", 0.5)),
    "wrong_half": lambda net, x: chain(net, x, ("Mul", erf_gate(net, x)), ("Mul", 0.51)),
    "wrong_cube": lambda net, x: chain(
        net, tanh_gate(net, x, chain(net, x, ("Pow", 3)), 0.05), ("Mul", 0.5), ("Mul", x)
    ),
    "quick_gelu": lambda net, x: chain(net, x, ("Mul", 1.702), ("Sigmoid",), ("Mul", x)),
    "other_slope": lambda net, x: net.add("Mul", x, net.add("HardSigmoid", x)),
    "other_top": lambda net, x: chain(net, x, ("Mul", relu6(net, x, 5)), ("Div", 6)),
    "crossed_bounds": lambda net, x: chain(net, x, ("Min", -1), ("Max", 1), ("Add", x)),
}


@table("activation", SPELLINGS)
def test_a_layer_takes_its_activation(net, compiled, activation):
    y = activation(net, conv(net, net.input("n", 4, "h", "w")))
    z = activation(net, linear(net, net.input("n", "h", 8)))
    assert compiled([y, z]) == {"Conv": 1, "Linear": 1}


@table("activation", NEAR_ACTIVATIONS)
def test_a_near_activation_stays_outside(net, compiled, activation):
    y = activation(net, conv(net, net.input("n", 4, "h", "w")))
    assert compiled(y) == {"Conv": 1, "Pointwise": 1}


def test_constants_rounded_to_float16_still_match(net, compiled):
    x = net.input("n", "h", 8, dtype=np.float16)
    x = net.add("MatMul", x, net.noise(8, 8).astype(np.float16))
    gate = chain(net, x, ("Div", np.float16(2**0.5)), ("Erf",), ("Add", np.float16(1)))
    y = chain(net, x, ("Mul", gate), ("Mul", np.float16(0.5)))
    y = net.add("MatMul", y, net.noise(8, 8).astype(np.float16))
    steps = compiled(y)
    assert steps["Linear"] == 2
    assert steps["Pointwise"] in (0, 2), "only the conversions of the input and output may remain"


def test_float64_is_left_as_written(net, compiled):
    y = net.add("MatMul", net.input("n", 8, dtype=np.float64), net.noise(8, 8).astype(np.float64))
    assert compiled(net.add("Relu", y)) == {"MatMul": 1, "Pointwise": 1}


def test_a_scalar_of_higher_rank_still_widens_the_result(net, compiled):
    x = linear(net, net.input("n", 8))
    y = chain(net, x, ("Mul", erf_gate(net, x)), ("Mul", np.full((1, 1, 1), 0.5, f32)))
    assert compiled(y)["Linear"] == 1


# ---- LayerNormalization ----


def mean(net, x, axes, **attributes):
    return net.add("ReduceMean", x, ints(*axes), **attributes)


def normalised(net, x, axes, style, variance_axes=None):
    centred = net.add("Sub", x, mean(net, x, axes))
    square = chain(net, centred, ("Mul", centred) if style == "reciprocal" else ("Pow", 2))
    variance = mean(net, square, variance_axes or axes)
    if style == "moments":
        average = mean(net, x, axes)
        squares = mean(net, net.add("Mul", x, x), axes)
        variance = net.add("Sub", squares, net.add("Mul", average, average))
    variance = net.add("Add", f32(1e-3), variance)
    if style == "reciprocal":
        return chain(net, variance, ("Sqrt",), ("Reciprocal",), ("Mul", centred))
    if style == "power":
        return chain(net, variance, ("Pow", -0.5), ("Mul", centred))
    return net.add("Div", centred, net.add("Sqrt", variance))


@pytest.mark.parametrize("style", ["quotient", "reciprocal", "power", "moments"])
@table(
    "dims, axes, parameters",
    {
        "last": (("n", "h", 16), [-1], (16,)),
        "last_two": (("n", 5, 16), [1, 2], (5, 16)),
        "channels_first": (("n", 16, "h", "w"), [1], (16, 1, 1)),
    },
)
def test_layer_norm(net, compiled, style, dims, axes, parameters):
    y = normalised(net, net.input(*dims), axes, style)
    y = net.add("Add", net.add("Mul", net.noise(*parameters), y), net.noise(*parameters))
    assert compiled(y) == {"LayerNormalization": 1}


@pytest.mark.parametrize("op", [None, "Mul", "Add"])
def test_layer_norm_with_fewer_parameters(net, compiled, op):
    y = normalised(net, net.input("n", "h", 16), [2], "quotient")
    assert compiled(net.add(op, y, net.noise(16)) if op else y) == {"LayerNormalization": 1}


def test_layer_norm_of_tensorflow(net, compiled):
    x = net.input("n", "h", 16)
    average = mean(net, x, [2])
    centred = net.add("Sub", x, average)
    variance = mean(net, net.add("Mul", centred, centred), [2])
    factor = chain(net, variance, ("Add", 1e-6), ("Sqrt",), ("Reciprocal",), ("Mul", net.noise(16)))
    offset = net.add("Sub", net.noise(16), net.add("Mul", average, factor))
    assert compiled(net.add("Add", net.add("Mul", x, factor), offset)) == {"LayerNormalization": 1}


def test_a_scale_along_another_axis_stays_outside_the_norm(net, compiled):
    y = net.add("Mul", normalised(net, net.input("n", 6, 6), [2], "quotient"), net.noise(6, 1))
    assert compiled(y) == {"LayerNormalization": 1, "Pointwise": 1}


@table("axes, variance_axes", {"unlike": ([2], [1]), "scattered": ([0, 2], None)})
def test_other_statistics_are_no_layer_norm(net, compiled, axes, variance_axes):
    y = normalised(net, net.input("n", 6, 6), axes, "quotient", variance_axes)
    assert "LayerNormalization" not in compiled(y)


def standardized(net, x, axes):
    centred = net.add("Sub", x, net.add("ReduceMean", x, ints(*axes)))
    variance = net.add("ReduceMean", net.add("Mul", centred, centred), ints(*axes))
    return net.add("Div", centred, chain(net, variance, ("Add", 1e-5), ("Sqrt",)))


def in_groups(net, x, shape, normalize):
    return net.add("Reshape", normalize(net.add("Reshape", x, shape)), net.add("Shape", x))


def split_axis(net, x, axis):
    before, after = net.add("Shape", x, end=axis), net.add("Shape", x, start=axis + 1)
    return net.add("Concat", before, ints(2, 4), after, axis=0)


def group_norm_of_keras(net, x):
    def normalize(y):
        return chain(net, standardized(net, y, (1, 2, 4)), ("Mul", net.noise(2, 4)))

    x = net.add("Transpose", x, perm=[0, 2, 3, 1])
    y = in_groups(net, x, split_axis(net, x, 3), normalize)
    return net.add("Transpose", y, perm=[0, 3, 1, 2])


def instance_norm_of_tensorflow(net, x):
    x = net.add("Transpose", x, perm=[0, 2, 3, 1])
    mean = net.add("ReduceMean", x, ints(1, 2))
    variance = chain(net, x, ("Sub", mean), ("Pow", 2), ("ReduceMean", ints(1, 2)))
    factor = chain(net, variance, ("Add", 1e-3), ("Sqrt",), ("Reciprocal",), ("Mul", net.noise(8)))
    offset = net.add("Sub", net.noise(8), net.add("Mul", mean, factor))
    return net.add(
        "Transpose", net.add("Add", net.add("Mul", x, factor), offset), perm=[0, 3, 1, 2]
    )


CHANNEL_NORMS = {
    "operator": lambda net, x: net.add(
        "GroupNormalization", x, net.noise(8), net.noise(8), num_groups=2
    ),
    "pytorch": lambda net, x: in_groups(
        net,
        x,
        ints(0, 2, -1),
        lambda y: net.add("InstanceNormalization", y, net.noise(2), net.noise(2)),
    ),
    "rows": lambda net, x: in_groups(net, x, ints(0, 2, -1), lambda y: standardized(net, y, [2])),
    "five_axes": lambda net, x: in_groups(
        net, x, split_axis(net, x, 1), lambda y: standardized(net, y, (2, 3, 4))
    ),
    "keras": group_norm_of_keras,
    "instance": lambda net, x: standardized(net, x, (2, 3)),
    "instance_of_tensorflow": instance_norm_of_tensorflow,
}


@table("norm", CHANNEL_NORMS)
def test_a_group_norm_takes_its_scale_and_activation(net, compiled, norm):
    x = norm(net, conv(net, net.input("n", 4, "h", "w")))
    x = chain(net, x, ("Mul", net.noise(8, 1, 1)), ("Add", net.noise(8, 1, 1)))
    y = conv(net, ACTIVATIONS["silu"](net, x), inputs=8)
    assert compiled(y) == {"Conv": 2, "GroupNormalization": 1}


def test_groups_that_cut_through_channels_stay_as_written(net, compiled):
    def normalize(y):
        return net.add("InstanceNormalization", y, net.noise(3), net.noise(3))

    y = in_groups(net, net.input("n", 4, "h", 6), ints(0, 3, -1), normalize)
    assert compiled(y) == {"InstanceNormalization": 1}


# ---- Attention ----


def attend(net, between=lambda scores: scores, *, lead=("n", 2), on_q=(), on_k=(), on_keys=()):
    q, k, v = net.input(*lead, "h", 8), net.input(*lead, "w", 8), net.input(*lead, "w", 16)
    order = [*range(len(lead)), len(lead) + 1, len(lead)]
    keys = chain(net, net.add("Transpose", chain(net, k, *on_k), perm=order), *on_keys)
    scores = between(net.add("MatMul", chain(net, q, *on_q), keys))
    return net.add("MatMul", net.add("Softmax", scores, axis=-1), v)


@pytest.mark.parametrize("lead", [("n",), ("n", 2)], ids=["3d", "4d"])
@table(
    "on_scores, options",
    {
        "unscaled": ((), {}),
        "scores": ([("Div", 8**0.5)], {}),
        "queries": ((), {"on_q": [("Mul", 0.3)]}),
        "keys": ((), {"on_k": [("Mul", 0.3)]}),
        "both": ((), {"on_q": [("Mul", 0.6)], "on_keys": [("Mul", 0.6)]}),
    },
)
def test_attention_wherever_the_scale_is(net, compiled, lead, on_scores, options):
    y = attend(net, lambda scores: chain(net, scores, *on_scores), lead=lead, **options)
    assert compiled(y) == {"ScaledAttention": 1}


def test_attention_with_a_scale_from_the_shape(net, compiled):
    x = net.input("n", 2, "h", 8)
    width = net.add("Cast", net.add("Shape", x, start=-1), to=1)
    root = net.add("Sqrt", net.add("Div", f32(1), net.add("Sqrt", width)))
    keys = net.add("Mul", net.add("Transpose", x, perm=[0, 1, 3, 2]), root)
    weights = net.add("Softmax", net.add("MatMul", net.add("Mul", x, root), keys))
    assert compiled(net.add("MatMul", weights, x)) == {"ScaledAttention": 1}


def test_attention_with_a_scale_that_is_an_input(net, compiled):
    y = attend(net, lambda scores: net.add("Mul", net.input(1), scores))
    assert compiled(y) == {"ScaledAttention": 1, "Pointwise": 1}


def test_a_mask_may_widen_the_scores(net, compiled):
    y = attend(net, lambda scores: net.add("Add", net.input("m", 1, "rows", "w"), scores))
    sizes = [{**size, "rows": size["h"]} for size in SIZES]
    sizes.append({"n": 1, "m": 2, "h": 1, "rows": 3, "w": 5})
    assert compiled(y, sizes) == {"ScaledAttention": 1}


def test_a_bias_is_scaled_with_the_scores(net, compiled):
    y = attend(net, lambda scores: chain(net, scores, ("Add", net.noise(2, 1, 1)), ("Mul", 0.5)))
    assert compiled(y) == {"ScaledAttention": 1}


@pytest.mark.parametrize(("fill", "fuses"), [(-np.inf, True), (-3e38, True), (-2, False)])
def test_attention_with_filled_scores(net, compiled, fill, fuses):
    hidden = net.input("n", 1, 1, "w", dtype=bool, fill=lambda x: x > x.min(-1, keepdims=True) + 1)
    y = attend(net, lambda scores: net.add("Where", hidden, f32(fill), scores))
    assert ("ScaledAttention" in compiled(y)) == fuses


@pytest.mark.parametrize("fill", [-np.inf, -3e38])
@pytest.mark.parametrize("biased", [False, True])
def test_a_hidden_key_may_hold_anything(runtime, net, fill, biased):
    def between(scores):
        scores = net.add("Add", scores, net.noise(2, 1, 1)) if biased else scores
        return net.add("Where", net.input("n", 1, 1, "w", dtype=bool), scores, f32(fill))

    y = attend(net, between)
    assert "ScaledAttention" in net.operators(runtime, y)
    feed = net.feed({"n": 2, "h": 5, "w": 7})
    feed["input3"][:] = np.arange(7) < 5
    (expected,) = net.onnx_runtime(net.model([y]))(*feed.values())
    feed["input1"][:, :, 5:] = [[np.nan], [np.inf]]
    assert_close(runtime.load(net.model([y]), precision="fp32").run(feed)[y], expected)


@pytest.mark.parametrize("guarded", [False, True])
def test_a_query_with_every_key_hidden(net, compiled, guarded):
    def hide_first_row(mask):
        mask[..., 0, :] = -np.inf
        return mask

    x = net.input("n", 2, 6, 8)
    scores = net.add("MatMul", x, net.add("Transpose", x, perm=[0, 1, 3, 2]))
    weights = chain(net, scores, ("Add", net.input(6, 6, fill=hide_first_row)), ("Softmax",))
    if guarded:
        weights = net.add("Where", net.add("IsNaN", weights), f32(0), weights)
    assert compiled(net.add("MatMul", weights, x)) == {"ScaledAttention": 1}


def test_attention_in_shifted_windows(net, compiled):
    x = net.add("Reshape", net.input("n", 4, 2, 9, 8), ints(-1, 2, 9, 8))
    scores = net.add("MatMul", x, net.add("Transpose", x, perm=[0, 1, 3, 2]))
    scores = chain(
        net,
        scores,
        ("Add", net.noise(1, 2, 9, 9)),
        ("Reshape", ints(-1, 4, 2, 9, 9)),
        ("Add", net.noise(1, 4, 1, 9, 9)),
        ("Reshape", ints(-1, 2, 9, 9)),
    )
    assert compiled(chain(net, scores, ("Softmax",), ("MatMul", x))) == {"ScaledAttention": 1}


def test_a_softmax_over_the_queries_is_no_attention(net, compiled):
    x = net.input("n", 6, 6)
    y = net.add("MatMul", net.add("Softmax", net.add("MatMul", x, x), axis=1), x)
    assert compiled(y) == {"MatMul": 2, "Softmax": 1}


def test_weights_that_are_an_output_are_computed_once(net, compiled):
    x = net.input("n", 6, 6)
    weights = net.add("Softmax", net.add("MatMul", x, x))
    assert compiled([weights, net.add("MatMul", weights, x)]) == {"MatMul": 2, "Softmax": 1}


# ---- Padding ----

MARGINS = ints(0, 0, 1, 0, 0, 0, 2, 1)


def pool(op, **attributes):
    return lambda net, x: net.add(op, x, kernel_shape=[3, 3], strides=[2, 2], **attributes)


@table(
    "reader, arguments, folds",
    {
        "conv": (lambda net, x: conv(net, x, size=3, pads=[1, 1, 0, 0]), [MARGINS], True),
        "conv_valid": (lambda net, x: conv(net, x, size=3, auto_pad="VALID"), [MARGINS], True),
        "conv_axes": (conv, [ints(1, 2), "", ints(-1)], True),
        "conv_same": (lambda net, x: conv(net, x, auto_pad="SAME_UPPER"), [MARGINS], False),
        "conv_ones": (conv, [MARGINS, f32(1)], False),
        "conv_batch": (conv, [ints(1, 0, 1, 1, 0, 0, 1, 1)], False),
        "average": (pool("AveragePool"), [MARGINS], True),
        "average_uncounted": (pool("AveragePool", pads=[1, 1, 0, 0]), [MARGINS], False),
        "average_ceil": (pool("AveragePool", ceil_mode=1), [MARGINS], False),
        "max": (pool("MaxPool"), [MARGINS, f32(-np.inf)], True),
        "max_zeros": (pool("MaxPool"), [MARGINS], False),
    },
)
def test_padding(net, compiled, reader, arguments, folds):
    y = reader(net, net.add("Pad", net.input("n", 4, "h", "w"), *arguments))
    assert ("Pad" not in compiled(y)) == folds


def test_reflection_stays_a_pad(net, compiled):
    y = conv(net, net.add("Pad", net.input("n", 4, "h", "w"), MARGINS, mode="reflect"))
    assert compiled(y) == {"Pad": 1, "Conv": 1}


def test_zeros_after_a_relu_fold_into_a_max_pool(net, compiled):
    x = chain(net, conv(net, net.input("n", 4, "h", "w")), ("Relu",), ("Pad", MARGINS))
    assert compiled(pool("MaxPool")(net, x)) == {"Conv": 1, "MaxPool": 1}


def test_padding_folds_across_a_transpose(net, compiled):
    x = net.add("Pad", net.input("n", "h", "w", 4), ints(0, 1, 0, 0, 0, 2, 1, 0))
    assert compiled(conv(net, net.add("Transpose", x, perm=[0, 3, 1, 2]), size=3)) == {"Conv": 1}


# ---- Channel shuffles ----


@table(
    "widths, groups, fuses",
    {
        "halves": ([6, 6], 2, True),
        "thirds": ([4, 4, 4], 3, True),
        "uneven": ([4, 8], 2, False),
        "more_groups": ([6, 6], 4, False),
    },
)
def test_a_channel_shuffle_joins_its_concatenation(runtime, net, compiled, widths, groups, fuses):
    x = net.input("n", 4, 5, 7)
    y = net.add("Concat", *(conv(net, x, width) for width in widths), axis=1)
    y = net.add("Reshape", y, ints(0, groups, 12 // groups, 5, 7))
    y = net.add("Reshape", net.add("Transpose", y, perm=[0, 2, 1, 3, 4]), ints(0, 12, 5, 7))
    y = conv(net, y, inputs=12)
    assert compiled(y) == {"Conv": len(widths) + 1, "Concat": 1}
    steps = runtime.load(net.model([y])).plan({x: (3, 4, 5, 7)}).steps
    last = max(index for index, step in enumerate(steps) if step.endswith("(Conv)"))
    assert steps[last - 1].endswith("(Concat)") == fuses


# ---- Layers ----


@table(
    "op, weights, groups",
    {
        "plain": ("Conv", (8, 4, 3, 3), 1),
        "grouped": ("Conv", (8, 1, 3, 3), 4),
        "transposed": ("ConvTranspose", (4, 8, 2, 2), 1),
        "transposed_grouped": ("ConvTranspose", (4, 4, 2, 2), 2),
    },
)
def test_scales_and_shifts_fold_into_a_convolution(net, compiled, op, weights, groups):
    y = net.add(op, net.input("n", 4, "h", "w"), net.noise(*weights), net.noise(8), group=groups)
    y = net.add("Sub", net.noise(1, 8, 1, 1), batch_norm(net, y))
    y = chain(net, y, ("Mul", net.noise(8, 1, 1)), ("Div", 3), ("Sub", 0.5), ("Relu",))
    assert compiled(y) == {op: 1}


@pytest.mark.parametrize("transposed", [0, 1])
def test_gemm_and_batch_norm_become_one_linear(net, compiled, transposed):
    weights = net.noise(*((8, 5) if transposed else (5, 8)))
    y = net.add(
        "Gemm", net.input("n", 5), weights, net.noise(8), alpha=0.5, beta=2.0, transB=transposed
    )
    assert compiled(batch_norm(net, y)) == {"Linear": 1}


@table(
    "steps",
    {
        "along_the_width": [("Mul", np.arange(8, dtype=f32))],
        "after_the_activation": [("Relu",), ("Mul", -2)],
        "as_a_divisor": [("Relu",), ("Add", 1), ("Reciprocal",)],
        "channels_split": [("Reshape", ints(0, 2, 4, 8, 8)), ("Add", np.ones((4, 1, 1), f32))],
        "not_finite": [("Div", 0)],
    },
)
def test_arithmetic_that_cannot_fold(net, compiled, steps):
    y = chain(net, conv(net, net.input("n", 4, 8, 8)), *steps)
    assert compiled(y) == {"Conv": 1, "Pointwise": 1}


def test_a_value_with_another_user_is_left_alone(net, compiled):
    y = conv(net, net.input("n", 4, "h", "w"))
    assert compiled([y, chain(net, y, ("Mul", 2), ("Relu",))]) == {"Conv": 1, "Pointwise": 1}


@pytest.mark.parametrize(("width", "folds"), [(8, True), (256, False)])
def test_shared_weights_are_copied_only_if_small(runtime, net, compiled, width, folds):
    weights = net.constant(net.noise(width, width))
    first, second = (net.add("MatMul", net.input("n", width), weights) for _ in range(2))
    scaled = net.add("Mul", first, net.noise(width))
    counts = compiled([scaled, second])
    dump = runtime.load(net.model([scaled, second])).dump()
    assert counts["Linear"] == 2
    # A scale that stays out of the weights is a kernel, or on a GPU the tail of the epilogue.
    assert counts["Pointwise"] + dump.count("%affine") == (not folds)


def test_a_downsampling_block_fuses_at_any_size(net, compiled):
    x = net.input("n", 4, "h", "w")
    narrowed = net.add("Relu", conv(net, x, outputs=4))
    main = batch_norm(net, conv(net, narrowed, size=3, pads=[1] * 4, strides=[2, 2]))
    shortcut = batch_norm(net, conv(net, x, strides=[2, 2]))
    assert compiled(chain(net, main, ("Add", shortcut), ("Relu",))) == {"Conv": 3}


def test_a_scale_after_the_residual_stays_outside(net, compiled):
    x = net.input("n", 4, "h", "w")
    y = chain(net, conv(net, x, 4), ("Add", x), ("Mul", net.noise(4, 1, 1)))
    assert compiled(y) == {"Conv": 1, "Pointwise": 1}


def test_a_sum_that_may_widen_the_layer_stays_outside(net, compiled):
    y = net.add("Add", conv(net, net.input("n", 4, "h", "w")), net.input("m", 8, "h", "w"))
    sizes = [{"n": n, "m": m, "h": 3, "w": 4} for n, m in [(2, 2), (1, 3), (3, 1)]]
    assert compiled(y, sizes) == {"Conv": 1, "Pointwise": 1}


def test_a_residual_that_may_stretch_still_fuses(net, compiled):
    y = net.add("Add", conv(net, net.input(2, 4, 3, 4)), net.input("m", 8, 3, 4))
    assert compiled(y, [{"m": 2}, {"m": 1}]) == {"Conv": 1}


def test_layer_scale_and_residual_fuse_across_a_transpose(net, compiled):
    x = conv(net, net.input("n", 4, "h", "w"))
    y = linear(net, net.add("Transpose", x, perm=[0, 2, 3, 1]))
    y = net.add("Transpose", y, perm=[0, 3, 1, 2])
    y = chain(net, y, ("Mul", net.noise(8, 1, 1)), ("Add", x))
    assert compiled(y) == {"Conv": 1, "Linear": 1}


def test_a_residual_fuses_across_a_reshape(net, compiled):
    z = net.input("n", 2, 3, 8)
    y = linear(net, net.add("ReduceMax", net.add("Reshape", z, ints(0, 6, 1, 8)), ints(2)))
    y = net.add("Add", z, net.add("Reshape", y, ints(0, 2, 3, 8)))
    assert compiled(y) == {"ReduceMax": 1, "Linear": 1}


def test_sequence_first_attention_needs_no_copy(runtime, net, compiled):
    x = net.input("n", 5, 16)
    packed = linear(net, net.add("Transpose", x, perm=[1, 0, 2]), 16, 48)
    packed = net.add("Reshape", packed, ints(0, 0, 3, 16))
    heads = []
    for index in range(3):
        part = net.add(
            "Reshape", net.add("Gather", packed, np.int64(index), axis=2), ints(5, -1, 8)
        )
        part = net.add("Transpose", part, perm=[1, 0, 2])
        heads.append(net.add("Reshape", part, ints(-1, 2, 5, 8)))
    scores = net.add("MatMul", heads[0], net.add("Transpose", heads[1], perm=[0, 1, 3, 2]))
    y = net.add(
        "Transpose", chain(net, scores, ("Softmax",), ("MatMul", heads[2])), perm=[2, 0, 1, 3]
    )
    y = linear(net, net.add("Reshape", y, ints(-1, 16)), 16, 16)
    y = net.add("Transpose", net.add("Reshape", y, ints(5, -1, 16)), perm=[1, 0, 2])
    y = net.add("Add", y, x)
    assert compiled(y) == {"Linear": 2, "ScaledAttention": 1}
    assert len(runtime.load(net.model([y])).plan({x: (3, 5, 16)}).steps) == 3
