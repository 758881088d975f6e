"""Fast kernels keep exact zeros and counts, and let NaN and infinity reach only what reads them."""

import numpy as np
import pytest

from support import Const, assert_close, ints, load, make_model, node, node_model, random, reference


def convolved(runtime, picture, weights, precision="fp32", **attributes):
    """The answer of the first run and of one after the shape has recurred."""
    model, inputs = node_model("Conv", [picture, Const(weights)], **attributes)
    engine = load(runtime, model, precision)
    answers = [engine.run(inputs)["out0"] for _ in range(4)]
    return [answers[0], answers[-1]], reference(model, inputs)["out0"]


def with_holes(picture):
    picture[..., 5:14, 6:19] = 0
    picture[..., 17:20, 2:5] = 0
    picture[..., -2:, -2:] = 0
    return picture


@pytest.mark.parametrize("precision", ["fp32", "tf32"])
@pytest.mark.parametrize("weight", [1, 0.125])
def test_counts_of_a_mask_are_exact(runtime, precision, weight):
    mask = with_holes(np.ones((1, 16, 26, 27), np.float32))
    weights = np.full((16, 16, 3, 3), weight, np.float32)
    answers, expected = convolved(runtime, mask, weights, precision, pads=[1] * 4)
    for answer in answers:
        np.testing.assert_array_equal(answer, expected)


@pytest.mark.parametrize("dilation", [1, 2])
def test_a_window_of_zeros_gives_zero(runtime, dilation):
    picture = with_holes(random(1, 17, 26, 27))
    attributes = {"pads": [dilation] * 4, "dilations": [dilation] * 2}
    answers, expected = convolved(runtime, picture, random(20, 17, 3, 3), **attributes)
    assert (expected == 0).any()
    for answer in answers:
        assert_close(answer, expected)
        np.testing.assert_array_equal(answer[expected == 0], 0)


@pytest.mark.parametrize("special", [np.nan, np.inf])
def test_a_special_pixel_reaches_only_its_windows(runtime, special):
    """Seven pixels apart, they fall on every place in a tile of 4 x 4."""
    picture = random(1, 16, 28, 28)
    picture[0, 3, ::7, ::7] = special
    answers, expected = convolved(runtime, picture, random(18, 16, 3, 3), pads=[1] * 4)
    for answer in answers:
        assert_close(answer, expected)


def test_an_infinite_weight_reaches_only_its_channel(runtime):
    weights = random(18, 16, 3, 3)
    weights[5, 2, 1, 1] = np.inf
    answers, expected = convolved(runtime, random(1, 16, 24, 24), weights)
    for answer in answers:
        assert_close(answer, expected)


def test_holes_with_a_residual_and_an_activation(runtime):
    nodes = [
        node("Neg", "r", "n"),
        node("Conv", "x w b", "c", pads=[1] * 4),
        node("Add", "c n", "s"),
        node("Tanh", "s", "y"),
    ]
    inputs = {"x": with_holes(random(1, 16, 26, 27)), "r": random(1, 70, 26, 27)}
    model = make_model(nodes, inputs, ["y"], {"w": random(70, 16, 3, 3) / 8, "b": random(70)})
    assert_close(load(runtime, model).run(inputs)["y"], reference(model, inputs)["y"])


@pytest.mark.parametrize("shape", [(1, 1, 4, 5), (1, 1, 2, 2, 5)], ids=["2d", "3d"])
def test_a_fused_relu_keeps_nan_and_clears_minus_infinity(runtime, shape):
    picture = random(*shape)
    picture.flat[:3] = np.nan, np.inf, -np.inf
    nodes = [node("Conv", "x w", "c"), node("Relu", "c", "y")]
    model = make_model(nodes, {"x": picture}, ["y"], {"w": np.ones([1] * len(shape), np.float32)})
    assert_close(load(runtime, model).run({"x": picture})["y"], np.maximum(picture, 0))


def channels(count=8):
    return Const(random(count))


# What follows a picture of 8 channels among each operator's inputs, and its attributes.
OPERATORS = {
    "1x1": ("Conv", lambda: [Const(random(5, 8, 1, 1))], {}),
    "strided": ("Conv", lambda: [Const(random(9, 8, 3, 3))], {"strides": [2, 2], "pads": [1] * 4}),
    "depthwise": ("Conv", lambda: [Const(random(8, 1, 3, 3))], {"group": 8, "pads": [1] * 4}),
    "grouped": ("Conv", lambda: [Const(random(8, 4, 3, 3))], {"group": 2, "pads": [1] * 4}),
    "transposed": ("ConvTranspose", lambda: [Const(random(8, 5, 2, 2))], {"strides": [2, 2]}),
    "linear": ("MatMul", lambda: [Const(random(11, 7))], {}),
    "average": ("AveragePool", list, {"kernel_shape": [3, 3], "pads": [1] * 4}),
    "largest": ("MaxPool", list, {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "global": ("GlobalAveragePool", list, {}),
    "sum": ("ReduceSum", lambda: [Const(ints(3))], {}),
    "maximum": ("ReduceMax", lambda: [Const(ints(1))], {}),
    "softmax": ("Softmax", list, {"axis": 1}),
    "log_softmax": ("LogSoftmax", list, {"axis": 3}),
    "layer_norm": ("LayerNormalization", lambda: [channels(11)], {}),
    "instance_norm": ("InstanceNormalization", lambda: [channels(), channels()], {}),
    "nearest": ("Resize", lambda: [None, None, Const(ints(1, 8, 18, 22))], {}),
    "bilinear": ("Resize", lambda: [None, None, Const(ints(1, 8, 18, 22))], {"mode": "linear"}),
}


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", OPERATORS)
def test_fast_kernels_agree_with_the_reference_kernels(runtime, open_runtime, name, special):
    op, others, attributes = OPERATORS[name]
    picture = random(1, 8, 9, 11)
    picture[0, 2, 4, 5] = picture[0, 7, 0, 10] = special
    model, inputs = node_model(op, [picture, *others()], **attributes)
    expected = load(open_runtime("test"), model).run(inputs)["out0"]
    assert_close(load(runtime, model).run(inputs)["out0"], expected)
