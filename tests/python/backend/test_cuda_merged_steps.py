"""Neighbouring steps that a GPU runs as one, at the sizes where that pays."""

import numpy as np
import pytest

from net import ACTIVATIONS, linear, table
from support import is_hopper


def kernels(runtime, net, outputs, size, precision="fp16", **options):
    engine = runtime.load(net.model(outputs), precision=precision, **options)
    return [time.kernel for time in engine.context(net.feed(size)).time_kernels()]


def check(runtime, net, outputs, kernel, sizes, precision="fp16"):
    """The answers must be right at all sizes. On Hopper, the kernel must run at the first; other
    cards merge less."""
    sizes = [dict(zip("nhw", size, strict=True)) for size in sizes]
    net.check(runtime, outputs, sizes, precision)
    if is_hopper(runtime):
        assert kernel in kernels(runtime, net, outputs, sizes[0], precision)


def conv(net, x, inputs, outputs, activation="none", bias=True):
    weights = net.noise(outputs, inputs, 1, 1, scale=inputs**-0.5)
    y = net.add("Conv", x, weights, *[net.noise(outputs)] * bias)
    return ACTIVATIONS[activation](net, y)


def depthwise(net, x, channels, size, activation="none", **attributes):
    filters = net.noise(channels, 1, size, size, scale=1 / size)
    attributes.setdefault("pads", [size // 2] * 4)
    y = net.add("Conv", x, filters, net.noise(channels), group=channels, **attributes)
    return ACTIVATIONS[activation](net, y)


def picture(net, channels):
    """In 16 bits with its channels last. Its means differ by channel and by image."""
    x = "input0" if net.inputs else net.input("n", 8, "h", "w", fill=lambda x: x + x[:, :, :1, :1])
    weights = net.noise(channels, 8, 3, 3, scale=0.1)
    return net.add("Conv", x, weights, pads=[1] * 4)


def ending(net, x, channels):
    """Lets the layer before it give 16 bits."""
    return net.add("Conv", x, net.noise(8, channels, 1, 3, scale=channels**-0.5), pads=[0, 1, 0, 1])


# ---- Back-to-back GEMMs ----

# One block for each tile; blocks that take several; clusters; a single row.
B2B_SIZES = [(7, 61, 53), (9, 97, 67), (1, 56, 56), (2, 13, 11), (1, 1, 1)]


@table(
    ("width", "hidden", "activation", "precision"),
    {
        "96": (96, 384, "gelu", "fp16"),
        "192": (192, 768, "gelu", "fp16"),
        "ragged": (40, 200, "silu", "fp16"),
        "bf16": (128, 264, "gelu_tanh", "bf16"),
        "wide": (184, 320, "hard_swish", "fp16"),
    },
)
def test_narrow_mlp(cuda_runtime, net, width, hidden, activation, precision):
    x = net.add("Transpose", picture(net, width), perm=[0, 2, 3, 1])
    y = linear(net, ACTIVATIONS[activation](net, linear(net, x, width, hidden)), hidden, width)
    y = net.add("Add", net.add("Mul", y, net.noise(width)), x)
    y = ending(net, net.add("Transpose", y, perm=[0, 3, 1, 2]), width)
    check(cuda_runtime, net, [y], "back-to-back GEMMs", B2B_SIZES, precision)


@pytest.mark.parametrize("keeps_hidden", [False, True])
@table(
    ("depth", "hidden", "width", "shortcut"),
    {
        "identity": (64, 256, 64, 0),
        "projected": (64, 256, 64, 64),
        "ragged": (72, 136, 104, 24),
        "deep": (128, 512, 128, 0),
    },
)
def test_residual_block_and_the_next(
    cuda_runtime, net, depth, hidden, width, shortcut, keeps_hidden
):
    inner = net.add("Relu", picture(net, depth))
    outer = net.add("Relu", picture(net, shortcut or hidden))
    outer = conv(net, outer, shortcut, hidden) if shortcut else outer
    wide = net.add("Relu", net.add("Add", conv(net, inner, depth, hidden), outer))
    outputs = [ending(net, conv(net, wide, hidden, width, "relu", bias=keeps_hidden), width)]
    outputs += [ending(net, wide, hidden)] if keeps_hidden else []
    check(cuda_runtime, net, outputs, "back-to-back GEMMs", B2B_SIZES[:4])


def test_b2b_gemms_with_a_scale_and_a_late_residual(cuda_runtime, net):
    x = picture(net, 48)
    y = conv(net, conv(net, x, 48, 96, "relu6"), 96, 48, "silu")
    y = net.add("Add", net.add("Mul", y, net.noise(48, 1, 1)), x)
    check(cuda_runtime, net, [ending(net, y, 48)], "back-to-back GEMMs", B2B_SIZES)


def test_hidden_rows_that_are_also_the_residual_are_written_first(cuda_runtime, net):
    hidden = conv(net, picture(net, 32), 32, 64, "relu")
    y = ending(net, net.add("Add", conv(net, hidden, 64, 64), hidden), 64)
    size = {"n": 2, "h": 30, "w": 30}
    net.check(cuda_runtime, y, [size], "fp16")
    assert "back-to-back GEMMs" not in kernels(cuda_runtime, net, [y], size)


# ---- Inverted bottlenecks ----

BOTTLENECK_SIZES = [
    (1, 14, 14),
    (32, 7, 7),
    (3, 37, 67),
    (40, 33, 2),
    (1, 1, 1),
    (9, 28, 15),
    (3, 5, 16),
    (5, 9, 8),
    (2, 3, 32),
]
WINDOWS = [(3, 1), (3, 2), (5, 1), (5, 2)]


def bottleneck(net, depth, channels, size, stride, activation, **attributes):
    x = picture(net, depth or channels)
    y = conv(net, x, depth, channels, activation) if depth else x
    return x, depthwise(net, y, channels, size, activation, strides=[stride] * 2, **attributes)


def excited(net, x, channels, hidden):
    means = net.add("GlobalAveragePool", x)
    squeezed = conv(net, means, channels, hidden, "silu")
    return net.add("Mul", x, conv(net, squeezed, hidden, channels, "sigmoid"))


@pytest.mark.parametrize(("size", "stride"), WINDOWS)
@table(
    ("depth", "channels", "width", "activation", "precision"),
    {
        "expanded": (24, 72, 24, "hard_swish", "fp16"),
        "wide": (80, 184, 80, "silu", "bf16"),
        "not expanded": (0, 40, 40, "relu6", "fp16"),
    },
)
def test_bottleneck(cuda_runtime, net, depth, channels, width, activation, precision, size, stride):
    x, y = bottleneck(net, depth, channels, size, stride, activation)
    y = conv(net, y, channels, width)
    y = net.add("Add", y, x) if stride == 1 else net.add("Relu", y)
    check(cuda_runtime, net, [ending(net, y, width)], "bottleneck", BOTTLENECK_SIZES, precision)


@pytest.mark.parametrize("size", [3, 5])
@table(
    "attributes",
    {
        "no pads": {"pads": [0] * 4},
        "uneven pads": {"pads": [0, 2, 3, 3]},
        "wide pads": {"pads": [3, 3, 1, 0]},
        "automatic pads": {"pads": None, "auto_pad": "SAME_UPPER"},
    },
)
@pytest.mark.parametrize("stride", [1, 2])
def test_padding_of_a_bottleneck(cuda_runtime, net, size, stride, attributes):
    y = conv(net, bottleneck(net, 8, 32, size, stride, "relu", **attributes)[1], 32, 8, bias=False)
    sizes = [(2, 14, 14), (1, 5, 13), (3, 20, 43)]
    check(cuda_runtime, net, [ending(net, y, 8)], "bottleneck", sizes)


@table(
    ("depth", "channels", "hidden", "width", "size", "stride", "precision"),
    {
        "not expanded": (0, 32, 8, 16, 3, 1, "fp16"),
        "ragged": (24, 136, 6, 24, 5, 1, "fp16"),
        "strided": (40, 240, 10, 80, 3, 2, "bf16"),
        "deep": (192, 1152, 48, 192, 5, 1, "fp16"),
        "many hidden": (112, 672, 168, 160, 5, 2, "fp16"),
    },
)
def test_gated_bottleneck(
    cuda_runtime, net, depth, channels, hidden, width, size, stride, precision
):
    x, y = bottleneck(net, depth, channels, size, stride, "silu")
    y = conv(net, excited(net, y, channels, hidden), channels, width)
    y = net.add("Add", y, x) if depth == width else y
    check(
        cuda_runtime, net, [ending(net, y, width)], "gated bottleneck", BOTTLENECK_SIZES, precision
    )


def test_a_depthwise_result_that_is_read_later_is_written(cuda_runtime, net):
    y = bottleneck(net, 16, 32, 3, 1, "relu")[1]
    outputs = [ending(net, conv(net, y, 32, 16), 16), ending(net, y, 32)]
    size = {"n": 2, "h": 9, "w": 17}
    net.check(cuda_runtime, outputs, [size], "fp16")
    assert "bottleneck" not in kernels(cuda_runtime, net, outputs, size)


def test_a_nan_reaches_only_the_pixels_around_it(cuda_runtime, net):
    y = ending(net, conv(net, bottleneck(net, 16, 32, 5, 1, "silu")[1], 32, 16), 16)
    feed = net.feed({"n": 2, "h": 14, "w": 14})
    feed["input0"][1, 0, 3, 0] = np.nan
    plain, merged = (
        cuda_runtime.load(net.model([y]), precision="fp16", fusion=fusion).run(feed)[y]
        for fusion in (False, True)
    )
    np.testing.assert_array_equal(np.isnan(merged), np.isnan(plain))
