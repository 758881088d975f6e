"""Conv and ConvTranspose, with the shapes and epilogues that fast kernels get wrong."""

import math

import numpy as np
import pytest

import snugrt
from net import ACTIVATIONS, Net, both_precisions, table
from support import Const, assert_close, load, node_model, random

SIZES = [{"N": 1, "D": 6, "H": 16, "W": 16}, {"N": 3, "D": 5, "H": 11, "W": 19}]
ODD = SIZES[1:]

# Input channels, output channels, kernel, attributes.
CONVOLUTIONS = {
    "one_channel": (1, 1, [3, 3], {}),
    "stem": (3, 64, [7, 7], {"strides": [2, 2], "pads": [3] * 4}),
    "patches": (3, 24, [4, 4], {"strides": [4, 4]}),
    "odd_channels": (5, 3, [3, 3], {"pads": [1] * 4}),
    "aligned": (64, 64, [3, 3], {"pads": [1] * 4}),
    "pointwise": (24, 64, [1, 1], {}),
    "pointwise_unaligned": (58, 58, [1, 1], {}),
    "pointwise_strided": (64, 24, [1, 1], {"strides": [2, 2]}),
    "pointwise_padded": (8, 8, [1, 1], {"pads": [1, 0, 2, 1]}),
    "to_one_channel": (24, 1, [3, 3], {"pads": [1] * 4}),
    "row_kernel": (8, 24, [1, 7], {"pads": [0, 3, 0, 3]}),
    "dilated": (8, 8, [3, 3], {"dilations": [2, 3], "pads": [2, 3, 2, 3]}),
    "asymmetric": (8, 5, [3, 2], {"strides": [2, 3], "pads": [0, 2, 1, 0]}),
    "same_upper": (3, 8, [3, 3], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "same_lower": (8, 8, [4, 2], {"strides": [1, 3], "auto_pad": "SAME_LOWER"}),
    "valid": (5, 8, [3, 3], {"strides": [2, 2], "auto_pad": "VALID"}),
    "grouped": (64, 64, [3, 3], {"group": 4, "pads": [1] * 4}),
    "grouped_unaligned": (24, 15, [3, 3], {"group": 3, "strides": [2, 1]}),
    "depthwise": (64, 64, [3, 3], {"group": 64, "pads": [1] * 4}),
    "depthwise_strided": (58, 58, [3, 3], {"group": 58, "strides": [2, 2], "pads": [0, 0, 1, 1]}),
    "depthwise_5": (24, 24, [5, 5], {"group": 24, "strides": [2, 2], "pads": [2] * 4}),
    "depthwise_7": (8, 8, [7, 7], {"group": 8, "pads": [3] * 4}),
    "depthwise_dilated": (5, 5, [3, 2], {"group": 5, "dilations": [2, 3], "pads": [2] * 4}),
    "depthwise_multiplier": (8, 24, [3, 3], {"group": 8, "pads": [1] * 4}),
    "1d": (8, 24, [5], {"strides": [2], "pads": [1, 2]}),
    "1d_depthwise": (24, 24, [3], {"group": 24, "dilations": [2]}),
    "3d": (3, 8, [2, 3, 3], {"strides": [1, 2, 2], "pads": [1, 1, 0, 0, 1, 2]}),
    "4d": (2, 3, [2, 2, 2, 3], {"pads": [1, 0, 0, 1, 0, 1, 0, 1]}),
}

TRANSPOSED = {
    "doubling": (24, 24, [2, 2], {"strides": [2, 2]}),
    "to_one_channel": (24, 1, [2, 2], {"strides": [2, 2]}),
    "overlapping": (64, 8, [4, 4], {"strides": [2, 2], "pads": [1] * 4}),
    "output_padding": (5, 3, [3, 3], {"strides": [2, 3], "output_padding": [1, 2]}),
    "asymmetric": (8, 5, [3, 3], {"strides": [2, 2], "pads": [0, 1, 2, 0]}),
    "gaps": (3, 8, [1, 2], {"strides": [2, 3]}),
    "dilated": (8, 8, [3, 4], {"strides": [2, 4], "dilations": [3, 2]}),
    "grouped": (8, 6, [3, 3], {"group": 2, "strides": [2, 2]}),
    "depthwise": (8, 8, [4, 4], {"group": 8, "strides": [2, 2], "pads": [1] * 4}),
    "same_upper": (3, 5, [3, 3], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "same_lower": (3, 5, [3, 3], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    "1d": (8, 5, [5], {"strides": [3], "pads": [1, 2]}),
    "3d": (3, 8, [2, 3, 2], {"strides": [2, 1, 2]}),
}

CASES = {name: ("Conv", *case) for name, case in CONVOLUTIONS.items()} | {
    f"transposed_{name}": ("ConvTranspose", *case) for name, case in TRANSPOSED.items()
}


def convolve(net, case, how="plain", bias=True, constant=True):
    op, inputs, outputs, kernel, attributes = CASES[case]
    group = attributes.get("group", 1)
    channels = (outputs, inputs // group) if op == "Conv" else (inputs, outputs // group)
    x = net.arriving(how, "N", inputs, *["N", "D", "H", "W"][-len(kernel) :])
    scale = 1 / math.sqrt(inputs // group * math.prod(kernel))
    if constant:
        parameters = [net.noise(*channels, *kernel, scale=scale), net.noise(outputs)]
    else:
        parameters = [net.input(*channels, *kernel), net.input(outputs)]
    return net.add(op, x, *parameters[: 1 + bias], **attributes)


@both_precisions
@pytest.mark.parametrize("case", CASES)
def test_geometry(runtime, case, precision):
    net = Net()
    net.check(runtime, convolve(net, case), SIZES, precision)


@pytest.mark.parametrize("precision", ["tf32", "bf16"])
@pytest.mark.parametrize("case", ["stem", "aligned", "depthwise", "transposed_overlapping"])
def test_other_precisions(runtime, case, precision):
    net = Net()
    net.check(runtime, net.add("Relu", convolve(net, case)), ODD, precision)


@both_precisions
@pytest.mark.parametrize("case", ["aligned", "depthwise"])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_after_bias_and_residual(runtime, case, activation, precision):
    net = Net()
    total = net.add("Add", convolve(net, case), net.input("N", 64, "H", "W"))
    net.check(runtime, ACTIVATIONS[activation](net, total), ODD, precision)


@both_precisions
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("case", ["pointwise_unaligned", "depthwise_7", "transposed_doubling"])
def test_activation_without_residual(runtime, case, bias, precision):
    net = Net()
    y = ACTIVATIONS["hard_swish" if bias else "relu"](net, convolve(net, case, bias=bias))
    net.check(runtime, y, ODD, precision)


@both_precisions
@pytest.mark.parametrize("channels", [5, 58, 64])
@pytest.mark.parametrize("kernel", [1, 3])
def test_residual_blocks_tuned_and_replayed(runtime, channels, kernel, precision):
    """The first block's residual is its own input, and the second's may be overwritten."""
    if runtime.device.name == "test" and channels > 8:
        pytest.skip("the test back end has one slow kernel for all channel counts")
    net = Net()

    def layer(x):
        weights = net.noise(channels, channels, kernel, kernel, scale=channels**-0.5 / kernel)
        return net.add("Conv", x, weights, net.noise(channels), pads=[kernel // 2] * 4)

    x = net.input("N", channels, "H", "W")
    x = net.add("Relu", net.add("Add", layer(x), x))
    y = net.add("Relu", net.add("Add", x, layer(net.add("Relu", layer(x)))))
    net.check(runtime, y, ODD, precision, repeated=True)


@pytest.mark.parametrize("case", ["stem", "grouped", "depthwise_5", "transposed_overlapping"])
def test_tuned_and_replayed(runtime, case):
    net = Net()
    net.check(runtime, ACTIVATIONS["silu"](net, convolve(net, case)), ODD, "fp16", repeated=True)


@both_precisions
@pytest.mark.parametrize("case", ["odd_channels", "pointwise", "depthwise_7", "transposed_grouped"])
def test_weights_from_an_input(runtime, case, precision):
    net = Net()
    net.check(runtime, convolve(net, case, constant=False), ODD * 2, precision)


@both_precisions
@pytest.mark.parametrize("how", ["transposed", "channels_last"])
@pytest.mark.parametrize("case", ["pointwise", "depthwise_5", "transposed_doubling"])
def test_input_layout(runtime, case, how, precision):
    net = Net()
    net.check(runtime, convolve(net, case, how), ODD, precision)


@both_precisions
@pytest.mark.parametrize("first", [3, 8])
def test_between_split_and_concat(runtime, first, precision):
    """Inputs and outputs are slices of wider tensors, aligned or not."""
    net = Net()
    x = net.arriving("channels_last", "N", 24, "H", "W")
    a, b, c = net.add("Split", x, [first, 8, 16 - first], outputs=3, axis=1)
    a = net.add("Conv", a, net.noise(first, first, 3, 3, scale=0.2), pads=[1] * 4)
    b = net.add("Conv", b, net.noise(8, 1, 3, 3, scale=0.3), group=8, pads=[1] * 4)
    c = net.add("Conv", c, net.noise(8, 16 - first, 1, 1, scale=0.3))
    y = net.add("Conv", net.add("Concat", a, b, c, axis=1), net.noise(8, first + 16, 1, 1))
    net.check(runtime, y, ODD, precision)


@both_precisions
@pytest.mark.parametrize("case", ["aligned", "pointwise", "depthwise_7"])
def test_tiny_pictures(runtime, case, precision):
    net = Net()
    sizes = [{"N": 1, "H": 1, "W": 1}, {"N": 2, "H": 2, "W": 1}]
    net.check(runtime, convolve(net, case), sizes, precision)


@table("shape", {"trimmed": [8, 9], "extended": [10, 12]})
def test_output_shape(runtime, shape):
    net = Net()
    x = net.input(2, 3, 4, 5)
    y = net.add("ConvTranspose", x, net.noise(3, 5, 3, 3), strides=[2, 2], output_shape=shape)
    net.check(runtime, y)


def test_empty_batch_and_a_picture_that_is_too_small(runtime):
    net = Net()
    y = convolve(net, "one_channel")
    engine = runtime.load(net.model([y]))
    with pytest.raises(snugrt.Error, match="1x1x2x9 is smaller than the window"):
        engine.run({"input0": np.zeros((1, 1, 2, 9), np.float32)})
    assert engine.run({"input0": np.zeros((0, 1, 5, 9), np.float32)})[y].shape == (0, 1, 3, 7)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
@pytest.mark.parametrize(("inputs", "groups", "size"), [(3, 1, 2), (16, 1, 3), (16, 16, 3)])
def test_a_padded_empty_input_gives_the_bias(runtime, inputs, groups, size, precision):
    weights, bias = Const(random(16, inputs // groups, size, size)), random(16)
    x = random(2, inputs, 0, 4)
    model, feed = node_model(
        "Conv", [x, weights, Const(bias)], dynamic=True, pads=[2] * 4, group=groups
    )
    expected = np.broadcast_to(bias[:, None, None], (2, 16, 5 - size, 9 - size))
    assert_close(load(runtime, model, precision).run(feed)["out0"], expected, precision)
