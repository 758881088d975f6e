"""Fusions across layers, as GPUs get them.

The test device runs the fused operators' definitions, and the GPU their kernels.
"""

import numpy as np
import pytest

from net import ACTIVATIONS, batch_norm, both_precisions, linear, table
from support import ints

SIZES = ({"n": 1, "h": 7, "w": 7}, {"n": 3, "h": 1, "w": 1}, {"n": 2, "h": 5, "w": 13})


def conv(net, x, inputs, outputs, size=1, **attributes):
    weights = net.noise(outputs, inputs, size, size, scale=inputs**-0.5)
    return net.add("Conv", x, weights, net.noise(outputs), **attributes)


# ---- Squeeze-and-excite ----


def picture(net, channels):
    """Its means differ by channel and by image, and are as large as its noise."""
    return net.input("n", channels, "h", "w", fill=lambda x: x + x[:, :, :1, :1])


def gates(net, means, channels, hidden, inner="relu", outer="sigmoid"):
    squeezed = ACTIVATIONS[inner](net, conv(net, means, channels, hidden))
    return ACTIVATIONS[outer](net, conv(net, squeezed, hidden, channels))


def excite(net, channels, hidden, *activations):
    x = picture(net, channels)
    means = net.add("GlobalAveragePool", x)
    return net.add("Mul", gates(net, means, channels, hidden, *activations), x)


@pytest.mark.parametrize(
    ("inner", "outer"),
    [("relu", "hard_sigmoid"), ("silu", "sigmoid"), ("gelu", "clip"), ("sigmoid", "none")],
)
def test_excitation_is_one_operator(gpu, net, inner, outer):
    y = excite(net, 24, 6, inner, outer)
    assert net.operators(gpu, y) == {"SqueezeExcite": 1}
    net.check(gpu, y, SIZES)


def test_the_cpu_keeps_the_layers_of_an_excitation(cpu_runtime, net):
    assert net.operators(cpu_runtime, excite(net, 24, 6))["Conv"] == 2


@both_precisions
def test_excitation_written_with_products(gpu, net, precision):
    x = picture(net, 16)
    means = net.add("ReduceMean", x, ints(-1, 2), keepdims=0)
    squeezed = net.add("Relu", linear(net, means, 16, 5, bias=False))
    scales = net.add("Sigmoid", linear(net, squeezed, 5, 16))
    y = net.add("Mul", x, net.add("Unsqueeze", scales, ints(2, 3)))
    assert net.operators(gpu, y) == {"SqueezeExcite": 1}
    net.check(gpu, y, SIZES, precision)


def test_excitation_leaves_an_input_that_is_read_later(gpu, net):
    x = conv(net, picture(net, 8), 8, 16)
    scaled = net.add("Mul", x, gates(net, net.add("GlobalAveragePool", x), 16, 4))
    y = net.add("Add", x, scaled)
    assert net.operators(gpu, y)["SqueezeExcite"] == 1
    net.check(gpu, y, SIZES)


@pytest.mark.parametrize("miss", ["maximum", "other input", "gates kept", "odd channels", "padded"])
def test_near_misses_of_an_excitation(gpu, net, miss):
    channels = 12 if miss == "odd channels" else 16
    x = picture(net, channels)
    pool = "GlobalMaxPool" if miss == "maximum" else "GlobalAveragePool"
    means = net.add(pool, net.add("Abs", x) if miss == "other input" else x)
    if miss == "padded":
        squeezed = conv(net, means, channels, 4, pads=[1, 1, 0, 0], strides=[2, 2])
        scales = conv(net, squeezed, 4, channels)
    else:
        scales = gates(net, means, channels, 4)
    outputs = [net.add("Mul", x, scales)] + [scales] * (miss == "gates kept")
    assert "SqueezeExcite" not in net.operators(gpu, *outputs)
    net.check(gpu, outputs, SIZES)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@table(
    ("channels", "hidden", "sizes"),
    {
        "one pack": (8, 1, [(1, 1, 1), (2, 3, 1), (1, 67, 71), (300, 2, 3)]),
        "large pictures": (32, 8, [(1, 112, 112), (2, 150, 131), (33, 31, 17)]),
        "ragged slices": (136, 34, [(1, 14, 14), (1, 83, 61), (32, 9, 5), (50, 3, 3)]),
        "wide": (960, 240, [(1, 7, 7), (3, 19, 20), (32, 7, 7)]),
        "widest hidden": (2040, 512, [(1, 3, 2), (40, 2, 1)]),
        "widest": (8192, 24, [(1, 2, 2), (240, 1, 2)]),
    },
)
def test_excitation_kernel(cuda_runtime, net, channels, hidden, sizes, precision):
    y = excite(net, channels, hidden, "silu", "sigmoid")
    assert net.operators(cuda_runtime, y) == {"SqueezeExcite": 1}
    net.check(cuda_runtime, y, [dict(zip("nhw", size, strict=True)) for size in sizes], precision)


# ---- A 1 x 1 convolution and a depthwise one ----


