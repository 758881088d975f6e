"""MaxPool, AveragePool and LpPool."""

import numpy as np
import pytest

from net import Net, both_precisions, table

SIZES = [{"N": 1, "D": 6, "H": 16, "W": 16}, {"N": 3, "D": 5, "H": 11, "W": 19}]

# Channels, kernel, attributes.
WINDOWS = {
    "halving": (64, [2, 2], {"strides": [2, 2]}),
    "overlapping": (24, [3, 3], {"strides": [2, 2], "pads": [1] * 4}),
    "same_size": (58, [5, 5], {"pads": [2] * 4}),
    "wider_than_picture": (8, [13, 13], {"pads": [6] * 4}),
    "asymmetric": (5, [3, 2], {"strides": [1, 3], "pads": [2, 0, 1, 1]}),
    "ceil": (8, [3, 3], {"strides": [2, 2], "ceil_mode": 1}),
    "ceil_padded": (3, [3, 2], {"strides": [2, 3], "pads": [1] * 4, "ceil_mode": 1}),
    "ceil_drops_a_window": (8, [2, 2], {"strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}),
    "dilated": (8, [2, 3], {"dilations": [3, 2], "pads": [1] * 4}),
    "same_upper": (1, [3, 3], {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    "same_lower": (8, [2, 4], {"auto_pad": "SAME_LOWER"}),
    "1d": (24, [4], {"strides": [3], "pads": [1, 2]}),
    "3d": (8, [2, 3, 2], {"strides": [2, 2, 1], "pads": [1, 0, 1, 0, 1, 0]}),
}

POOLS = {
    "max": ("MaxPool", {}),
    "average": ("AveragePool", {}),
    "average_with_pads": ("AveragePool", {"count_include_pad": 1}),
}


def pool(net, op, window, how="plain", fill=None, dtype=np.float32, **more):
    channels, kernel, attributes = WINDOWS[window]
    spatial = ["D", "H", "W"][-len(kernel) :]
    x = net.arriving(how, "N", channels, *spatial, fill=fill, dtype=dtype)
    return net.add(op, x, kernel_shape=kernel, **attributes, **more)


@both_precisions
@table("op, attributes", POOLS)
@pytest.mark.parametrize("window", WINDOWS)
def test_geometry(runtime, op, attributes, window, precision):
    """The values are mostly negative, so that a pad taken for a zero shows."""
    net = Net()
    y = pool(net, op, window, fill=lambda x: x - 2, **attributes)
    net.check(runtime, y, SIZES, precision)


@both_precisions
@table("op, attributes", POOLS)
@pytest.mark.parametrize("how", ["channels_last", "transposed"])
@pytest.mark.parametrize("window", ["overlapping", "same_size", "ceil_padded"])
def test_input_layout(runtime, op, attributes, how, window, precision):
    net = Net()
    net.check(runtime, pool(net, op, window, how, **attributes), SIZES[1:], precision)


@table("op, attributes", POOLS)
def test_bf16_tuned_and_replayed(runtime, op, attributes):
    net = Net()
    y = pool(net, op, "overlapping", "channels_last", **attributes)
    net.check(runtime, y, SIZES[1:], "bf16", repeated=True)


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("window", ["asymmetric", "ceil", "dilated", "1d", "3d"])
def test_indices_name_the_first_of_equals(runtime, window, storage_order):
    net = Net()
    outputs = pool(net, "MaxPool", window, fill=np.round, outputs=2, storage_order=storage_order)
    net.check(runtime, outputs, SIZES)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_integer_max(runtime, dtype):
    net = Net()
    net.check(runtime, pool(net, "MaxPool", "overlapping", dtype=dtype), SIZES)


@pytest.mark.parametrize("p", [1, 2, 3])
@pytest.mark.parametrize("window", ["asymmetric", "ceil", "dilated", "1d", "3d"])
def test_lp(runtime, window, p):
    net = Net()
    net.check(runtime, pool(net, "LpPool", window, p=p), SIZES)


def test_ceil_mode_accepts_a_picture_just_under_the_window(runtime):
    net = Net()
    sizes = [{"N": 1, "H": 2, "W": 2}, {"N": 0, "H": 4, "W": 4}]
    net.check(runtime, pool(net, "MaxPool", "ceil"), sizes)
