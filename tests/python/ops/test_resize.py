"""Resize."""

import numpy as np
import pytest

from net import Net, both_precisions, table

PICTURES = [{"N": 1, "H": 16, "W": 20}, {"N": 3, "H": 11, "W": 19}]
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
]
MODES = ["nearest", "linear", "cubic"]


def scales(*spatial):
    return "", np.float32([1, 1, *spatial])


def resize_many_ways(net, x, **attributes):
    by_scales = [(2, 2), (0.5, 0.5), (1.7, 0.6), (1, 3)]
    by_sizes = [(33, 7), (1, 40)]
    return [net.add("Resize", x, *scales(*pair), **attributes) for pair in by_scales] + [
        net.add("Resize", x, "", "", pair, axes=[2, 3], **attributes) for pair in by_sizes
    ]


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest(runtime, transform, rounding):
    net = Net()
    x = net.input("N", 3, "H", "W")
    attributes = {"coordinate_transformation_mode": transform, "nearest_mode": rounding}
    net.check(runtime, resize_many_ways(net, x, **attributes), PICTURES)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_interpolation(runtime, transform, mode):
    net = Net()
    x = net.input("N", 3, "H", "W")
    outputs = resize_many_ways(net, x, coordinate_transformation_mode=transform, mode=mode)
    net.check(runtime, outputs, PICTURES)


@both_precisions
@pytest.mark.parametrize("how", ["plain", "transposed", "channels_last"])
@pytest.mark.parametrize("channels", [3, 24, 58])
@pytest.mark.parametrize("mode", MODES[:2])
def test_input_layout(runtime, mode, channels, how, precision):
    net = Net()
    x = net.arriving(how, "N", channels, "H", "W")
    net.check(runtime, resize_many_ways(net, x, mode=mode), PICTURES[1:], precision)


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
@pytest.mark.parametrize("mode", MODES[:2])
def test_feature_pyramid_tuned_and_replayed(runtime, mode, precision):
    """The sizes come from another tensor's shape, and the output is a slice of a concatenation."""
    net = Net()
    fine = net.arriving("channels_last", "N", 24, "H", "W")
    coarse = net.add("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2])
    larger = net.add("Resize", coarse, "", "", net.add("Shape", fine), mode=mode)
    y = net.add("Conv", net.add("Concat", fine, larger, axis=1), net.noise(8, 48, 1, 1))
    net.check(runtime, y, PICTURES[1:], precision, repeated=True)


FILTERS = {
    "cubic_coefficient": {"mode": "cubic", "cubic_coeff_a": -0.5},
    "exclude_outside": {"mode": "cubic", "exclude_outside": 1},
    "linear_antialias": {"mode": "linear", "antialias": 1},
    "cubic_antialias": {"mode": "cubic", "antialias": 1},
    "antialias_inside": {"mode": "linear", "antialias": 1, "exclude_outside": 1},
}


@table("attributes", FILTERS)
def test_filters(runtime, attributes):
    net = Net()
    net.check(runtime, resize_many_ways(net, net.input("N", 3, "H", "W"), **attributes), PICTURES)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", MODES[:2])
def test_keep_aspect_ratio(runtime, mode, policy):
    net = Net()
    x = net.input("N", 3, "H", "W")
    attributes = {"mode": mode, "axes": [3, 2], "keep_aspect_ratio_policy": policy}
    net.check(runtime, net.add("Resize", x, "", "", [25, 9], **attributes), PICTURES)


@pytest.mark.parametrize("mode", MODES)
def test_crop(runtime, mode):
    net = Net()
    roi = np.float32([0, 0, 0.2, -0.3, 1, 1, 0.9, 1.2])
    y = net.add(
        "Resize",
        net.input(2, 3, "H", "W"),
        roi,
        "",
        [2, 3, 7, 13],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=5.0,
    )
    net.check(runtime, y, PICTURES)


@pytest.mark.parametrize("mode", MODES[:2])
def test_three_spatial_axes(runtime, mode):
    net = Net()
    y = net.add("Resize", net.input("N", 2, 5, "H", "W"), *scales(1.5, 0.5, 2), mode=mode)
    net.check(runtime, y, PICTURES)


@pytest.mark.parametrize("mode", MODES[:2])
def test_channels_last_picture(runtime, mode):
    net = Net()
    y = net.add("Resize", net.input("N", "H", "W", 3), "", np.float32([1, 2, 1.5, 1]), mode=mode)
    net.check(runtime, y, PICTURES)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_nearest_integers(runtime, dtype):
    net = Net()
    net.check(runtime, resize_many_ways(net, net.input("N", 3, "H", "W", dtype=dtype)), PICTURES)


def test_cubic_bytes_saturate(runtime):
    def oracle(x):
        floats = Net()
        y = floats.add("Resize", floats.input(*x.shape), *scales(1, 2), mode="cubic")
        (exact,) = floats.onnx_runtime(floats.model([y]))(np.float32(x))
        return [np.uint8(np.clip(np.round(exact), 0, 255))]

    net = Net()
    x = net.input(1, 1, 4, 30, dtype=np.uint8, fill=lambda x: (x > 0) * 255)
    net.check(runtime, net.add("Resize", x, *scales(1, 2), mode="cubic"), oracle=oracle)


def test_scales_from_an_input(runtime):
    net = Net()
    factors = net.input(4, fill=lambda x: [1, 1, *(0.5 + np.abs(x[2:]))])
    net.check(runtime, net.add("Resize", net.input("N", 3, "H", "W"), "", factors), PICTURES * 2)


def test_empty_lists_count_as_omitted(runtime):
    net = Net(opset=11)
    nothing = np.float32([])
    y = net.add("Resize", net.input(1, 3, "H", "W"), nothing, nothing, [1, 3, 9, 30], mode="linear")
    net.check(runtime, y, PICTURES)