def depthwise(net, x, channels, size, bias=True, **attributes):
    filters = net.noise(channels, 1, size, size, scale=1 / size)
    attributes.setdefault("pads", [size // 2] * 4)
    biases = [net.noise(channels)] * bias
    return net.add("Conv", x, filters, *biases, group=channels, **attributes)


def check_expansion(runtime, net, y, sizes, precision="fp16"):
    assert net.operators(runtime, y, precision=precision)["ExpandedDepthwise"] == 1
    net.check(runtime, y, [dict(zip("nhw", size, strict=True)) for size in sizes], precision)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(("size", "inner", "outer"), [(3, "silu", "relu6"), (5, "gelu", "silu")])
def test_expansion_is_one_operator(gpu, net, size, stride, inner, outer):
    x = ACTIVATIONS[inner](net, conv(net, picture(net, 24), 24, 40))
    y = ACTIVATIONS[outer](net, depthwise(net, x, 40, size, strides=[stride] * 2))
    check_expansion(gpu, net, y, [(1, 1, 1), (2, 7, 7), (1, 9, 35)])


@table(
    "attributes",
    {
        "no pads": {"pads": [0] * 4},
        "uneven pads": {"pads": [0, 3, 3, 1], "strides": [2, 2]},
        "automatic pads": {"pads": None, "auto_pad": "SAME_UPPER", "strides": [2, 2]},
    },
)
def test_expansion_without_biases(gpu, net, attributes):
    x = net.add("Conv", picture(net, 8), net.noise(8, 8, 1, 1))
    y = depthwise(net, x, 8, 3, bias=False, **attributes)
    check_expansion(gpu, net, y, [(1, 3, 3), (2, 8, 33), (1, 16, 32)])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2)])
@pytest.mark.parametrize(("depth", "channels"), [(16, 96), (136, 72), (320, 64)])
def test_expansion_kernel(cuda_runtime, net, depth, channels, size, stride, precision):
    x = net.add("HardSwish", conv(net, picture(net, depth), depth, channels))
    y = depthwise(net, x, channels, size, strides=[stride] * 2)
    check_expansion(cuda_runtime, net, y, [(1, 14, 14), (3, 37, 67), (5, 33, 2)], precision)


@table(
    ("depth", "first", "second"),
    {
        "odd depth": (12, {}, {}),
        "strided expansion": (8, {"strides": [2, 2]}, {}),
        "padded expansion": (8, {"pads": [1, 0, 0, 0]}, {}),
        "larger expansion": (8, {"size": 3, "pads": [1] * 4}, {}),
        "dilated": (8, {}, {"dilations": [2, 2], "pads": [2] * 4}),
        "unequal strides": (8, {}, {"strides": [1, 2]}),
    },
)
def test_near_misses_of_an_expansion(gpu, net, depth, first, second):
    y = depthwise(net, conv(net, picture(net, depth), depth, 16, **first), 16, 3, **second)
    assert net.operators(gpu, y, precision="fp16")["Conv"] == 2
    net.check(gpu, y, SIZES, "fp16")


def test_an_expansion_that_is_read_twice_stays(gpu, net):
    x = conv(net, picture(net, 8), 8, 16)
    y = net.add("Mul", x, depthwise(net, x, 16, 3))
    assert net.operators(gpu, y, precision="fp16")["Conv"] == 2
    net.check(gpu, y, SIZES, "fp16")


# ---- A depthwise convolution and the normalisation after it ----


def normalized(net, x, channels, shifts=True, **attributes):
    """The product after it lets the normalisation run in 16 bits."""
    parameters = [net.noise(channels) for _ in range(1 + shifts)]
    pixels = net.add("Transpose", x, perm=[0, 2, 3, 1])
    y = net.add("LayerNormalization", pixels, *parameters, **attributes)
    return linear(net, y, channels, 16)


def check_norm(runtime, net, y, sizes, precision="fp16"):
    found = net.operators(runtime, y, precision=precision)
    assert (found["NormalizedDepthwise"], found["LayerNormalization"]) == (1, 0)
    net.check(runtime, y, [dict(zip("nhw", size, strict=True)) for size in sizes], precision)


