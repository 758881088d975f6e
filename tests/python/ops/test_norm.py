"""The normalisations, and Softmax with its relatives."""

import numpy as np
import pytest

from net import Net, both_precisions, table
from support import load, node_model

# Around the sizes of vectors, warps and blocks, and past the point where rows are split.
LENGTHS = [1, 3, 7, 8, 9, 31, 32, 33, 64, 96, 197, 256, 768, 1000, 1024, 1025, 4096, 9001]
ROWS = [{"R": 1 + length % 7, "L": length} for length in LENGTHS] + [{"R": 300, "L": 49}]
PICTURES = [{"N": 1, "H": 16, "W": 16}, {"N": 3, "H": 11, "W": 19}]
LAYOUTS = ["plain", "transposed", "channels_last"]
SOFTMAXES = ["Softmax", "LogSoftmax", "Hardmax"]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_row_lengths(runtime, op, precision):
    net = Net()
    net.check(runtime, net.add(op, net.input("R", "L")), ROWS, precision)


@both_precisions
@pytest.mark.parametrize("how", LAYOUTS)
@pytest.mark.parametrize("op", SOFTMAXES)
def test_softmax_axes(runtime, op, how, precision):
    net = Net()
    x = net.arriving(how, "N", 24, "H", "W")
    net.check(runtime, [net.add(op, x, axis=axis) for axis in (0, 1, -2, 3)], PICTURES, precision)


@pytest.mark.parametrize("how", LAYOUTS)
@pytest.mark.parametrize("op", SOFTMAXES)
def test_old_softmax_flattens(runtime, op, how):
    net = Net(opset=11)
    x = net.arriving(how, "N", 24, "H", "W")
    net.check(runtime, [net.add(op, x), net.add(op, x, axis=0), net.add(op, x, axis=2)], PICTURES)


@both_precisions
@table("fill", {"large": lambda x: x * 1024, "masked": lambda x: np.where(x < -1, -np.inf, x)})
def test_softmax_extremes(runtime, fill, precision):
    net = Net()
    y = net.add("Softmax", net.input("R", "L", fill=fill))
    net.check(runtime, y, [{"R": 5, "L": 33}, {"R": 2, "L": 2000}], precision)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("length", [3, 64, 9001])
def test_log_softmax_keeps_what_is_near_zero(runtime, length, dtype):
    x = np.full((3, length), -45, dtype)
    x[0, 1] = x[1, -1] = x[2, 0] = x[2, -1] = 0
    logarithms = np.log1p([[(length - 1) * np.exp(-45)]] * 2 + [[1]])
    model, inputs = node_model("LogSoftmax", [x])
    np.testing.assert_allclose(load(runtime, model).run(inputs)["out0"], x - logarithms, 1e-4)


@both_precisions
@pytest.mark.parametrize("length", [3, 8, 58, 96, 197, 768, 1025, 4096, 9001])
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_layer_row_lengths(runtime, op, length, precision):
    net = Net(opset=23)
    parameters = [net.noise(length) for _ in range(2 if op == "LayerNormalization" else 1)]
    y = net.add(op, net.input("N", "R", length, fill=lambda x: x + 1), *parameters, epsilon=0.01)
    net.check(runtime, y, [{"N": 1, "R": 1}, {"N": 2, "R": 9}], precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("how", LAYOUTS)
def test_layer_over_channels_tuned_and_replayed(runtime, how, precision):
    net = Net()
    x = net.add("Transpose", net.arriving(how, "N", 24, "H", "W"), perm=[0, 2, 3, 1])
    y = net.add("LayerNormalization", x, net.noise(24), net.noise(24))
    net.check(runtime, y, PICTURES[1:], precision, repeated=True)


@both_precisions
@pytest.mark.parametrize("outputs", [1, 3])
@table("axis, shape", {"last": (-1, [8]), "two": (1, [5, 8]), "stretched": (1, [5, 1])})
def test_layer_axes_and_statistics(runtime, axis, shape, outputs, precision):
    net = Net()
    x = net.input("N", 5, 8)
    y = net.add("LayerNormalization", x, net.input(*shape), axis=axis, outputs=outputs)
    net.check(runtime, y, PICTURES, precision)


def test_layer_keeps_the_variance_beside_a_large_mean(runtime):
    def oracle(x):
        x = x.astype(np.float64)
        centered = x - x.mean(-1, keepdims=True)
        return [np.float32(centered / np.sqrt(x.var(-1, keepdims=True) + 1e-5))]

    net = Net()
    x = net.input(4, 768, fill=lambda x: x + 100)
    net.check(runtime, net.add("LayerNormalization", x, np.ones(768, np.float32)), oracle=oracle)


def per_channel(op, count, **attributes):
    def build(net, x, channels):
        return net.add(op, x, *(np.abs(net.noise(channels)) for _ in range(count)), **attributes)

    return build


OVER_CHANNELS = {
    "batch": (per_channel("BatchNormalization", 4, epsilon=0.1), 5),
    "instance": (per_channel("InstanceNormalization", 2), 24),
    "instance_odd": (per_channel("InstanceNormalization", 2, epsilon=0.1), 3),
    "group": (per_channel("GroupNormalization", 2, num_groups=4), 24),
    "one_group": (per_channel("GroupNormalization", 2, num_groups=1), 5),
    "l1": (per_channel("LpNormalization", 0, p=1, axis=1), 5),
    "l2": (per_channel("LpNormalization", 0), 5),
    "lrn": (per_channel("LRN", 0, size=5, alpha=0.5, beta=0.6, bias=2.0), 24),
    "mean_variance": (per_channel("MeanVarianceNormalization", 0), 3),
    "mean_variance_axes": (per_channel("MeanVarianceNormalization", 0, axes=[2, 3]), 3),
}


@both_precisions
@pytest.mark.parametrize("how", LAYOUTS)
@table("build, channels", OVER_CHANNELS)
def test_over_channels(runtime, build, channels, how, precision):
    """The Relu keeps a batch norm from folding into the Conv before it."""
    net = Net()
    x = net.add("Relu", net.arriving(how, "N", channels, "H", "W", fill=lambda x: x + 1))
    net.check(runtime, build(net, x, channels), PICTURES, precision)


@table("dims", {"1d": ["N", 3, "W"], "3d": ["N", 3, 2, "H", "W"]})
@pytest.mark.parametrize("case", ["instance", "one_group", "batch"])
def test_other_ranks(runtime, case, dims):
    net = Net()
    net.check(runtime, OVER_CHANNELS[case][0](net, net.input(*dims), 3), PICTURES)


def test_empty_inputs(runtime):
    net = Net()
    x = net.input("R", 8)
    outputs = [net.add("Softmax", x, axis=0), net.add("LayerNormalization", x, net.noise(8))]
    net.check(runtime, outputs, [{"R": 0}], oracle=lambda x: [x, x])