@pytest.mark.parametrize(("size", "biases"), [(3, False), (5, True), (7, True)])
def test_depthwise_takes_its_normalisation(gpu, net, size, biases):
    x = depthwise(net, picture(net, 24), 24, size, biases, pads=[size // 2, 1, size, 2])
    check_norm(gpu, net, normalized(net, x, 24, biases, epsilon=0.5), [(1, 1, 4), (2, 9, 21)])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
@pytest.mark.parametrize(("channels", "size"), [(96, 7), (104, 3), (384, 5), (768, 7), (776, 7)])
def test_depthwise_norm_kernel(cuda_runtime, net, channels, size, precision):
    y = normalized(net, depthwise(net, picture(net, channels), channels, size), channels)
    check_norm(
        cuda_runtime,
        net,
        y,
        [(1, 7, 7), (1, 13, 33), (30, 11, 17), (70, 7, 5), (36, 31, 3)],
        precision,
    )


@pytest.mark.parametrize("miss", ["activation", "stride", "two axes", "other order"])
def test_near_misses_of_a_depthwise_norm(gpu, net, miss):
    x = depthwise(net, net.input("n", 8, 8, 8), 8, 3, strides=[1 + (miss == "stride")] * 2)
    x = net.add("Relu", x) if miss == "activation" else x
    order = (0, 1, 3, 2) if miss == "other order" else (0, 2, 3, 1)
    pixels = net.add("Transpose", x, perm=order)
    axes = 1 + (miss == "two axes")
    y = linear(net, net.add("LayerNormalization", pixels, net.noise(*[8] * axes), axis=-axes), 8, 8)
    assert net.operators(gpu, y, precision="fp16")["LayerNormalization"] == 1
    net.check(gpu, y, SIZES, "fp16")


# ---- A concatenation and its batch norm ----


@both_precisions
@pytest.mark.parametrize("widths", [[8, 24], [16] + [8] * 36, [8, 12]])
def test_concatenation_takes_its_batch_norm(gpu, net, widths, precision):
    x = picture(net, 8)
    joined = net.add("Concat", *(conv(net, x, 8, width) for width in widths), axis=1)
    y = conv(net, net.add("Relu", batch_norm(net, joined, sum(widths))), sum(widths), 8)
    found = net.operators(gpu, y)
    fuses = all(width % 8 == 0 for width in widths)
    assert (found["ScaledConcat"], found["Pointwise"]) == (fuses, not fuses)
    net.check(gpu, y, SIZES[:2], precision)


def test_scaled_concatenation_kernel(cuda_runtime, net):
    joined = net.add("Concat", picture(net, 8), picture(net, 56), axis=1)
    y = batch_norm(net, joined, 64)
    assert net.operators(cuda_runtime, y) == {"ScaledConcat": 1}
    net.check(cuda_runtime, y, [*SIZES, {"n": 3, "h": 171, "w": 153}])


# ---- A sum and its normalisation ----


@both_precisions
@pytest.mark.parametrize("keeps_sum", [False, True])
@pytest.mark.parametrize("length", [8, 264, 4096, 12])
def test_normalisation_takes_its_sum(gpu, net, length, keeps_sum, precision):
    x = net.input("n", "h", 8)
    total = net.add("Add", *(net.add("Tanh", linear(net, x, 8, length)) for _ in range(2)))
    parameters = [net.noise(length) for _ in range(1 + keeps_sum)]
    parts = [net.add("LayerNormalization", total, *parameters, epsilon=0.25)] + [total] * keeps_sum
    outputs = [linear(net, part, length, 8) for part in parts]
    found = net.operators(gpu, *outputs, precision=precision)
    assert (found["SummedLayerNorm"], found["LayerNormalization"]) == (length != 12, length == 12)
    net.check(gpu, outputs, SIZES[:2], precision)


@pytest.mark.parametrize(("op", "rows"), [("Sub", "h"), ("Add", 1)])
def test_near_misses_of_a_summed_norm(gpu, net, op, rows):
    total = net.add(op, net.input("n", "h", 8), net.input("n", rows, 8))
    y = net.add("LayerNormalization", total, net.noise(8))
    assert net.operators(gpu, y)["LayerNormalization"] == 1
    net.check(gpu, y, SIZES)


# ---- Products of one input ----

SEQUENCES = ({"n": 1, "t": 5}, {"n": 3, "t": 70})


def heads(net, x, order, bias):
    parts = net.add("Reshape", linear(net, x, 24, 64, bias), ints(0, 0, 2, 32))
    return net.add("Transpose", parts, perm=order)


def attention(net, queries, keys):
    scores = net.add(
        "MatMul", heads(net, queries, [0, 2, 1, 3], True), heads(net, keys, [0, 2, 3, 1], False)
    )
    weights = net.add("Softmax", net.add("Mul", scores, np.float32(0.1)), axis=-1)
    return net.add("MatMul", weights, heads(net, keys, [0, 2, 1, 3], True))


@both_precisions
@pytest.mark.parametrize("crosses", [False, True])
def test_projections_of_one_input_are_joined(gpu, net, crosses, precision):
    x = net.input("n", "t", 24)
    y = attention(net, net.input("n", 3, 24) if crosses else x, x)
    assert net.operators(gpu, y) == {"Linear": 1 + crosses, "ScaledAttention": 1}
    net.check(gpu, y, SEQUENCES, precision)


def test_products_that_another_product_reads_stay_apart(gpu, net):
    x = net.input("n", "t", 24)
    outputs = [linear(net, net.add("Relu", linear(net, x, 24, 16)), 16, 8) for _ in range(2)]
    assert net.operators(gpu, *outputs) == {"Linear": 4}
    net.check(gpu, outputs, SEQUENCES)


@pytest.mark.parametrize(("second", "products"), [("tanh", 1), ("relu", 2)])
def test_only_products_with_one_activation_are_joined(gpu, net, second, products):
    x = net.input("n", "t", 24)
    parts = [ACTIVATIONS[name](net, linear(net, x, 24, 16)) for name in ("tanh", second)]
    y = net.add("Mul", *parts)
    assert net.operators(gpu, y)["Linear"] == products
    net.check(gpu, y, SEQUENCES)
